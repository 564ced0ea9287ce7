//! Packs the standard library, with the modules that start a function.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use dandelion_data::archive::Files;

use super::{Installation, PythonError};

const OWN: &[(&str, &str)] = embed!(
    "/python/",
    "dandelion.py",
    "_dandelion_handler.py",
    "_dandelion_json.py",
    "_dandelion_program.py",
    "_dandelion_random.py",
    "_dandelion_report.py",
    "_dandelion_result.py",
    "_dandelion_start.py"
);

/// What cannot work in a function, is of no use there, or belongs to this one machine.
const LEFT_OUT: [&str; 17] = [
    "__pycache__",
    "ctypes",
    "curses",
    "dist-packages",
    "distutils",
    "ensurepip",
    "idlelib",
    "lib-dynload",
    "lib2to3",
    "pydoc_data",
    "site-packages",
    "sitecustomize.py",
    "sqlite3",
    "test",
    "tkinter",
    "turtledemo",
    "venv",
];

/// The flags of a `.pyc` file that is to be trusted without a look at its source (PEP 552).
const UNCHECKED_HASH: [u8; 4] = 1u32.to_le_bytes();

/// The same installation always gives the same bytes, so a data folder stores them once.
pub(super) fn archive(installation: &Installation) -> Result<Vec<u8>, PythonError> {
    let mut files = Files::default();
    add_folder(&mut files, installation, "")?;
    for &(path, text) in OWN {
        files.add(path, text)?;
    }
    let mut archive = Vec::new();
    files.write(&format!("usr/lib/python{}", installation.version()), &mut archive)?;
    Ok(archive)
}

/// `folder` is relative to the library, and is empty or ends in a slash.
fn add_folder(files: &mut Files, from: &Installation, folder: &str) -> Result<(), PythonError> {
    for entry in from.library.join(folder).read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let is_wanted = |name: &&str| !LEFT_OUT.contains(name) && !name.starts_with("config-");
        let Some(name) = name.to_str().filter(is_wanted) else { continue };
        if entry.file_type()?.is_dir() {
            add_folder(files, from, &format!("{folder}{name}/"))?;
        } else if let Some(module) = name.strip_suffix(".py") {
            files.add(&format!("{folder}{name}"), fs::read(entry.path())?)?;
            let path = format!("{folder}__pycache__/{module}.cpython-3{}.pyc", from.minor);
            if let Some(bytes) = bytecode(&from.library.join(&path), &entry.path().metadata()?) {
                files.add(&path, bytes)?;
            }
        }
    }
    Ok(())
}

/// The file at `path`, unless it is stale. Files in a context all have one time, so the check of the
/// source's time is made here instead.
fn bytecode(path: &Path, source: &Metadata) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let [_magic, flags, time, size, ..] = bytes.as_chunks_mut::<4>().0 else { return None };
    if *flags == [0; 4] {
        if !source.mtime().to_le_bytes().starts_with(time)
            || !source.len().to_le_bytes().starts_with(size)
        {
            return None;
        }
        (*flags, *time, *size) = (UNCHECKED_HASH, [0; 4], [0; 4]);
    }
    Some(bytes)
}
