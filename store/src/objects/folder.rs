//! The paths of an object store, and how its files are synced.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dandelion_data::ObjectId;
use tempfile::{NamedTempFile, TempDir};

use super::replicated::ReplicatedObjects;
use crate::error::{StoreError, at};
use crate::files::{make_folder, sync_folder};

/// From this many files on, one `syncfs` is faster than an `fsync` of each.
#[cfg(target_os = "linux")]
const MANY: usize = 32;

pub(super) const OBJECTS: &str = "objects";
pub(super) const INDEX: &str = "objects.redb";
pub(super) const PINS: &str = "pins";

#[derive(Debug)]
pub(super) struct Folder {
    pub root: PathBuf,
    pub objects: PathBuf,
    pub incoming: PathBuf,
    /// Set if the folder is a cache of a cluster's objects.
    pub replicated: Option<Arc<ReplicatedObjects>>,
    /// Set for a temporary store, which is deleted on drop and is never synced.
    temporary: Option<TempDir>,
}

impl Folder {
    /// Whether `root` has an index or objects. A full disk can leave it with only empty folders.
    pub fn has_been_made(root: &Path) -> bool {
        root.join(INDEX).exists()
            || fs::read_dir(root.join(OBJECTS)).is_ok_and(|mut files| files.next().is_some())
    }

    /// The paths under `root`. This creates nothing.
    pub fn at(root: &Path) -> Self {
        let [objects, incoming] = [OBJECTS, "incoming"].map(|name| root.join(name));
        Self { root: root.into(), objects, incoming, replicated: None, temporary: None }
    }

    /// Creates the missing subfolders in `root`, or else in a new temporary folder.
    pub fn make(root: Option<&Path>) -> Result<Self, StoreError> {
        use std::os::unix::fs::PermissionsExt;
        let (root, temporary) = match root {
            Some(root) => (root.to_owned(), None),
            None => {
                let private = fs::Permissions::from_mode(0o700);
                let made = tempfile::Builder::new()
                    .prefix("dandelion-objects-")
                    .permissions(private)
                    .tempdir();
                let made = made.map_err(at(&std::env::temp_dir()))?;
                (made.path().to_owned(), Some(made))
            }
        };
        let this = Self { temporary, ..Self::at(&root) };
        make_folder(&this.incoming)?;
        make_folder(&this.objects).map(|()| this)
    }

    pub fn path(&self, id: ObjectId) -> PathBuf {
        self.objects.join(id.to_string())
    }

    /// Creates a staging file. It is deleted on drop, or after a crash at the next start.
    pub fn new_file(&self, prefix: &str) -> Result<NamedTempFile, StoreError> {
        let file = tempfile::Builder::new().prefix(prefix).tempfile_in(&self.incoming);
        file.map_err(at(&self.incoming))
    }

    /// Syncs the contents of these files.
    pub fn sync_files(&self, paths: &[&Path]) -> Result<(), StoreError> {
        if self.temporary.is_some() {
            return Ok(());
        }
        #[cfg(target_os = "linux")]
        if paths.len() >= MANY {
            let folder = File::open(&self.incoming);
            return folder.and_then(|it| Ok(rustix::fs::syncfs(it)?)).map_err(at(&self.incoming));
        }
        (paths.iter())
            .try_for_each(|path| File::open(path).and_then(|it| it.sync_all()).map_err(at(path)))
    }

    /// Syncs the directory entries of `folder`.
    pub fn sync_names(&self, folder: &Path) -> Result<(), StoreError> {
        if self.temporary.is_some() { Ok(()) } else { sync_folder(folder) }
    }
}
