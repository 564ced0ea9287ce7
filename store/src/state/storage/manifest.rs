//! The manifest describes the last checkpoint. It is kept in two copies, each with a line that
//! names the format, the fields in postcard's encoding, and a checksum.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result, at, reading};
use super::files::{self, checked, sync_folder, with_checksum};
use super::node::{Address, NodeRef, Segment};
use super::segments::Segments;
use super::tree::Tree;

/// The format of the files. Any change that an older release would misread raises it, and comes
/// with a migration.
pub const FORMAT: u64 = 2;

/// The file that holds only the format line. Format 1 has a file of this name too, so its release
/// refuses a migrated folder.
pub const VERSION_FILE: &str = "version";

const FORMAT_PREFIX: &str = "Dandelion state ";
const COPIES: [&str; 2] = ["manifest", "manifest.copy"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// Greater than the number of each of its segments, and of each earlier manifest.
    pub number: u64,
    /// The random bytes that begin each WAL frame, so that no user data can pass for a frame.
    pub salt: [u8; 8],
    /// The sequence number of the last commit in the checkpoint.
    pub sequence: u64,
    /// The first key of the root, and its address.
    pub root: Option<(Vec<u8>, Address)>,
    pub segments: BTreeMap<Segment, Usage>,
}

/// The size of a segment, and how many of its bytes are live.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub size: usize,
    pub live: usize,
}

/// The result of reading both copies.
pub struct Copies {
    pub latest: Manifest,
    /// Whether the other copy is identical. A crash can leave it one checkpoint behind.
    pub are_equal: bool,
    /// Why the other copy could not be read.
    pub damage: Option<Error>,
}

pub struct WriteFailure {
    pub error: Error,
    /// Whether the new manifest may have reached the disk despite the error.
    pub is_in_doubt: bool,
}

impl Manifest {
    pub fn exists(folder: &Path) -> bool {
        COPIES.iter().any(|name| folder.join(name).exists())
    }

    pub fn remove(folder: &Path) -> Result {
        if !Self::exists(folder) {
            return Ok(());
        }
        COPIES.iter().for_each(|name| _ = fs::remove_file(folder.join(name)));
        sync_folder(folder)
    }

    pub fn read(folder: &Path) -> Result<Copies> {
        match COPIES.map(|name| Self::read_copy(&folder.join(name))) {
            [Ok(first), Ok(second)] => Ok(Copies {
                are_equal: first == second,
                latest: std::cmp::max_by_key(first, second, |it| it.number),
                damage: None,
            }),
            [Ok(latest), Err(error)] | [Err(error), Ok(latest)] if error.is_damage() => {
                Ok(Copies { latest, are_equal: false, damage: Some(error) })
            }
            [Err(error), _] | [_, Err(error)] => Err(match declared_format(folder) {
                Some(found) if found > FORMAT => Error::Format { path: folder.into(), found },
                _ => error,
            }),
        }
    }

    pub fn write(&self, folder: &Path) -> std::result::Result<(), WriteFailure> {
        let partial = COPIES.map(|name| folder.join(name).with_added_extension("new"));
        let prepare = || {
            let bytes = postcard::to_extend(self, format_line().into_bytes())
                .map(with_checksum)
                .map_err(|error| Error::damaged(folder, error))?;
            partial.iter().try_for_each(|path| files::write(path, &bytes))?;
            // The directory entries of its segments must be durable first.
            sync_folder(folder)
        };
        let switch = || {
            let rename = |(from, name)| fs::rename(from, folder.join(name)).map_err(at(folder));
            partial.iter().zip(COPIES).try_for_each(rename)?;
            sync_folder(folder)
        };
        prepare()
            .map_err(|error| WriteFailure { error, is_in_doubt: false })
            .and_then(|()| switch().map_err(|error| WriteFailure { error, is_in_doubt: true }))
            .inspect_err(|_| partial.iter().for_each(|path| _ = fs::remove_file(path)))
    }

    pub fn tree(&self, segments: Arc<Segments>) -> Tree {
        Tree::new(segments, self.root.as_ref().map(|(first, at)| NodeRef::stored(first, *at)))
    }

    /// The total size of its segments.
    pub fn size(&self) -> usize {
        self.segments.values().map(|usage| usage.size).sum()
    }

    fn read_copy(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(reading(path))?;
        checked(&bytes)
            .and_then(|bytes| {
                postcard::from_bytes(bytes.strip_prefix(format_line().as_bytes())?).ok()
            })
            .ok_or_else(|| Error::damaged(path, "it fails its checksum"))
    }
}

/// Writes the [`VERSION_FILE`], unless it is already correct.
pub fn declare_format(folder: &Path) -> Result {
    if declared_format(folder) == Some(FORMAT) {
        return Ok(());
    }
    files::replace(&folder.join(VERSION_FILE), format_line().as_bytes())?;
    sync_folder(folder)
}

fn declared_format(folder: &Path) -> Option<u64> {
    let line = fs::read_to_string(folder.join(VERSION_FILE)).ok()?;
    line.strip_prefix(FORMAT_PREFIX)?.strip_suffix('\n')?.parse().ok()
}

fn format_line() -> String {
    format!("{FORMAT_PREFIX}{FORMAT}\n")
}
