//! Finds the system's CPython.

use std::env;
use std::path::{Path, PathBuf};

use super::PythonError;

/// Names the folder that holds `lib/python3.X` and `include/python3.X`, in place of `/usr`.
const PREFIX: &str = "DANDELION_PYTHON_PREFIX";

/// The oldest minor version that `python/` is written for.
const OLDEST: u32 = 11;

#[derive(Debug)]
pub(super) struct Installation {
    prefix: PathBuf,
    pub minor: u32,
    /// The standard library's folder.
    pub library: PathBuf,
    /// The folder of `Python.h`.
    pub headers: PathBuf,
    /// The interpreter as a static library of position-independent code.
    pub archive: PathBuf,
}

impl Installation {
    /// The newest that has all its parts.
    pub fn find() -> Result<Self, PythonError> {
        let prefix = env::var_os(PREFIX).filter(|prefix| !prefix.is_empty());
        let prefix = PathBuf::from(prefix.unwrap_or("/usr".into()));
        let minors = entries(&prefix.join("lib"))
            .filter_map(|path| path.file_name()?.to_str()?.strip_prefix("python3.")?.parse().ok());
        let whole =
            minors.filter(|&minor| minor >= OLDEST).filter_map(|minor| Self::at(&prefix, minor));
        whole.max_by_key(|installation| installation.minor).ok_or_else(|| {
            PythonError::Missing(format!(
                "the static libpython and the headers of Python 3.{OLDEST} or later under {} (or under {PREFIX})",
                prefix.display()
            ))
        })
    }

    fn at(prefix: &Path, minor: u32) -> Option<Self> {
        let name = format!("python3.{minor}");
        let (library, headers) =
            (prefix.join("lib").join(&name), prefix.join("include").join(&name));
        let config = library.join(format!("config-3.{minor}-{}-linux-gnu", env::consts::ARCH));
        let archive = config.join(format!("lib{name}-pic.a"));
        let is_whole = archive.is_file() && headers.join("Python.h").is_file();
        is_whole.then(|| Self { prefix: prefix.into(), minor, library, headers, archive })
    }

    pub fn version(&self) -> String {
        format!("3.{}", self.minor)
    }

    pub fn executable(&self) -> PathBuf {
        self.prefix.join(format!("bin/python{}", self.version()))
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
