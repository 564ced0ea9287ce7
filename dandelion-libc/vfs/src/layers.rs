//! Finds names in the archives, which are layers of one tree: a later one wins, and folders merge.
//!
//! The paths of an archive are sorted, so all that lies under a folder is one range of its entries, and a
//! name is found there by binary search.

use alloc::vec::Vec;
use core::ops::Range;

use dandelion_abi::archive::{self, DEFAULT_TIME, Entry, Table};

use crate::MAX_NAME;
use crate::flags::{PERMISSIONS, S_IFDIR, S_IFLNK, S_IFREG};
use crate::host::Host;

/// What the archives hold under one folder.
#[derive(Default)]
pub struct Layers {
    /// An archive and a range of its entries, the latest archive first. No range is empty.
    spans: Vec<(usize, Range<usize>)>,
    /// The length of the folder's path in them, with its last slash.
    prefix: usize,
}

/// What the latest archive with a name has under it.
pub struct Found {
    pub archive: usize,
    /// Its entry or, for a folder that has none, the first entry under it.
    index: usize,
    pub entry: Entry,
}

impl Found {
    pub fn kind(&self) -> usize {
        self.entry.mode & archive::KIND
    }

    pub fn mode(&self) -> u32 {
        let kind = match self.kind() {
            archive::FOLDER => S_IFDIR,
            archive::LINK => S_IFLNK,
            _ => S_IFREG,
        };
        kind | u32::try_from(self.entry.mode & PERMISSIONS as usize).unwrap_or(0)
    }

    /// Its inode number, which a listing can give without making a node. Nested folders may share their
    /// first entry, and differ in the length of their path.
    pub fn number(&self) -> u64 {
        (self.archive as u64 + 1) << 44 | (self.entry.path_len as u64) << 32 | self.index as u64
    }
}

impl Layers {
    pub fn of_root(host: &impl Host) -> Self {
        let spans = (0..host.archive_count()).rev().map(|it| (it, host.archive(it).indices()));
        Self { spans: spans.filter(|(_, range)| !range.is_empty()).collect(), prefix: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn find(&self, name: &[u8], host: &impl Host) -> Option<Found> {
        self.spans.iter().find_map(|(archive, range)| self.find_in(*archive, range, name, host))
    }

    /// The layers of the folder `name`. A file of that name hides the folders of earlier archives.
    pub fn descend(&self, name: &[u8], host: &impl Host) -> Self {
        let mut spans = Vec::new();
        for (archive, range) in &self.spans {
            let found = self.find_in(*archive, range, name, host);
            if found.is_some_and(|found| found.kind() != archive::FOLDER) {
                break;
            }
            let (table, end) = (host.archive(*archive), range.end);
            let start = self.seek(&table, range.clone(), name, Some(b'/'));
            let range = start..self.seek(&table, start..end, name, Some(b'/' + 1));
            spans.extend((!range.is_empty()).then_some((*archive, range)));
        }
        Self { spans, prefix: self.prefix + name.len() + 1 }
    }

    /// The number of positions that [`Self::next`] counts through.
    pub fn positions(&self) -> usize {
        self.spans.iter().map(|(_, range)| range.len()).sum()
    }

    /// The first name at or after `position`, and the position after it.
    pub fn next<'a>(
        &self,
        mut position: usize,
        host: &'a impl Host,
    ) -> Option<(&'a [u8], Found, usize)> {
        let mut base = 0;
        for (archive, range) in &self.spans {
            let table = host.archive(*archive);
            while position - base < range.len() {
                let index = range.start + (position - base);
                let rest = self.rest(table.path(index).unwrap_or_default());
                let name = rest.split(|&byte| byte == b'/').next().unwrap_or_default();
                let mut next = index + 1;
                if name.len() < rest.len() {
                    next = self.seek(&table, next..range.end, name, Some(b'/' + 1));
                }
                position += next - index;
                // A name is listed where a lookup finds it, and so only once.
                let found = self.find(name, host).filter(|_| is_valid(name));
                if let Some(found) = found.filter(|it| (it.archive, it.index) == (*archive, index))
                {
                    return Some((name, found, position));
                }
            }
            base += range.len();
        }
        None
    }

    fn rest<'a>(&self, path: &'a [u8]) -> &'a [u8] {
        path.get(self.prefix..).unwrap_or_default()
    }

    /// The first entry in `range` that does not sort before `name` followed by `last`.
    fn seek(&self, table: &Table, range: Range<usize>, name: &[u8], last: Option<u8>) -> usize {
        table.partition_point(range, |path| {
            let rest = self.rest(path);
            let (head, tail) = rest.split_at(name.len().min(rest.len()));
            (head, tail.first().copied()) < (name, last)
        })
    }

    fn find_in(
        &self,
        archive: usize,
        range: &Range<usize>,
        name: &[u8],
        host: &impl Host,
    ) -> Option<Found> {
        let table = host.archive(archive);
        let after_name =
            |index| self.rest(table.path(index).filter(|_| index < range.end)?).strip_prefix(name);
        let index = self.seek(&table, range.clone(), name, None);
        if after_name(index)?.is_empty() {
            return Some(Found { archive, index, entry: table.entry(index)? });
        }
        // `a.txt` sorts between `a` and `a/b`.
        let index = self.seek(&table, index..range.end, name, Some(b'/'));
        let (path_len, mode) = (self.prefix + name.len(), archive::FOLDER | 0o755);
        let entry = Entry { path: 0, path_len, data: 0, data_len: 0, mode, time: DEFAULT_TIME };
        after_name(index)?.starts_with(b"/").then_some(Found { archive, index, entry })
    }
}

fn is_valid(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && name.len() <= MAX_NAME
}

/// The path of the function's binary, without its first slash, if an archive gives it one. This scans the
/// entries of the archives, the latest archive first.
pub fn binary_path(host: &impl Host) -> Option<&[u8]> {
    (0..host.archive_count()).rev().find_map(|archive| {
        let table = host.archive(archive);
        let is_binary = |entry: Entry| entry.mode & archive::KIND == archive::BINARY;
        table.path(table.indices().find(|&index| table.entry(index).is_some_and(is_binary))?)
    })
}
