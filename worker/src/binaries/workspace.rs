//! `.dandelion/`, the folder in an app that holds everything that is generated for it.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::files::folder_of;

/// The prefix of a temporary file that is still being written.
pub const UNFINISHED: &str = ".unfinished-";

pub struct Workspace(PathBuf);

impl Workspace {
    pub fn of(app: &Path) -> Self {
        Self(app.join(".dandelion"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Makes the folder for the file `name`, which another program is to write.
    pub fn make_folder_for(&self, name: &str) -> io::Result<()> {
        update(&self.path(".gitignore"), b"*\n")?;
        fs::create_dir_all(folder_of(&self.path(name)))
    }

    /// Writes a file at one of its [paths](Self::path).
    pub fn write(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        update(&self.path(".gitignore"), b"*\n")?;
        update(path, contents)
    }
}

/// Replaces a file atomically. One that has these contents already keeps its modification time,
/// which Cargo relies on.
fn update(path: &Path, contents: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    fs::create_dir_all(folder_of(path))?;
    let mut file = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder_of(path))?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}
