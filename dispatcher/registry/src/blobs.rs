//! The binaries and archives of a tenant that has no data folder. Each hash has one copy, and so one file
//! and one set of pages, however many functions have it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Weak};

use blake3::Hash;
use dandelion_buffers::map_file;
use dandelion_compute_drivers::file_in_memory;
use dandelion_data::{Blob, BlobSource, Bytes};
use parking_lot::Mutex;

/// A file of up to this size is loaded as a copy. That takes no descriptor between loads, and later damage to
/// the original cannot reach it.
pub(crate) const MAX_COPIED: usize = 256 << 10;

/// One tenant's blobs in memory, by hash. Each stays for as long as something has its handle.
#[derive(Debug, Default)]
pub struct MemoryBlobs(Mutex<HashMap<Hash, Weak<Kept>>>);

/// The handle of a blob in memory.
#[derive(Debug)]
pub(crate) struct Kept(Mutex<Blob>);

impl MemoryBlobs {
    pub(crate) fn get(&self, hash: Hash) -> Option<Arc<Kept>> {
        self.0.lock().get(&hash)?.upgrade()
    }

    pub(crate) fn put(&self, blob: &Blob) -> Arc<Kept> {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, kept| kept.strong_count() > 0);
            // The next pass is then as many insertions away as this one took steps.
            let room = all.len();
            all.reserve(room);
        }
        let place = all.entry(blob.hash()).or_default();
        place.upgrade().unwrap_or_else(|| {
            let kept = Arc::new(Kept(blob.clone().into()));
            *place = Arc::downgrade(&kept);
            kept
        })
    }
}

impl Kept {
    pub fn blob(&self) -> Blob {
        self.0.lock().clone()
    }

    /// A read-only file with its bytes. A large blob moves into that file for good, so it is not held twice.
    pub fn open(&self) -> io::Result<File> {
        let mut blob = self.0.lock();
        let file = match blob.source() {
            BlobSource::File(file) if allows_code(file) => return file.try_clone(),
            _ => file_in_memory(&bytes_of(&blob)?)?,
        };
        if blob.size() > MAX_COPIED {
            *blob = Blob::of_file(file.try_clone()?, blob.hash(), blob.size());
        }
        Ok(file)
    }
}

/// The bytes of `blob`. A file is mapped, so only the pages that are used are read.
pub fn bytes_of(blob: &Blob) -> io::Result<Bytes> {
    match blob.source() {
        BlobSource::Bytes(bytes) => Ok(bytes.clone()),
        BlobSource::File(file) => map(file.try_clone()?, blob.size()),
    }
}

pub(crate) fn map(file: File, size: usize) -> io::Result<Bytes> {
    if size == 0 {
        return Ok(Bytes::new());
    }
    Ok(map_file(file, size, None, ()).map_err(io::Error::other)?.data().clone())
}

/// Whether libraries can be mapped from `file`, which a `noexec` mount forbids.
pub(crate) fn allows_code(file: &File) -> bool {
    !rustix::fs::fstatvfs(file).is_ok_and(|it| it.f_flag.bits() & NO_EXEC != 0)
}

/// Linux's `ST_NOEXEC`.
const NO_EXEC: u64 = 8;

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn equal_blobs_share_one_file_for_as_long_as_any_is_held() {
        let (blobs, blob) = (MemoryBlobs::default(), || Blob::from(vec![7; MAX_COPIED + 1]));
        let handles = [blobs.put(&blob()), blobs.put(&blob())];
        let files = handles.each_ref().map(|kept| kept.open().unwrap());
        let [first, second] = files.each_ref().map(|file| file.metadata().unwrap().ino());
        assert_eq!(first, second);
        assert!(matches!(handles[0].blob().source(), BlobSource::File(_)));
        assert_eq!(Blob::from(bytes_of(&handles[1].blob()).unwrap()), blob());
        drop(handles);
        assert!(blobs.get(blob().hash()).is_none());
    }
}
