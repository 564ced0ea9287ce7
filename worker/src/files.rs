//! Finds files and folders.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use dandelion_data::archive::{Files, Node};

use crate::failure::{Failure, Result};

/// The data folder of a worker that is given none.
pub fn default_data_dir() -> Result<PathBuf> {
    // The XDG specification says to ignore a relative path.
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    state.map(|state| state.join("dandelion")).ok_or_else(|| {
        Failure::invalid("there is no home folder to keep registrations in; give --data-dir")
    })
}

/// The folder that holds `file`, which is `.` for a bare name.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The files directly in `folder`, in natural order: `2.log` before `10.log`.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|each| Ok(each?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(Failure::reading(folder))?;
    // A broken link stays, so that reading it reports it.
    paths.retain(|path| path.is_file() || !path.exists());
    paths.sort_by(|a, b| {
        alphanumeric_sort::compare_str(a.to_string_lossy(), b.to_string_lossy()).then(a.cmp(b))
    });
    Ok(paths)
}

/// The files at or below `start`. It and they are relative to `root`. Links are followed. Entries
/// that are hidden or not `wanted` are skipped, with all that is in them.
pub fn walk(root: &Path, start: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    walk_with(root, start, wanted, false)
}

/// The same, with the folders too if `with_folders`.
pub fn walk_with(
    root: &Path,
    start: &Path,
    wanted: &dyn Fn(&Path) -> bool,
    with_folders: bool,
) -> Result<Vec<PathBuf>> {
    let (mut files, mut pending) = (Vec::new(), vec![(start.to_owned(), 0)]);
    let mut ancestors = Vec::new();
    while let Some((path, depth)) = pending.pop() {
        let full = root.join(&path);
        let metadata = fs::metadata(&full).map_err(Failure::reading(&full))?;
        let identity = (metadata.dev(), metadata.ino());
        ancestors.truncate(depth);
        if metadata.is_file() {
            files.push(path);
        } else if metadata.is_dir() && !ancestors.contains(&identity) {
            ancestors.push(identity);
            files.extend((with_folders && path != Path::new("")).then(|| path.clone()));
            for entry in fs::read_dir(&full).map_err(Failure::reading(&full))? {
                let name = entry.map_err(Failure::reading(&full))?.file_name();
                if !name.as_encoded_bytes().starts_with(b".") && wanted(&full.join(&name)) {
                    pending.push((path.join(name), depth + 1));
                }
            }
        }
    }
    Ok(files)
}

/// Adds the file or the folder `source` to `files`, at `path`. A file is read when the archive is written.
pub fn read_into(files: &mut Files, path: &Path, source: &Path) -> Result {
    let path = path.to_str().ok_or_else(|| {
        Failure::invalid(format!("the name of {} is not UTF-8; rename it", source.display()))
    })?;
    let metadata = fs::metadata(source).map_err(Failure::reading(source))?;
    let node = if metadata.is_dir() { Node::folder() } else { Node::on_disk(source, &metadata) };
    files.insert(path, node).map_err(Failure::invalid)
}
