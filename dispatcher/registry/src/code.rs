//! Where a function's binary and archives are kept while it is not loaded.

use std::fs::File;
use std::io;
use std::sync::Arc;

use dandelion_compute_drivers::{Code, file_in_memory};
use dandelion_data::{Bytes, Object};
use dandelion_store::objects::Handle;
use dandelion_store::{CodeFile, CodeFiles, StoreError};
use parking_lot::Mutex;

use crate::implementation::Description;

/// A binary of up to this size takes at most one read from the disk.
const MAX_SMALL: usize = 64 << 10;

/// An archive of up to this size is loaded as a copy, which later damage to its file cannot reach.
const MAX_COPIED: usize = 256 << 10;

/// Code in the data folder.
#[derive(Debug)]
pub(crate) struct OnDisk {
    binary: Arc<CodeFile>,
    archives: Vec<(Arc<CodeFile>, usize)>,
    fingerprint: usize,
    is_small: bool,
    /// In a cluster: the objects that its files are copies of.
    pub objects: Vec<Arc<Handle>>,
}

/// Code in memory, for a dispatcher without a data folder.
#[derive(Debug)]
pub(crate) struct InMemory {
    pub fingerprint: usize,
    pub binary: Bytes,
    pub archives: Vec<Bytes>,
    pub compiled: Mutex<Option<Bytes>>,
}

impl OnDisk {
    /// Handles for the files in `description`, which need not exist yet.
    pub fn find(files: &mut CodeFiles, description: &Description) -> Self {
        let archives =
            description.archives.iter().map(|&(hash, size)| (files.get(hash), size)).collect();
        Self {
            binary: files.get(description.hash),
            archives,
            fingerprint: description.fingerprint(),
            is_small: !description.facts.is_program && description.size <= MAX_SMALL,
            objects: Vec::new(),
        }
    }

    /// Writes the files of `code`.
    pub fn store(
        files: &mut CodeFiles,
        description: &Description,
        code: &InMemory,
    ) -> Result<Self, StoreError> {
        let handles = Self::find(files, description);
        files.put(description.hash, &code.binary)?;
        for (&(hash, _), archive) in description.archives.iter().zip(&code.archives) {
            files.put(hash, archive)?;
        }
        Ok(handles)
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
        self.read_or_repair(&self.binary, CodeFile::read).map(Bytes::from)
    }

    fn archives(&self) -> io::Result<Vec<File>> {
        let open = |(file, size): &(Arc<CodeFile>, usize)| match *size <= MAX_COPIED {
            true => file_in_memory(&self.read_or_repair(file, CodeFile::read)?),
            false => self.read_or_repair(file, CodeFile::open),
        };
        self.archives.iter().map(open).collect()
    }

    fn is_small(&self) -> bool {
        self.is_small
    }

    fn compiled(&self) -> Option<Bytes> {
        self.binary.read_compiled().ok().map(Bytes::from)
    }

    fn keep_compiled(&self, compiled: Bytes) {
        // Without it the function still works, and is only slower to load.
        let _ = self.binary.write_compiled(&compiled);
    }

    fn fingerprint(&self) -> usize {
        self.fingerprint
    }
}

impl Code for InMemory {
    fn read(&self) -> io::Result<Bytes> {
        Ok(self.binary.clone())
    }

    fn archives(&self) -> io::Result<Vec<File>> {
        self.archives.iter().map(|archive| file_in_memory(archive)).collect()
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
