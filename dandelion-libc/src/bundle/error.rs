//! What can go wrong in bundling, and what is left out without failing.

use std::{fmt, io};

use dandelion_data::archive::BadPath;
use dandelion_data::units::Size;
use dandelion_data::wording::{abridged, quoted, tamed};

/// Why a program cannot be bundled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BundleError {
    /// Libraries that the program cannot start without.
    #[error("{}", .0.iter().map(Missing::to_string).collect::<Vec<_>>().join("\n"))]
    Missing(Vec<Missing>),
    /// A path leads nowhere, or cannot be read.
    #[error("cannot read {} {place}: {error}", tamed(path))]
    Unreadable {
        /// The path within the root.
        path: String,
        /// Which root, in words.
        place: String,
        /// The cause.
        error: io::Error,
    },
    /// A path that is never bundled, and why.
    #[error("{} is not bundled, since {why}; if the function must have it, copy it into the app", tamed(.path))]
    Private {
        /// The path within the root.
        path: String,
        /// The reason.
        why: &'static str,
    },
    /// A file has a path that an archive cannot hold.
    #[error(transparent)]
    Path(#[from] BadPath),
    /// A layer could not be written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A library that was not found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Missing {
    /// Its name, or its path.
    pub name: String,
    /// The file that needs it.
    pub needed_by: String,
    /// The folders that were searched.
    pub searched: Vec<String>,
    /// Which root, in words.
    pub place: String,
}

/// Something that a program may need, and that was not bundled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LeftOut {
    /// Data that the program or a library names, which is over the limit for that.
    TooLarge {
        /// The file or folder.
        path: String,
        /// The limit, in bytes.
        limit: usize,
    },
    /// A file in `/etc` that differs from its package's, and so may hold a secret.
    Edited(String),
}

impl LeftOut {
    /// Its path, or the name of a library.
    pub fn path(&self) -> &str {
        let (Self::TooLarge { path, .. } | Self::Edited(path)) = self;
        path
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, needed_by, searched, place } = self;
        write!(f, "{} needs {}, which is not {place}", tamed(needed_by), quoted(name))?;
        if !searched.is_empty() {
            let searched: Vec<_> = searched.iter().map(|folder| tamed(folder)).collect();
            write!(f, " (searched {})", abridged(&searched, ", "))?;
        }
        write!(f, "; install the package that has it, or set `root` to a tree that does")
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge { path, limit } => {
                write!(f, "{} is left out, since it takes over {}", tamed(path), Size::of(*limit))
            }
            Self::Edited(path) => {
                write!(f, "{} is left out, since it was edited and may hold a secret", tamed(path))
            }
        }?;
        write!(f, "; if the program needs it, list it in `files`")
    }
}
