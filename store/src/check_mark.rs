//! Marks a file whose hash has been checked, so that a worker that restarts need not hash it again.
//!
//! The mark is an extended attribute. It holds until the file is written or the machine reboots, since a loss
//! of power can tear a file and leave its metadata whole. Without such attributes, nothing is ever marked.

use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use blake3::Hash;

/// The mark that one state of a file would have.
#[derive(PartialEq, Eq)]
pub(crate) struct CheckMark(Hash);

impl CheckMark {
    /// For a file that is stored under `name`. `metadata` must be from before it is hashed.
    pub fn new(name: &Hash, metadata: &Metadata) -> Self {
        static BOOT: LazyLock<String> = LazyLock::new(|| {
            let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
            id.unwrap_or_else(|_| format!("{:?}", std::time::SystemTime::now()))
        });
        let state = (metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        Self(blake3::hash(format!("{}{name}{state:?}", *BOOT).as_bytes()))
    }

    pub fn is_on(&self, file: &File) -> bool {
        attribute::get(file) == Some(*self.0.as_bytes())
    }

    pub fn put_on(&self, file: &File) {
        attribute::set(file, self.0.as_bytes());
    }

    pub fn take_off(file: &File) {
        attribute::set(file, &[]);
    }
}

#[cfg(target_os = "linux")]
mod attribute {
    use std::fs::File;

    use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

    const NAME: &str = "user.dandelion.checked";

    pub fn get(file: &File) -> Option<[u8; 32]> {
        let mut value = [0; 32];
        (fgetxattr(file, NAME, &mut value) == Ok(value.len())).then_some(value)
    }

    pub fn set(file: &File, value: &[u8]) {
        let _ = fsetxattr(file, NAME, value, XattrFlags::empty());
    }
}

#[cfg(not(target_os = "linux"))]
mod attribute {
    use std::fs::File;

    pub fn get(_: &File) -> Option<[u8; 32]> {
        None
    }

    pub fn set(_: &File, _: &[u8]) {}
}
