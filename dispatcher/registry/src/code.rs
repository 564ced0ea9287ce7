//! Where a function's binary and archives are kept while it is not loaded.

use std::fs::File;
use std::io;
use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::{Code, file_in_memory};
use dandelion_data::{Blob, Bytes, Object};
use dandelion_store::objects::Handle;
use dandelion_store::{CodeFile, CodeFiles, LARGE_CODE};
use parking_lot::Mutex;

use crate::blobs::{Kept, MAX_COPIED, MemoryBlobs, allows_code, bytes_of, map};
use crate::implementation::Description;

/// A binary of up to this size takes at most one read from the disk.
const MAX_SMALL: usize = 64 << 10;

/// Code in the data folder.
#[derive(Debug)]
pub(crate) struct OnDisk {
    binary: (Arc<CodeFile>, usize),
    archives: Vec<(Arc<CodeFile>, usize)>,
    fingerprint: usize,
    is_small: bool,
    /// Where files are copied to if no code may be mapped from the data folder, and those copies.
    memory: Arc<MemoryBlobs>,
    copies: Mutex<Vec<Arc<Kept>>>,
    /// In a cluster: the objects that its files are copies of.
    pub objects: Vec<Arc<Handle>>,
}

/// Code in memory, for a dispatcher without a data folder.
#[derive(Debug)]
pub(crate) struct InMemory {
    fingerprint: usize,
    binary: Arc<Kept>,
    archives: Vec<Arc<Kept>>,
    compiled: Mutex<Option<Bytes>>,
}

impl OnDisk {
    /// Handles for the files in `description`, which need not exist yet.
    pub fn find(
        files: &mut CodeFiles,
        memory: &Arc<MemoryBlobs>,
        description: &Description,
    ) -> Self {
        Self {
            binary: (files.get(description.hash), description.size),
            archives: description.stack().map(|(hash, size)| (files.get(hash), size)).collect(),
            fingerprint: description.fingerprint(),
            is_small: !description.facts.is_program && description.size <= MAX_SMALL,
            memory: memory.clone(),
            copies: Mutex::default(),
            objects: Vec::new(),
        }
    }

    /// A file to map. All functions that have a large one get the same, and so share its pages.
    fn open_file(&self, (file, size): &(Arc<CodeFile>, usize)) -> io::Result<File> {
        if *size <= MAX_COPIED {
            return file_in_memory(&self.read_or_repair(file, CodeFile::read)?);
        }
        let opened = self.read_or_repair(file, CodeFile::open)?;
        if allows_code(&opened) {
            return Ok(opened);
        }
        let copy = self.memory.put(&Blob::of_file(opened, *file.hash(), *size));
        let mut copies = self.copies.lock();
        if !copies.iter().any(|other| Arc::ptr_eq(other, &copy)) {
            copies.push(copy.clone());
        }
        copy.open()
    }

    /// Reads a file. In a cluster the file is a copy of an object, so a damaged one is fetched
    /// again (read repair).
    fn read_or_repair<T>(
        &self,
        file: &CodeFile,
        read: impl Fn(&CodeFile) -> io::Result<T>,
    ) -> io::Result<T> {
        read(file).or_else(|error| {
            let is_source = |object: &&Arc<Handle>| file.hash() == object.id().as_bytes();
            let object = self.objects.iter().find(is_source).ok_or(error)?;
            let whole = object.load(0..usize::MAX).map_err(io::Error::other)?;
            file.write(&mut &whole.data()[..]).map_err(io::Error::other)?;
            read(file)
        })
    }
}

impl Code for OnDisk {
    fn read(&self) -> io::Result<Bytes> {
        match &self.binary {
            (file, ..LARGE_CODE) => self.read_or_repair(file, CodeFile::read).map(Bytes::from),
            (file, size) => map(self.read_or_repair(file, CodeFile::open)?, *size),
        }
    }

    fn open(&self) -> io::Result<File> {
        self.open_file(&self.binary)
    }

    fn archives(&self) -> io::Result<Vec<File>> {
        self.archives.iter().map(|archive| self.open_file(archive)).collect()
    }

    fn is_small(&self) -> bool {
        self.is_small
    }

    fn compiled(&self) -> Option<Bytes> {
        self.binary.0.read_compiled().ok().map(Bytes::from)
    }

    fn keep_compiled(&self, compiled: Bytes) {
        // Without it the function still works, and is only slower to load.
        let _ = self.binary.0.write_compiled(&compiled);
    }

    fn fingerprint(&self) -> usize {
        self.fingerprint
    }
}

impl InMemory {
    /// The code in `description`, if `find` has each of its files.
    pub fn find(
        description: &Description,
        find: impl Fn(Hash) -> Option<Arc<Kept>>,
    ) -> Option<Self> {
        Some(Self {
            fingerprint: description.fingerprint(),
            binary: find(description.hash)?,
            archives: description.stack().map(|(hash, _)| find(hash)).collect::<Option<_>>()?,
            compiled: Mutex::default(),
        })
    }
}

impl Code for InMemory {
    fn read(&self) -> io::Result<Bytes> {
        bytes_of(&self.binary.blob())
    }

    fn open(&self) -> io::Result<File> {
        self.binary.open()
    }

    fn archives(&self) -> io::Result<Vec<File>> {
        self.archives.iter().map(|archive| archive.open()).collect()
    }

    fn compiled(&self) -> Option<Bytes> {
        self.compiled.lock().clone()
    }

    fn keep_compiled(&self, compiled: Bytes) {
        *self.compiled.lock() = Some(compiled);
    }

    fn fingerprint(&self) -> usize {
        self.fingerprint
    }
}
