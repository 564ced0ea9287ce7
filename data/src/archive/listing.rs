//! Checks an archive that anybody may have made, and looks up paths in a stack of them.

use bytes::Bytes;
use dandelion_abi::archive::{BINARY, Entry, FILE, FOLDER, Header, KIND, LINK, Table};

use super::{MAX_FILES, MAX_NAME, MAX_PATH, path_problem};
use crate::wording::quoted;

/// Linux's limits on the length of a link's target, and on the links in one path.
const MAX_TARGET: usize = 4095;
const MAX_LINKS: usize = 40;

/// An archive that is known to hold a tree, with every entry in bounds.
#[derive(Clone, Copy, Debug)]
pub struct Listing<'a> {
    bytes: &'a [u8],
    table: Table<'a>,
}

/// Why some bytes are not an archive.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; make it again with `dandelion deploy`")]
pub struct BadArchive(String);

impl<'a> Listing<'a> {
    /// Checks `bytes`, in time proportional to the size of their table and paths.
    pub fn of_bytes(bytes: &'a Bytes) -> Result<Self, BadArchive> {
        let table = Table::new(bytes).ok_or_else(|| {
            BadArchive("it is not an archive, is cut short, or is from a newer release".into())
        })?;
        if table.indices().len() > MAX_FILES {
            return Err(BadArchive("it has more than the limit of 500,000 entries".into()));
        }
        // The earlier paths that begin the current one, with their kinds.
        let mut prefixes: Vec<(&[u8], usize)> = Vec::new();
        let mut paths_end = Header::SIZE;
        for index in table.indices() {
            let found = table.entry(index).zip(table.path(index));
            let (entry, path) =
                found.filter(|(entry, _)| entry.path >= paths_end).ok_or_else(|| {
                    BadArchive(format!("the path of its entry {index} is out of place"))
                })?;
            paths_end = entry.path + entry.path_len;
            let is_sorted = prefixes.last().is_none_or(|(previous, _)| *previous < path);
            while prefixes.pop_if(|(prefix, _)| !path.starts_with(prefix)).is_some() {}
            let is_in_file = |&(prefix, kind): &(&[u8], usize)| {
                kind != FOLDER && path.get(prefix.len()) == Some(&b'/')
            };
            let problem = if !is_valid(path) {
                Some("has an invalid path")
            } else if !is_sorted {
                Some("is out of order, or is there twice")
            } else if prefixes.iter().any(is_in_file) {
                Some("lies in something that is not a folder")
            } else {
                contents_problem(bytes, &entry)
            };
            if let Some(problem) = problem {
                let path = quoted(&String::from_utf8_lossy(path));
                return Err(BadArchive(format!("its entry {path} {problem}")));
            }
            prefixes.push((path, entry.mode & KIND));
        }
        Ok(Self { bytes, table })
    }

    /// Each path with its entry, in order.
    pub fn entries(&self) -> impl Iterator<Item = (&'a [u8], Entry)> {
        self.table.indices().filter_map(|index| self.table.path(index).zip(self.table.entry(index)))
    }

    /// Whether the absolute `path` leads to a file, in `layers` of which each hides the earlier ones.
    pub fn has_file(layers: &[Self], path: &[u8]) -> bool {
        let names = |path: &[u8]| -> Vec<Vec<u8>> {
            path.rsplit(|&byte| byte == b'/').map(<[u8]>::to_vec).collect()
        };
        let (mut here, mut pending, mut links) = (Vec::new(), names(path), 0);
        while let Some(name) = pending.pop() {
            if matches!(&name[..], b"" | b"." | b"..") {
                here.pop_if(|_| name == b"..");
                continue;
            }
            here.push(name);
            let path = here.join(&b'/');
            match layers.iter().rev().find_map(|layer| layer.find(&path)) {
                Some((FOLDER, _)) => {}
                Some((LINK, target)) if links < MAX_LINKS => {
                    links += 1;
                    here.truncate(if target.starts_with(b"/") { 0 } else { here.len() - 1 });
                    pending.extend(names(target));
                }
                Some((FILE | BINARY, _)) => return pending.is_empty(),
                _ => return false,
            }
        }
        false
    }

    /// The kind and the contents of what is at `path`.
    fn find(&self, path: &[u8]) -> Option<(usize, &'a [u8])> {
        let first = |from: &[u8]| self.table.partition_point(self.table.indices(), |it| it < from);
        let index = first(path);
        if self.table.path(index) == Some(path) {
            let entry = self.table.entry(index)?;
            return Some((entry.mode & KIND, &self.bytes[entry.data..][..entry.data_len]));
        }
        let folder = [path, b"/"].concat();
        self.table.path(first(&folder))?.starts_with(&folder).then_some((FOLDER, &[]))
    }
}

/// A path may be longer than one in [`Files`](super::Files) by the folder that those were put in.
fn is_valid(path: &[u8]) -> bool {
    path.len() <= MAX_PATH + MAX_NAME
        && path.split(|&byte| byte == b'/').all(|name| path_problem(name).is_none())
}

fn contents_problem(bytes: &[u8], entry: &Entry) -> Option<&'static str> {
    let Some(contents) = bytes.get(entry.data..).and_then(|rest| rest.get(..entry.data_len)) else {
        return Some("reaches past the end");
    };
    match entry.mode & !0o7777 {
        FILE => None,
        FOLDER | BINARY => (!contents.is_empty()).then_some("must have no contents"),
        LINK => (!(1..=MAX_TARGET).contains(&contents.len()) || contents.contains(&0))
            .then_some("is a link with an invalid target"),
        _ => Some("is of an unknown kind"),
    }
}
