//! A simulated disk for crash tests: an in-memory FUSE file system, which any process can use as a
//! folder.
//!
//! It tracks what has been synced, and can produce an [`Image`] of what a power cut might leave. It
//! promises no more than POSIX does: each unsynced sector, size and directory entry is kept or lost
//! independently, and syncing a file does not sync its directory entry. It can also fail an fsync
//! as Linux does, and run out of space at any write.
//!
//! Mounting needs `/dev/fuse` and the right to mount, as root has. Without them, the tests are skipped.

mod fuse;
mod model;
mod mount;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use dandelion_test_support::{Requirement, skip};
use parking_lot::Mutex;

pub use model::Image;
use model::Model;
pub use mount::Mount;

/// A mounted simulated disk. It is unmounted on drop.
pub struct Disk {
    mount: Mount,
    model: Arc<Mutex<Model>>,
}

impl Disk {
    /// Mounts an empty disk, whose random choices follow from `seed`. If mounting is not possible,
    /// this reports the test as skipped.
    pub fn mount(seed: u64) -> Option<Self> {
        let model = Arc::new(Mutex::new(Model::new(seed)));
        let (served, (sender, mounted)) = (model.clone(), mpsc::channel());
        thread::spawn(move || match Mount::fuse() {
            Ok((mount, device)) => {
                let _ = sender.send(Ok(mount));
                fuse::serve(device, &served);
            }
            Err(error) => _ = sender.send(Err(error)),
        });
        let mount = mounted.recv().unwrap_or_else(|error| Err(io::Error::other(error)));
        Some(Self { mount: mount.inspect_err(|error| skip(Requirement::Fuse, error)).ok()?, model })
    }

    /// The mount point.
    pub fn path(&self) -> &Path {
        self.mount.path()
    }

    /// An image of what a power cut might leave now. The disk itself is unaffected.
    pub fn crash(&self) -> Image {
        self.model.lock().crash()
    }

    /// Starts taking a crash image just before each sync, when the most data is at risk.
    pub fn record_crashes(&self) {
        self.model.lock().crashes = Some(Vec::new());
    }

    /// The crash images taken since the last call.
    pub fn take_crashes(&self) -> Vec<Image> {
        self.model.lock().crashes.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Lets `count` syncs succeed, and fails the next. Some of the writes that it covered then
    /// never become durable, although they can still be read and later syncs succeed.
    pub fn fail_sync_after(&self, count: u64) {
        self.model.lock().syncs_left = Some(count);
    }

    /// Lets `count` more writes or creations succeed. The next write is cut to half, and all later
    /// ones fail with `ENOSPC`, although `statfs` still reports free space.
    pub fn fill_after(&self, count: u64) {
        self.model.lock().writes_left = Some(count);
    }

    /// Clears both injected faults, and returns whether either has made an operation fail.
    pub fn heal(&self) -> bool {
        let mut model = self.model.lock();
        (model.syncs_left, model.writes_left) = (None, None);
        std::mem::take(&mut model.has_failed)
    }
}

/// A real file system of `size` bytes, in memory. If it cannot be mounted, this says that the test is skipped.
pub fn small_disk(size: usize) -> Option<Mount> {
    Mount::tmpfs(size).inspect_err(|error| skip(Requirement::Tmpfs, error)).ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs::{self, File};
    use std::os::unix::fs::FileExt;

    use super::*;

    /// The distinct states of the file `a` after a crash, as the first byte of each sector.
    fn outcomes(disk: &Disk) -> BTreeSet<Option<Vec<u8>>> {
        let read = |_| fs::read(disk.crash().folder().unwrap().path().join("a")).ok();
        (0..200).map(read).map(|it| Some(it?.into_iter().step_by(512).collect())).collect()
    }

    #[test]
    fn a_crash_keeps_what_was_synced_and_any_part_of_the_rest() {
        let Some(disk) = Disk::mount(1) else { return };
        let file = File::create(disk.path().join("a")).unwrap();
        file.write_all_at(&[1; 1024], 0).and_then(|()| file.sync_all()).unwrap();
        assert_eq!(outcomes(&disk), [None, Some(vec![1, 1])].into());
        File::open(disk.path()).unwrap().sync_all().unwrap();
        file.write_all_at(&[2; 1024], 0).unwrap();
        assert_eq!(
            outcomes(&disk),
            [[1, 1], [1, 2], [2, 1], [2, 2]].map(|it| Some(it.into())).into()
        );
    }

    #[test]
    fn a_failed_sync_loses_writes_for_good() {
        let Some(disk) = Disk::mount(1) else { return };
        let file = File::create(disk.path().join("a")).unwrap();
        file.write_all_at(&[1; 20_480], 0).unwrap();
        disk.fail_sync_after(0);
        assert!(file.sync_all().is_err() && disk.heal());
        file.sync_all().and_then(|()| File::open(disk.path())?.sync_all()).unwrap();
        assert_eq!(fs::read(disk.path().join("a")).unwrap(), [1; 20_480]);
        assert!(!outcomes(&disk).contains(&Some(vec![1; 40])));

        disk.fill_after(0);
        assert_eq!(
            file.write_all_at(b"more", 20_480).unwrap_err().kind(),
            io::ErrorKind::StorageFull
        );
    }
}
