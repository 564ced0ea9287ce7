//! Creates, opens and replaces the `state` folder within a data folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::keys::Table;
use super::storage::{self, Builder, Limits, Offline, Slice, Storage, at, sync_folder};
use super::view::{Changes, View};
use super::{Result, StateError};

/// The format of the keys and values. Any change that an older release would misread raises it, and
/// comes with a migration. The storage engine's files have a separate format number.
const FORMAT: u64 = 1;

/// The prefix of the folders of replaced states, which are kept while they have readers.
const REPLACED: &str = "state.replaced-";

pub(super) struct Database(Storage);

/// Where the state of the data folder `root` is.
pub(super) fn path(root: &Path) -> PathBuf {
    root.join("state")
}

/// An empty file that is created after the state, so that a lost state is not mistaken for a new
/// one.
pub(super) fn marker(root: &Path) -> PathBuf {
    root.join("state.exists")
}

/// Whether `root` has a state. Fails if it has had one, and that is gone.
pub(super) fn exists(root: &Path) -> Result<bool> {
    // The marker is checked first, since another thread may be creating both.
    let has_had = marker(root).try_exists().map_err(at(root))?;
    match path(root).try_exists().map_err(at(root))? {
        false if has_had => Err(storage::Error::damaged(&path(root), "it is missing").into()),
        exists => Ok(exists),
    }
}

/// Removes the replaced states that an earlier process has left in `root`.
pub(super) fn remove_replaced(root: &Path) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(REPLACED) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Database {
    /// Opens or creates the database in `root`.
    pub fn open(root: &Path) -> Result<Self> {
        if !exists(root)? {
            Self::create(root, [].into_iter())?;
            Self::put_in_place(root, None)?;
        }
        let this = Self(Storage::open(&path(root), Limits::DEFAULT)?);
        check_format(&this.view())?;
        if !marker(root).exists() {
            // The folder's directory entry must be durable before the marker is.
            sync_folder(root)?;
            File::create(marker(root)).map_err(at(root))?;
            sync_folder(root)?;
        }
        Ok(this)
    }

    /// Reads the database in `root`, and changes no file. With `verify_all`, it verifies every file
    /// first.
    pub fn inspect<T>(
        root: &Path,
        verify_all: bool,
        look: impl FnOnce(&View) -> Result<T>,
    ) -> Result<T> {
        if !exists(root)? {
            return look(&View::default());
        }
        let offline = Offline::open(&path(root), verify_all)?;
        let view = View::of(offline.tree.clone());
        check_format(&view).and_then(|()| look(&view))
    }

    /// Builds a database from `entries` in a staging folder, beside any that `root` has.
    pub fn create(root: &Path, entries: impl Iterator<Item = Result<(Slice, Slice)>>) -> Result {
        let partial = path(root).with_extension("new");
        let _ = fs::remove_dir_all(&partial);
        fs::create_dir_all(&partial).map_err(at(&partial))?;
        let build = || {
            let mut builder = Builder::new(&partial)?;
            for entry in [format_entry()].into_iter().chain(entries) {
                let (key, value) = entry?;
                builder.add((key, Some(value)))?;
            }
            check_format(&View::of(builder.tree()?))?;
            Ok(builder.finish()?)
        };
        build().inspect_err(|_| _ = fs::remove_dir_all(&partial))
    }

    /// Renames the staged database into place. Existing views of the `open` one stay readable.
    pub fn put_in_place(root: &Path, open: Option<Self>) -> Result {
        let path = path(root);
        if path.exists() {
            let old = TempDir::with_prefix_in(REPLACED, root).map_err(at(root))?;
            // Only a replica is ever replaced. If a crash leaves no database, the cluster supplies
            // it again.
            let _ = fs::remove_file(marker(root));
            sync_folder(root)?;
            match open {
                Some(open) => open.0.close_into(old)?,
                None => fs::rename(&path, old.path()).map_err(at(&path))?,
            }
        }
        fs::rename(path.with_extension("new"), &path).map_err(at(&path))?;
        Ok(sync_folder(root)?)
    }

    pub fn view(&self) -> View {
        View::of(self.0.tree())
    }

    /// Returns a function that verifies all files and returns a view of them. It works even if this
    /// database is replaced meanwhile.
    pub fn begin_check(&self) -> Result<impl FnOnce() -> Result<View> + use<>> {
        let finish = self.0.begin_check()?;
        Ok(|| Ok(View::of(finish()?)))
    }

    /// Whether the disk is too full for new data.
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Commits the changes atomically. With `sync`, views show them only once they are durable.
    pub fn commit(&self, changes: Changes, sync: bool) -> Result {
        Ok(self.0.commit(&Vec::from_iter(changes), sync)?)
    }
}

pub(super) fn format_entry() -> Result<(Slice, Slice)> {
    Ok((Table::Meta.name("format").as_ref().into(), postcard::to_stdvec(&FORMAT)?.into()))
}

pub(super) fn check_format(view: &View) -> Result {
    match view.get::<u64>(&Table::Meta.name("format"))? {
        Some(FORMAT) => Ok(()),
        found => Err(StateError::broken(format_args!(
            "its entries have format {}, and this release reads format {FORMAT}; use a newer release",
            found.unwrap_or(0)
        ))),
    }
}
