//! All that memory files need of an operating system beyond POSIX.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "freebsd", path = "cheribsd.rs")]
mod system;

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;

pub use system::{DESCRIPTORS, create, discard, make_huge, prefer_huge, read_only};

fn memfd_create(name: &CStr, flags: u32) -> io::Result<File> {
    // SAFETY: `name` ends in NUL.
    match unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC | flags) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        fd => Ok(unsafe { File::from_raw_fd(fd) }),
    }
}
