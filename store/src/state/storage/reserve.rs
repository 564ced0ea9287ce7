//! Reserved disk space. Even a deletion needs some space first, so a ballast file holds some back.
//! It is released if another program fills the disk completely.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

/// New data is refused when less than this is free. The state's own reserve counts as free.
pub const MIN_FREE: usize = 64 << 20;

/// The reserve is as large as the state, within these bounds.
const SMALLEST: usize = 512 << 10;
const LARGEST: usize = MIN_FREE / 2;

const FILE: &str = "reserve";

pub struct Reserve {
    path: PathBuf,
    pub size: usize,
    /// The size that was last attempted. Some file systems do not support `fallocate`.
    tried: usize,
}

impl Reserve {
    pub fn new(folder: &Path) -> Self {
        let path = folder.join(FILE);
        let size = fs::metadata(&path).map_or(0, |it| it.len().try_into().unwrap_or(0));
        Self { path, size, tried: size }
    }

    /// Resizes the reserve for a state of `size` bytes. It shrinks only when it is far too large.
    pub fn fit(&mut self, size: usize) {
        let wanted = size.clamp(SMALLEST, LARGEST).next_power_of_two();
        if (wanted..=4 * wanted).contains(&self.tried) {
            return;
        }
        self.tried = wanted;
        let Ok(file) = File::options().write(true).create(true).truncate(false).open(&self.path)
        else {
            return;
        };
        if fallocate(&file, FallocateFlags::empty(), 0, wanted as u64).is_ok() {
            self.size = wanted;
        }
        let _ = file.set_len(self.size as u64);
    }

    pub fn release(&mut self) {
        let _ = fs::remove_file(&self.path);
        (self.size, self.tried) = (0, 0);
    }
}

pub fn is_reserve(name: &str) -> bool {
    name == FILE
}

/// The free bytes of the disk that `folder` is on, or a huge number if the file system reports no
/// size.
pub fn free_space(folder: &Path) -> usize {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0);
    let free = disk.and_then(|disk| disk.f_bavail.saturating_mul(disk.f_frsize).try_into().ok());
    free.unwrap_or(usize::MAX).min(usize::MAX / 2)
}
