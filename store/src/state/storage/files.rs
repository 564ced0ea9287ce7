//! Checksums, and the steps that make files durable.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use super::error::{Result, at, syncing};

/// A truncated BLAKE3 hash.
pub type Checksum = [u8; 16];

pub fn checksum(bytes: &[u8]) -> Checksum {
    let mut sum = Checksum::default();
    sum.copy_from_slice(&blake3::hash(bytes).as_bytes()[..size_of::<Checksum>()]);
    sum
}

/// `bytes`, followed by their checksum.
pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(&bytes));
    bytes
}

/// Strips the checksum that [`with_checksum`] added, or returns `None` if it does not match.
pub fn checked(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_last_chunk().filter(|(bytes, sum)| checksum(bytes) == **sum).map(|it| it.0)
}

/// Writes a file and syncs it, but not its folder.
pub fn write(path: &Path, bytes: &[u8]) -> Result {
    let mut file = File::create(path).map_err(at(path))?;
    file.write_all(bytes).map_err(at(path))?;
    file.sync_all().map_err(syncing(path))
}

/// Like [`write()`], but atomic: a crash leaves either the old file or the new one.
pub fn replace(path: &Path, bytes: &[u8]) -> Result {
    let partial = path.with_added_extension("new");
    write(&partial, bytes)
        .and_then(|()| fs::rename(&partial, path).map_err(at(path)))
        .inspect_err(|_| _ = fs::remove_file(&partial))
}

pub fn sync_folder(folder: &Path) -> Result {
    File::open(folder).map_err(at(folder))?.sync_all().map_err(syncing(folder))
}

/// The names in a folder.
pub fn names(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    fs::read_dir(folder).and_then(|all| all.map(|it| it.map(name)).collect()).map_err(at(folder))
}
