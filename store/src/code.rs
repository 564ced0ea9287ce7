//! Content-addressed storage for binaries. A file is deleted once nothing refers to it.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use blake3::Hash;
use parking_lot::Mutex;

use crate::check_mark::CheckMark;
use crate::error::{StoreError, at};
use crate::files::{Stamp, drop_cached_pages, hash_file, sync_folder};

/// A file of at least this size is hashed once, and again only when its metadata has changed.
pub const LARGE_CODE: usize = 4 << 20;

/// The folder of binaries.
#[derive(Debug)]
pub struct CodeFiles {
    folder: PathBuf,
    /// Every file in the folder, with the handle that keeps it alive.
    files: HashMap<OsString, Weak<CodeFile>>,
}

/// One binary. Its file stays for as long as this handle does, so that a run can still load a
/// function that has been replaced.
#[derive(Debug)]
pub struct CodeFile {
    path: PathBuf,
    hash: Hash,
    /// The file's stamp when it was last verified. The lock is held while hashing, so that
    /// concurrent callers hash it only once.
    checked: Mutex<Option<Stamp>>,
}

impl CodeFiles {
    pub(crate) fn open(folder: PathBuf) -> Result<Self, StoreError> {
        let list = || {
            let files = match fs::read_dir(&folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                files => Some(files?),
            };
            (files.into_iter().flatten())
                .chain(fs::read_dir(compiled_folder(&folder)).into_iter().flatten())
                .map(|entry| Ok((entry?.file_name(), Weak::new())))
                .collect::<io::Result<_>>()
        };
        let files = list().map_err(at(&folder))?;
        Ok(Self { folder, files })
    }

    /// The handle of the binary with this hash, whether or not its file exists.
    pub fn get(&mut self, hash: Hash) -> Arc<CodeFile> {
        let name = hash.to_hex();
        let handle = self.files.entry(name.as_str().into()).or_default();
        handle.upgrade().unwrap_or_else(|| {
            let (path, checked) = (self.folder.join(name.as_str()), Mutex::default());
            let file = Arc::new(CodeFile { path, hash, checked });
            *handle = Arc::downgrade(&file);
            file
        })
    }

    /// The handle of the binary with this hash, if something holds it.
    pub fn held(&self, hash: Hash) -> Option<Arc<CodeFile>> {
        self.files.get(OsStr::new(hash.to_hex().as_str()))?.upgrade()
    }

    /// The folder. A temporary file that is left in it is removed at the next start.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Stores `binary` durably under its `hash`. This also repairs a damaged copy.
    pub fn put(&mut self, hash: Hash, binary: &[u8]) -> Result<Arc<CodeFile>, StoreError> {
        let file = self.get(hash);
        match file.is_intact() {
            true => sync_folder(&self.folder)?,
            false => file.write(&mut &*binary)?,
        }
        Ok(file)
    }

    /// The handles of all the files.
    pub fn all(&mut self) -> Vec<Arc<CodeFile>> {
        let hashes: Vec<_> =
            self.files.keys().filter_map(|it| Hash::from_hex(it.as_encoded_bytes()).ok()).collect();
        hashes.into_iter().map(|hash| self.get(hash)).filter(|file| file.exists()).collect()
    }

    /// The handles that are still in use.
    pub fn in_use(&self) -> Vec<Arc<CodeFile>> {
        self.files.values().filter_map(Weak::upgrade).collect()
    }

    /// Deletes the files that have no handle. Call it only while every record's handle is held.
    pub(crate) fn sweep(&mut self) {
        self.files.retain(|name, handle| {
            // A file that cannot be deleted now is found again at the next start.
            handle.strong_count() > 0 || {
                let _ = fs::remove_file(self.folder.join(name));
                let _ = fs::remove_file(compiled_folder(&self.folder).join(name));
                false
            }
        });
    }
}

fn compiled_folder(code_folder: &Path) -> PathBuf {
    code_folder.with_file_name("compiled")
}

impl CodeFile {
    /// The BLAKE3 hash of the binary.
    pub fn hash(&self) -> &Hash {
        &self.hash
    }

    /// Whether the file exists.
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Whether the file exists and matches its hash.
    pub fn is_intact(&self) -> bool {
        match self.open_unchecked() {
            Ok((_, stamp)) if stamp.size >= LARGE_CODE as u64 => self.open().is_ok(),
            Ok((file, stamp)) => self.hash_all(&file, stamp, |_| Ok(())).is_ok(),
            Err(_) => false,
        }
    }

    /// The binary, checked against its hash.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        self.checked(
            fs::read(&self.path)
                .map(|binary| (blake3::hash(&binary) == self.hash).then_some(binary)),
        )
    }

    /// Opens the file for partial reads. It is verified against its hash once after each boot, and again
    /// whenever its metadata has changed.
    pub fn open(&self) -> io::Result<File> {
        let mut checked = self.checked.lock();
        let (file, stamp) = self.open_unchecked()?;
        if *checked != Some(stamp) {
            let (has_changed, metadata) = (checked.take().is_some(), file.metadata()?);
            let mark = CheckMark::new(&self.hash, &metadata);
            if has_changed || !mark.is_on(&file) {
                CheckMark::take_off(&file);
                self.hash_all(&file, metadata.into(), |_| Ok(()))?;
                mark.put_on(&file);
            }
            // Marking it has changed its stamp. A write since then has changed the mark that it needs.
            let metadata = file.metadata()?;
            *checked = (CheckMark::new(&self.hash, &metadata) == mark).then(|| metadata.into());
        }
        Ok(file)
    }

    /// Passes the whole binary to `take` in chunks. The bytes are valid only if this succeeds.
    pub fn scan(&self, take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let (file, stamp) = self.open_unchecked()?;
        self.hash_all(&file, stamp, take)
    }

    /// Verifies the file, bypassing the page cache.
    pub fn verify(&self) -> io::Result<()> {
        File::open(&self.path).iter().for_each(drop_cached_pages);
        self.scan(|_| Ok(())).inspect_err(|_| {
            let mut checked = self.checked.lock();
            File::open(&self.path).iter().for_each(CheckMark::take_off);
            *checked = None;
        })
    }

    /// Atomically and durably replaces the file with the contents of `from`.
    pub fn write(&self, from: &mut impl Read) -> Result<(), StoreError> {
        let folder = self.path.parent().unwrap_or(&self.path);
        let mut write = || {
            let mut temporary = tempfile::NamedTempFile::new_in(folder)?;
            io::copy(from, temporary.as_file_mut())?;
            Ok(temporary)
        };
        self.adopt(write().map_err(at(folder))?)
    }

    /// Atomically and durably replaces the file with `temporary`, which is in the same folder.
    pub fn adopt(&self, temporary: tempfile::NamedTempFile) -> Result<(), StoreError> {
        let folder = self.path.parent().unwrap_or(&self.path);
        temporary.as_file().sync_all().map_err(at(folder))?;
        temporary.persist(&self.path).map_err(|error| at(folder)(error.error))?;
        sync_folder(folder)
    }

    /// Reads what [`Self::write_compiled`] stored. The caller must verify it.
    pub fn read_compiled(&self) -> io::Result<Vec<u8>> {
        fs::read(self.compiled_folder().join(self.hash.to_string()))
    }

    /// Caches the binary's machine code until the binary is deleted. It is not synced, so a crash
    /// may lose or damage it.
    pub fn write_compiled(&self, compiled: &[u8]) -> io::Result<()> {
        let folder = self.compiled_folder();
        fs::create_dir(&folder)
            .or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })?;
        let mut temporary = tempfile::NamedTempFile::new_in(&folder)?;
        temporary.write_all(compiled)?;
        Ok(temporary.persist(folder.join(self.hash.to_string())).map(drop)?)
    }

    fn compiled_folder(&self) -> PathBuf {
        compiled_folder(self.path.parent().unwrap_or(&self.path))
    }

    fn open_unchecked(&self) -> io::Result<(File, Stamp)> {
        let open = |file: File| Ok(Some((file.metadata()?.into(), file)));
        self.checked(File::open(&self.path).and_then(open)).map(|(stamp, file)| (file, stamp))
    }

    fn hash_all(
        &self,
        file: &File,
        stamp: Stamp,
        take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let size = stamp.size.try_into().map_err(io::Error::other)?;
        let hash = hash_file(file, size, |error| self.unreadable(error), take)?;
        self.checked(Ok((hash == self.hash).then_some(())))
    }

    fn checked<T>(&self, result: io::Result<Option<T>>) -> io::Result<T> {
        result
            .map_err(|error| self.unreadable(error))?
            .ok_or_else(|| self.unreadable("it is damaged"))
    }

    fn unreadable(&self, problem: impl std::fmt::Display) -> io::Error {
        let path = self.path.display();
        io::Error::other(format!("cannot read {path} ({problem}); register the function again"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_last_as_long_as_their_handles_and_damage_is_caught() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("left-by-a-crash"), "x").unwrap();
        let mut files = CodeFiles::open(folder.path().into()).unwrap();
        let mut put = |binary: &[u8]| files.put(blake3::hash(binary), binary).unwrap();
        let (kept, _) = (put(b"kept"), put(b"dropped"));

        fs::write(&kept.path, "kelp").unwrap();
        assert!(kept.read().unwrap_err().to_string().contains("damaged"));
        put(b"kept");
        files.sweep();
        assert_eq!(kept.read().unwrap(), b"kept");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
