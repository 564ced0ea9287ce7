//! Offline access for verification and salvage. It reads either format, and changes no file that
//! the state needs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::error::{Result, at};
use super::files::{self, sync_folder};
use super::manifest::Manifest;
use super::node::Segment;
use super::recovery::Recovery;
use super::reserve::is_reserve;
use super::{Builder, Slice, Tree, legacy};

/// A part of a damaged state that cannot be read.
#[derive(Debug)]
pub enum Loss {
    /// Consecutive commits, made `after` one time and `before` another, as far as that is known.
    Commits { count: Option<u64>, after: Option<u64>, before: Option<u64> },
    /// The keys from `from` up to `before`, except those that a commit in the WAL sets.
    Keys { from: Slice, before: Option<Slice> },
}

impl Loss {
    pub(super) const SOME_COMMITS: Self = Self::Commits { count: None, after: None, before: None };

    pub(super) fn all_keys() -> Self {
        Self::Keys { from: Slice::default(), before: None }
    }
}

pub struct Offline {
    pub tree: Tree,
    /// The temporary copy to which a state of format 1 has been converted.
    _converted: Option<(Builder, TempDir)>,
}

impl Offline {
    /// Opens a state read-only. With `verify_all` it fails for any damage, and otherwise only for
    /// damage that recovery would refuse.
    pub fn open(folder: &Path, verify_all: bool) -> Result<Self> {
        if legacy::is_in(folder) {
            let scratch = TempDir::with_prefix("dandelion-").map_err(at(&std::env::temp_dir()))?;
            let mut builder = Builder::new(scratch.path())?;
            legacy::copy(folder, &mut builder, None)?;
            return Ok(Self { tree: builder.tree()?, _converted: Some((builder, scratch)) });
        }
        let mut recovery = Recovery::read(folder)?;
        let tree = if verify_all { recovery.check()? } else { recovery.head()?.tree };
        Ok(Self { tree, _converted: None })
    }
}

/// Copies everything that is intact in `folder` to `builder`, and returns what is not.
pub fn copy_intact(folder: &Path, builder: &mut Builder) -> Result<Vec<Loss>> {
    let mut losses = Vec::new();
    if legacy::is_in(folder) {
        return legacy::copy(folder, builder, Some(&mut losses)).map(|()| losses);
    }
    let recovery = match Recovery::read(folder) {
        Err(error) if error.is_damage() => return Ok(vec![Loss::all_keys(), Loss::SOME_COMMITS]),
        recovery => recovery?,
    };
    for entry in recovery.tree().entries() {
        match (entry, losses.last_mut()) {
            (Ok((key, value)), _) => builder.add((key, Some(value)))?,
            (Err(lost), _) if !lost.error.is_damage() => return Err(lost.error),
            (Err(lost), Some(Loss::Keys { before, .. })) if before.as_ref() == Some(&lost.from) => {
                *before = lost.before;
            }
            (Err(lost), _) => losses.push(Loss::Keys { from: lost.from, before: lost.before }),
        }
    }
    recovery.changes().into_iter().try_for_each(|change| builder.add(change))?;
    losses.extend(recovery.gaps.into_iter().map(|(_, loss)| loss));
    Ok(losses)
}

/// Deletes the segments of an interrupted migration or salvage, so that the next attempt can use
/// their space.
pub fn remove_leftovers(folder: &Path) -> Result {
    if legacy::is_declared(folder) {
        return legacy::remove_partial_copy(folder);
    }
    // A manifest that cannot be read may name any segment.
    if let Some(copies) = Manifest::read(folder).ok().filter(|it| it.damage.is_none()) {
        for name in files::names(folder)? {
            if Segment::named(&name).is_some_and(|it| it.number() > copies.latest.number) {
                let _ = fs::remove_file(folder.join(name));
            }
        }
    }
    Ok(())
}

/// Preserves the files of `folder` in a new sibling, `NAME.damaged-N`. Returns its path and `N`.
pub fn keep_files(folder: &Path) -> Result<(PathBuf, u64)> {
    let mut number = 1;
    let kept = loop {
        let kept = folder.with_added_extension(format!("damaged-{number}"));
        match fs::create_dir(&kept) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            outcome => break outcome.map_err(at(&kept)).map(|()| kept)?,
        }
    };
    link_all(folder, &kept)?;
    sync_folder(kept.parent().unwrap_or(&kept)).map(|()| (kept, number))
}

/// Hard links need no space, and are safe because a [`Builder`] changes no file in place.
fn link_all(folder: &Path, kept: &Path) -> Result {
    for name in files::names(folder)?.iter().filter(|name| !is_reserve(name)) {
        let (from, to) = (folder.join(name), kept.join(name));
        if from.is_dir() {
            fs::create_dir(&to).map_err(at(&to))?;
            link_all(&from, &to)?;
        } else {
            fs::hard_link(&from, &to)
                .or_else(|_| fs::copy(&from, &to).and_then(|_| fs::File::open(&to)?.sync_all()))
                .map_err(at(&to))?;
        }
    }
    sync_folder(kept)
}
