//! Reads a state that no worker has open, in either format, and changes none of the files that it needs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::error::{Result, at};
use super::files::{self, sync_folder};
use super::manifest::Manifest;
use super::node::Segment;
use super::recovery::Found;
use super::reserve::is_reserve;
use super::{Builder, Slice, Tree, legacy};

/// A part of a damaged state that cannot be read.
#[derive(Debug)]
pub enum Loss {
    /// Commits in a row, made `after` one time and `before` another, as far as that is known.
    Commits { count: Option<u64>, after: Option<u64>, before: Option<u64> },
    /// The keys `from` one on and `before` another, unless a commit in the journal sets them.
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
    /// Where one of format 1 has been converted to.
    _converted: Option<(Builder, TempDir)>,
}

impl Offline {
    /// If `is_thorough`, it fails for any damage; otherwise only for what a start would refuse.
    pub fn open(folder: &Path, is_thorough: bool) -> Result<Self> {
        if legacy::is_in(folder) {
            let scratch = TempDir::with_prefix("dandelion-").map_err(at(&std::env::temp_dir()))?;
            let mut builder = Builder::new(scratch.path())?;
            legacy::copy(folder, &mut builder, None)?;
            return Ok(Self { tree: builder.tree()?, _converted: Some((builder, scratch)) });
        }
        let mut found = Found::read(folder)?;
        let tree = if is_thorough { found.check()? } else { found.head()?.tree };
        Ok(Self { tree, _converted: None })
    }
}

/// Gives all that is intact in `folder` to `builder`, and says what is not.
pub fn copy_intact(folder: &Path, builder: &mut Builder) -> Result<Vec<Loss>> {
    let mut losses = Vec::new();
    if legacy::is_in(folder) {
        return legacy::copy(folder, builder, Some(&mut losses)).map(|()| losses);
    }
    let found = match Found::read(folder) {
        Err(error) if error.is_damage() => return Ok(vec![Loss::all_keys(), Loss::SOME_COMMITS]),
        found => found?,
    };
    for entry in found.tree().entries() {
        match (entry, losses.last_mut()) {
            (Ok((key, value)), _) => builder.add((key, Some(value)))?,
            (Err(lost), _) if !lost.error.is_damage() => return Err(lost.error),
            (Err(lost), Some(Loss::Keys { before, .. })) if before.as_ref() == Some(&lost.from) => {
                *before = lost.before;
            }
            (Err(lost), _) => losses.push(Loss::Keys { from: lost.from, before: lost.before }),
        }
    }
    found.changes().into_iter().try_for_each(|change| builder.add(change))?;
    losses.extend(found.gaps.into_iter().map(|(_, loss)| loss));
    Ok(losses)
}

/// Removes the segments of an interrupted migration or salvage, so that the next has their room.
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

/// Keeps the files of `folder` as they are in a new one beside it, `NAME.damaged-N`. Gives that, and `N`.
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

/// Hard links take no room, and a [`Builder`] changes no file in place.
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
