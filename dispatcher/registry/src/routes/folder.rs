//! A route's static files. They are stored as one archive, in the same way as a function's code.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, OnceLock};

use blake3::Hash;
use dandelion_data::archive::{Contents, Files};
use dandelion_data::{Bytes, Code, Error};
use dandelion_store::CodeFile;
use dandelion_store::objects::Handle;

use crate::blobs::{Kept, bytes_of, map};

/// An archive with paths in `app/`, which is opened when it is first asked for.
pub struct Folder {
    pub(crate) hash: Hash,
    pub(crate) size: usize,
    storage: Storage,
    files: OnceLock<StaticFiles>,
}

/// What keeps an archive from being swept.
pub(crate) enum Storage {
    Memory(Arc<Kept>),
    Disk {
        file: Arc<CodeFile>,
        /// In a cluster, the object that the file is a copy of.
        _object: Option<Arc<Handle>>,
    },
}

/// The files of a [`Folder`], by their relative paths.
pub type StaticFiles = HashMap<String, StaticFile>;

/// One static file.
pub struct StaticFile {
    /// Its contents, which may be mapped from the disk.
    pub bytes: Bytes,
    /// The hash of those.
    pub hash: Hash,
}

impl Folder {
    pub(crate) fn new(hash: Hash, size: usize, storage: Storage) -> Self {
        Self { hash, size, storage, files: OnceLock::new() }
    }

    /// Its files, if [`Self::open`] has read them.
    pub fn files(&self) -> Option<&StaticFiles> {
        self.files.get()
    }

    /// Reads its files, unless that has been done. This blocks.
    pub fn open(&self) -> Result<&StaticFiles, Error> {
        if let Some(files) = self.files() {
            return Ok(files);
        }
        let files = unpack(&self.read()?).map_err(unreadable)?;
        let files = files
            .into_iter()
            .map(|(path, bytes)| (path, StaticFile { hash: blake3::hash(&bytes), bytes }));
        Ok(self.files.get_or_init(|| files.collect()))
    }

    /// The whole archive. This blocks.
    pub(crate) fn read(&self) -> Result<Bytes, Error> {
        let bytes = match &self.storage {
            Storage::Memory(kept) => bytes_of(&kept.blob()),
            Storage::Disk { file, .. } => file.open().and_then(|file| map(file, self.size)),
        };
        bytes.map_err(unreadable)
    }
}

/// The regular files of an archive.
pub(super) fn unpack(archive: &Bytes) -> io::Result<HashMap<String, Bytes>> {
    let files = Files::unpack(archive, "app").map_err(io::Error::other)?;
    let regular = files.iter().filter_map(|(path, node)| match &node.contents {
        Contents::Bytes(bytes) if node.kind() == dandelion_abi::archive::FILE => {
            Some((path.into(), bytes.clone()))
        }
        _ => None,
    });
    Ok(regular.collect())
}

fn unreadable(error: io::Error) -> Error {
    Error::new(
        Code::Internal,
        format!("cannot read a route's files ({error}); deploy its app again"),
    )
}
