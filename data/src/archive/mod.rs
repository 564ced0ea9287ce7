//! Collects a layer of read-only files, and writes and checks the [archive format](dandelion_abi::archive).

mod listing;
mod node;
mod write;

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;

use bytes::Bytes;
use dandelion_abi::archive::FOLDER;

pub use self::listing::{BadArchive, Listing};
pub use self::node::{Contents, Node, Stamp};
use crate::Blob;

/// The most entries in one archive.
pub const MAX_FILES: usize = 500_000;

const MAX_PATH: usize = 2048;
const MAX_NAME: usize = 255;

/// Files, links and empty folders by their paths, relative to one folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<String, Node>);

/// A path that a file cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the file `{}` {problem}", .path.escape_debug())]
pub struct BadPath {
    path: String,
    problem: &'static str,
}

impl Files {
    /// Adds a file with the default time, or replaces the one with the same path.
    pub fn add(&mut self, path: &str, bytes: impl Into<Bytes>) -> Result<(), BadPath> {
        self.insert(path, Node::file(bytes))
    }

    /// Adds an entry of any kind. A folder keeps its entry only while it is empty.
    pub fn insert(&mut self, path: &str, node: Node) -> Result<(), BadPath> {
        let bad = |problem| Err(BadPath { path: path.into(), problem });
        if let Some(problem) = path_problem(path.as_bytes()) {
            return bad(problem);
        }
        let folder = format!("{path}/");
        let mut after =
            self.0.range::<str, _>((Bound::Included(folder.as_str()), Bound::Unbounded));
        let has_children = after.next().is_some_and(|(other, _)| other.starts_with(&folder));
        let mut ancestors = path.match_indices('/').map(|(end, _)| &path[..end]);
        let ancestor = ancestors.find(|ancestor| self.0.contains_key(*ancestor));
        let is_folder = |path: &str| self.0.get(path).map(|old| old.kind() == FOLDER);
        if has_children && node.kind() == FOLDER {
            return Ok(());
        } else if has_children
            || ancestor.and_then(is_folder) == Some(false)
            || is_folder(path).is_some_and(|was| was != (node.kind() == FOLDER))
        {
            return bad("has a path that is both a file and a folder; rename one");
        }
        ancestor.and_then(|empty| self.0.remove(empty));
        if self.0.len() == MAX_FILES && !self.0.contains_key(path) {
            return bad("is over the limit of 500,000 files; pack some of them into one");
        }
        self.0.insert(path.into(), node);
        Ok(())
    }

    /// The entry at `path`.
    pub fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path)
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The size of all contents together.
    pub fn size(&self) -> usize {
        self.0.values().map(|node| node.contents.size()).sum()
    }

    /// Each path and its entry, sorted by path.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }

    /// A hash that changes whenever the archive would. Files on disk count by their metadata, so none is read.
    pub fn fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for (path, Node { mode, time, contents }) in &self.0 {
            let words = [path.len(), *mode, *time, contents.size()].map(usize::to_le_bytes);
            hasher.update(words.as_flattened()).update(path.as_bytes());
            match contents {
                Contents::Bytes(bytes) => hasher.update(b"b").update(bytes),
                Contents::Disk(_, stamp) => hasher.update(b"d").update(&stamp.to_bytes()),
            };
        }
        hasher.finalize()
    }

    /// Writes an archive that puts the files in `folder`: `app` for `/app`, or nothing for `/`.
    pub fn write(&self, folder: &str, to: &mut impl io::Write) -> io::Result<()> {
        write::archive(&self.0, folder, to)
    }

    /// The same archive, in memory.
    pub fn archive(&self, folder: &str) -> io::Result<Blob> {
        let mut archive = Vec::new();
        self.write(folder, &mut archive).map(|()| archive.into())
    }

    /// The entries of `archive` that are in `folder`. Their contents are slices of it.
    pub fn unpack(archive: &Bytes, folder: &str) -> Result<Self, BadArchive> {
        let listing = Listing::of_bytes(archive)?;
        let inside = listing.entries().filter_map(|(path, entry)| {
            let path = str::from_utf8(path).ok()?.strip_prefix(folder)?.strip_prefix('/')?;
            let contents = Contents::Bytes(archive.slice(entry.data..entry.data + entry.data_len));
            Some((path.into(), Node { mode: entry.mode, time: entry.time, contents }))
        });
        Ok(Self(inside.collect()))
    }
}

fn path_problem(path: &[u8]) -> Option<&'static str> {
    let names = || path.split(|&byte| byte == b'/');
    if names().any(|name| matches!(name, b"" | b"." | b".."))
        || path.contains(&0)
        || path.len() > MAX_PATH
    {
        Some(
            "needs a relative path of at most 2048 bytes, without `.` or `..`, such as `templates/page.html`",
        )
    } else if names().any(|name| name.len() > MAX_NAME) {
        Some("has a name of over 255 bytes in its path; shorten that")
    } else {
        None
    }
}

#[cfg(test)]
mod tests;
