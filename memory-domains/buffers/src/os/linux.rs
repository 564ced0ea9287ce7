//! Memory files on Linux.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use dandelion_abi::HUGE;
use libc::off_t;

use super::memfd_create;

/// The folder in which a process finds its open files.
pub const DESCRIPTORS: &str = "/proc/self/fd";

pub fn create(name: &CStr) -> io::Result<File> {
    // Since Linux 6.3 a memfd that holds code needs `MFD_EXEC`, and older kernels reject that flag.
    memfd_create(name, libc::MFD_EXEC).or_else(|_| memfd_create(name, 0))
}

pub fn read_only(file: &File) -> io::Result<File> {
    File::open(format!("{DESCRIPTORS}/{}", file.as_raw_fd()))
}

pub fn discard(file: &File, start: off_t, len: off_t) {
    let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
    // SAFETY: takes no pointer.
    unsafe { libc::fallocate(file.as_raw_fd(), mode, start, len) };
}

/// # Safety
///
/// The caller must own the huge page's worth of addresses at `page`.
pub unsafe fn make_huge(page: *mut u8) -> bool {
    const MADV_COLLAPSE: i32 = 25;
    // SAFETY: the caller's contract, and neither call changes a byte. One page is populated first,
    // because `MADV_COLLAPSE` skips a range that has none.
    unsafe {
        libc::madvise(page.cast(), 1, libc::MADV_POPULATE_WRITE) == 0
            && libc::madvise(page.cast(), HUGE, MADV_COLLAPSE) == 0
    }
}

pub fn prefer_huge(start: *mut u8, len: usize) {
    // SAFETY: only a hint.
    unsafe { libc::madvise(start.cast(), len, libc::MADV_HUGEPAGE) };
}
