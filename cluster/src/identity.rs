//! A worker's id. The log applies each numbered batch of an id once, so two processes must never share one.
//!
//! A process keeps the id in its folder only if it can prove that the last user of that id has ended: it
//! holds the lock on the very file that the other held, in the same boot. Any other takes a new id, and the
//! runs of the old one are taken over like those of any silent worker.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::Path;

use crate::nats::{ClusterError, Result, random};

/// Holds the id, and on further lines the inode, the boot and the device for which it was written.
const FILE: &str = "worker";

pub(crate) struct Identity {
    pub id: u64,
    _lock: File,
}

impl Identity {
    /// Takes `folder` for this process. If it is a copy, it is emptied, as its files may have been copied
    /// at different times.
    pub fn claim(folder: &Path) -> Result<Self> {
        Self::open(folder).map_err(|error| {
            let folder = folder.display();
            ClusterError::Refused(match error {
                TryLockError::WouldBlock => format!(
                    "another worker is using {folder}; stop it, or choose another --data-dir"
                ),
                TryLockError::Error(error) => {
                    format!(
                        "cannot write to {folder}: {error}; give --data-dir a folder of your own"
                    )
                }
            })
        })
    }

    fn open(folder: &Path) -> Result<Self, TryLockError> {
        let create = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(folder.join(FILE))
        };
        let file = create().map_err(TryLockError::Error)?;
        file.try_lock()?;
        Ok(Self { id: choose_id(folder, &file).map_err(TryLockError::Error)?, _lock: file })
    }
}

fn choose_id(folder: &Path, file: &File) -> io::Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .or_else(|_| random().map(|unknown| unknown.to_string()))?;
    let metadata = file.metadata()?;
    let text_for = |id| {
        format!("{id:016x}\ninode {}\nboot {} {}\n", metadata.ino(), boot.trim(), metadata.dev())
    };
    let mut old = Vec::new();
    file.take(256).read_to_end(&mut old)?;
    let old = String::from_utf8_lossy(&old);
    let known = old.lines().next().and_then(|line| u64::from_str_radix(line, 16).ok());
    if let Some(id) = known.filter(|&id| id != 0 && text_for(id) == old) {
        return Ok(id);
    }
    let inode = old.lines().find_map(|line| line.strip_prefix("inode ")?.parse::<u64>().ok());
    if inode.is_some_and(|inode| inode != metadata.ino()) {
        tracing::info!("{} is a copy, so it is filled anew from NATS", folder.display());
        empty(folder)?;
    }
    let id = random()?;
    file.set_len(0)?;
    file.write_all_at(text_for(id).as_bytes(), 0).map(|()| id)
}

/// Removes all but the file with the id.
fn empty(folder: &Path) -> io::Result<()> {
    fs::read_dir(folder)?.try_for_each(|entry| match entry? {
        entry if entry.file_name() == FILE => Ok(()),
        entry if entry.file_type()?.is_dir() => fs::remove_dir_all(entry.path()),
        entry => fs::remove_file(entry.path()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_kept_only_by_the_same_file_in_the_same_boot() {
        let [folder, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (folder, copy) = (folder.path(), copy.path());
        let id = |folder| Identity::claim(folder).map(|it| it.id);
        let first = Identity::claim(folder).unwrap();
        assert!(id(folder).unwrap_err().to_string().contains("another worker is using"));

        fs::copy(folder.join(FILE), copy.join(FILE)).unwrap();
        [folder, copy].iter().for_each(|it| fs::create_dir(it.join("state")).unwrap());
        assert_ne!(id(copy).unwrap(), first.id);
        assert!(!copy.join("state").exists());
        let first = { first }.id;
        assert_eq!(id(folder).unwrap(), first);

        // As after a reboot or on a cloned disk, as format 1 wrote it, and as a power cut leaves it.
        let text = fs::read_to_string(folder.join(FILE)).unwrap();
        for text in [&text.replace("boot ", "boot 0"), &text[..17], ""] {
            fs::write(folder.join(FILE), text).unwrap();
            assert_ne!(id(folder).unwrap(), first);
            assert!(folder.join("state").exists());
        }
    }
}
