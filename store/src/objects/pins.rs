//! A redundant copy of the pins, as one empty file each, so that a lost index can be rebuilt with
//! its pins.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use dandelion_data::ObjectId;

/// The ids that name files in `folder`.
pub(super) fn ids_in(folder: &Path) -> io::Result<HashSet<ObjectId>> {
    let names = fs::read_dir(folder)?.map(|file| Ok(file?.file_name().to_str().map(str::parse)));
    names.filter_map(|name| name.map(|name| name?.ok()).transpose()).collect()
}

/// Durably adds pins. Does nothing if the folder is missing, since a partial copy would be taken
/// for a complete one.
pub(super) fn add(folder: &Path, ids: &[ObjectId]) -> io::Result<()> {
    if ids.is_empty() || !folder.try_exists()? {
        return Ok(());
    }
    ids.iter().try_for_each(|id| File::create(folder.join(id.to_string())).map(drop))?;
    File::open(folder)?.sync_all()
}

/// Removes pins. A file that cannot be deleted now is deleted at the next start.
pub(super) fn remove(folder: &Path, ids: &[ObjectId]) {
    ids.iter().for_each(|id| _ = fs::remove_file(folder.join(id.to_string())));
}

/// Makes the folder hold exactly the `pinned` ids. A new folder appears only once it is complete.
pub(super) fn mirror(folder: &Path, pinned: &HashSet<ObjectId>) -> io::Result<()> {
    if !folder.try_exists()? {
        let partial = folder.with_extension("new");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&partial)?;
        mirror(&partial, pinned)?;
        return fs::rename(partial, folder);
    }
    let there = ids_in(folder)?;
    remove(folder, &there.difference(pinned).copied().collect::<Vec<_>>());
    add(folder, &pinned.difference(&there).copied().collect::<Vec<_>>())
}
