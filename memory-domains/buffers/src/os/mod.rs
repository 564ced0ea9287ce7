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

/// Has the allocator give large blocks back to the system when they are freed. It affects the whole process.
///
/// By default glibc raises its thresholds to the largest block that it has seen. After a few snapshots, each thread
/// would then keep up to 64 MiB that nothing uses.
pub fn limit_free_heap() {
    #[cfg(target_env = "gnu")]
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, 2 << 20), (libc::M_TRIM_THRESHOLD, 2 << 20)]
    {
        // SAFETY: it only sets a parameter, under the allocator's lock.
        unsafe { libc::mallopt(parameter, bytes) };
    }
}
