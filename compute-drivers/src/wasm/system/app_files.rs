//! The table of a function's own read-only files, which all its calls share. Their bytes stay in the
//! archive, whose format is that of [`dandelion_libc::Files`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::guest::offset;
use super::tree::{FILE_COST, Name};

pub struct AppFiles {
    archive: Option<File>,
    /// The first is `/app`.
    pub(super) folders: Vec<BTreeMap<Name, AppEntry>>,
}

#[derive(Clone, Copy)]
pub enum AppEntry {
    File { start: u64, len: usize },
    Folder(usize),
}

impl AppFiles {
    pub fn open(archive: Option<File>) -> io::Result<Self> {
        let mut folders = vec![BTreeMap::new()];
        let Some(file) = &archive else { return Ok(Self { archive, folders }) };
        let damaged = || io::Error::other("its files are damaged; register the function again");
        let size = file.metadata()?.len();
        let read = |start: u64, len: u64| {
            let len = Some(len).filter(|&len| len <= size).ok_or_else(damaged)?;
            let mut bytes = vec![0; offset(len)];
            file.read_exact_at(&mut bytes, start).map(|()| bytes)
        };
        let count = u64::from_le_bytes(read(8, 8)?.as_chunks().0[0]);
        for entry in read(16, count.saturating_mul(32))?.as_chunks().0.as_chunks::<4>().0 {
            let [path, path_len, start, len] = entry.map(u64::from_le_bytes);
            let path = read(path, path_len)?;
            let path = path.strip_prefix(b"app/").ok_or_else(damaged)?;
            let mut names = path.split(|&byte| byte == b'/');
            let (last, mut folder) = (names.next_back().ok_or_else(damaged)?, 0);
            for name in names {
                let new = AppEntry::Folder(folders.len());
                let AppEntry::Folder(next) = *folders[folder].entry(name.into()).or_insert(new)
                else {
                    return Err(damaged());
                };
                folders.resize_with(folders.len().max(next + 1), BTreeMap::new);
                folder = next;
            }
            folders[folder].insert(last.into(), AppEntry::File { start, len: offset(len) });
        }
        Ok(Self { archive, folders })
    }

    /// About what the table takes.
    pub fn bytes(&self) -> usize {
        self.folders.iter().map(|folder| FILE_COST * (1 + folder.len())).sum()
    }

    pub(super) fn read(&self, start: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.archive.as_ref().ok_or(io::ErrorKind::NotFound)?.read_exact_at(buffer, start)
    }
}
