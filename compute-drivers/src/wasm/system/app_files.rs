//! The table of a function's own read-only files, which all its calls share. Their bytes stay in the
//! archive, whose format is defined in [`dandelion_abi::archive`].

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use dandelion_abi::archive::{Entry, Header};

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
        let read = |start: usize, len: usize| {
            let len = Some(len).filter(|&len| len as u64 <= size).ok_or_else(damaged)?;
            let mut bytes = vec![0; len];
            file.read_exact_at(&mut bytes, start as u64).map(|()| bytes)
        };
        let Header { count, .. } = Header::read(&read(0, Header::SIZE)?).ok_or_else(damaged)?;
        for entry in read(Header::SIZE, count.saturating_mul(Entry::SIZE))?.chunks(Entry::SIZE) {
            let Entry { path, path_len, data, data_len, .. } =
                Entry::read(entry).ok_or_else(damaged)?;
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
            folders[folder]
                .insert(last.into(), AppEntry::File { start: data as u64, len: data_len });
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
