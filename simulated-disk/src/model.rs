//! The file system's model: each file and folder as programs see it, and as it is durable.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use tempfile::TempDir;

const SECTOR: usize = 512;

/// The index of an inode.
pub type Id = usize;
pub const ROOT: Id = 1;

pub type Errno = i32;

/// A directory entry: a folder and a name in it.
pub type DirEntry = (Id, OsString);

pub struct Model {
    pub inodes: Vec<Inode>,
    pub names: BTreeMap<DirEntry, Id>,
    durable_names: BTreeMap<DirEntry, Id>,
    /// Unsynced changes to directory entries. A rename has two parts, which are atomic.
    unsynced_names: Vec<Vec<(DirEntry, Option<Id>)>>,
    random: Rng,
    pub crashes: Option<Vec<Image>>,
    pub syncs_left: Option<u64>,
    pub writes_left: Option<u64>,
    pub has_failed: bool,
}

#[derive(Default)]
pub struct Inode {
    pub mode: u32,
    pub modified: Duration,
    pub bytes: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Size(usize),
    /// A sector's offset, and its whole contents after a write.
    Sector(usize, Vec<u8>),
}

/// What a power cut has left: each path, with its bytes unless it is a folder.
pub struct Image(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Image {
    /// Writes the image to a temporary folder.
    pub fn folder(&self) -> io::Result<TempDir> {
        // A tmpfs is preferred, because syncs cost nothing there.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new())?;
        for (path, bytes) in &self.0 {
            match bytes {
                None => fs::create_dir(folder.path().join(path))?,
                Some(bytes) => File::create(folder.path().join(path))?.write_all(bytes)?,
            }
        }
        Ok(folder)
    }
}

impl Inode {
    pub fn is_folder(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn resize(&mut self, size: usize) {
        resize(&mut self.bytes, size);
        self.unsynced.push(Change::Size(size));
        self.modified = UNIX_EPOCH.elapsed().unwrap_or_default();
    }

    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let end = offset + bytes.len();
        self.resize(end.max(self.bytes.len()));
        self.bytes[offset..end].copy_from_slice(bytes);
        for start in (offset - offset % SECTOR..end).step_by(SECTOR) {
            let sector = &self.bytes[start..self.bytes.len().min(start + SECTOR)];
            self.unsynced.push(Change::Sector(start, sector.into()));
        }
    }
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Size(size) => resize(bytes, *size),
            Self::Sector(start, sector) => {
                resize(bytes, bytes.len().max(start + sector.len()));
                bytes[*start..start + sector.len()].copy_from_slice(sector);
            }
        }
    }
}

/// `Vec::resize` takes far longer in a debug build.
fn resize(bytes: &mut Vec<u8>, size: usize) {
    bytes.truncate(size);
    bytes.append(&mut vec![0; size - bytes.len()]);
}

impl Model {
    pub fn new(seed: u64) -> Self {
        let root = Inode { mode: libc::S_IFDIR | 0o755, ..Inode::default() };
        Self {
            inodes: vec![Inode::default(), root],
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            random: Rng::with_seed(seed),
            crashes: None,
            syncs_left: None,
            writes_left: None,
            has_failed: false,
        }
    }

    /// Counts an operation that needs disk space, and fails it if the disk is full.
    pub fn allocate(&mut self) -> Result<(), Errno> {
        if self.writes_left == Some(0) {
            self.has_failed = true;
            return Err(libc::ENOSPC);
        }
        self.writes_left = self.writes_left.map(|left| left - 1);
        Ok(())
    }

    pub fn create(&mut self, dir_entry: DirEntry, mode: u32) -> Result<Id, Errno> {
        self.allocate()?;
        let id = self.inodes.len();
        self.inodes.push(Inode { mode, ..Inode::default() });
        self.change_names(vec![(dir_entry, Some(id))]);
        Ok(id)
    }

    pub fn change_names(&mut self, parts: Vec<(DirEntry, Option<Id>)>) {
        set_names(&mut self.names, &parts);
        self.unsynced_names.push(parts);
    }

    pub fn sync(&mut self, id: Id) -> Result<(), Errno> {
        if let Some(mut crashes) = self.crashes.take() {
            crashes.push(self.crash());
            self.crashes = Some(crashes);
        }
        let fails = self.syncs_left == Some(0);
        self.syncs_left = self.syncs_left.and_then(|left| left.checked_sub(1));
        self.has_failed |= fails;
        let inode = &mut self.inodes[id];
        for change in mem::take(&mut inode.unsynced) {
            if !fails || matches!(change, Change::Size(_)) || self.random.bool() {
                change.apply(&mut inode.durable);
            }
        }
        if fails {
            return Err(libc::EIO);
        }
        let chosen =
            self.choose_name_changes(|_, parts| parts.iter().any(|((folder, _), _)| *folder == id));
        for (parts, is_chosen) in mem::take(&mut self.unsynced_names).into_iter().zip(chosen) {
            match is_chosen {
                true => set_names(&mut self.durable_names, &parts),
                false => self.unsynced_names.push(parts),
            }
        }
        Ok(())
    }

    pub fn crash(&mut self) -> Image {
        let mut names = self.durable_names.clone();
        let chosen = self.choose_name_changes(|random, _| random.bool());
        for (parts, _) in self.unsynced_names.iter().zip(chosen).filter(|(_, is_chosen)| *is_chosen)
        {
            set_names(&mut names, parts);
        }
        let (mut image, mut folders) = (Vec::new(), vec![(ROOT, PathBuf::new())]);
        while let Some((folder, path)) = folders.pop() {
            for (name, id) in children(&names, folder) {
                let (inode, path) = (&self.inodes[id], Path::join(&path, name));
                if inode.is_folder() {
                    folders.push((id, path.clone()));
                }
                // Each file keeps none, half, nearly all or all of its unsynced changes.
                let (mut bytes, share) =
                    (inode.durable.clone(), [0, 10, 19, 20][self.random.usize(..4)]);
                let kept = inode.unsynced.iter().filter(|_| self.random.u8(..20) < share);
                kept.for_each(|change| change.apply(&mut bytes));
                image.push((path, (!inode.is_folder()).then_some(bytes)));
            }
        }
        Image(image)
    }

    /// Selects the unsynced directory changes for which `is_wanted` holds, and the earlier ones
    /// that those depend on.
    fn choose_name_changes(
        &mut self,
        is_wanted: impl Fn(&mut Rng, &[(DirEntry, Option<Id>)]) -> bool,
    ) -> Vec<bool> {
        let (mut needed, mut chosen) = (BTreeSet::new(), vec![false; self.unsynced_names.len()]);
        for (parts, is_chosen) in self.unsynced_names.iter().zip(&mut chosen).rev() {
            *is_chosen =
                is_wanted(&mut self.random, parts) || parts.iter().any(|it| needed.contains(&it.0));
            needed.extend(parts.iter().filter(|_| *is_chosen).map(|it| &it.0));
        }
        chosen
    }
}

pub fn children(
    names: &BTreeMap<DirEntry, Id>,
    folder: Id,
) -> impl Iterator<Item = (&OsString, Id)> {
    names
        .range((folder, OsString::new())..(folder + 1, OsString::new()))
        .map(|((_, name), id)| (name, *id))
}

fn set_names(names: &mut BTreeMap<DirEntry, Id>, parts: &[(DirEntry, Option<Id>)]) {
    for (dir_entry, id) in parts {
        match id {
            Some(id) => names.insert(dir_entry.clone(), *id),
            None => names.remove(dir_entry),
        };
    }
}
