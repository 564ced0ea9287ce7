//! CheriBSD, from FreeBSD 14 on. This is compiled, but has never been run.

use std::ffi::CStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use libc::off_t;

use super::memfd_create;

/// The folder in which a process finds its open files, if `fdescfs` is mounted there.
pub const DESCRIPTORS: &str = "/dev/fd";

pub fn create(name: &CStr) -> io::Result<File> {
    memfd_create(name, 0)
}

/// A memory file cannot be opened again, but each of its descriptors has rights of its own.
pub fn read_only(file: &File) -> io::Result<File> {
    let (copy, mut rights) = (file.try_clone()?, MaybeUninit::uninit());
    let kept = libc::CAP_MMAP_R | libc::CAP_FSTAT;
    // SAFETY: the first call fills `rights` from a list that ends in 0, and returns its address.
    let status = unsafe {
        let rights =
            libc::__cap_rights_init(libc::CAP_RIGHTS_VERSION, rights.as_mut_ptr(), kept, 0u64);
        libc::cap_rights_limit(copy.as_raw_fd(), rights)
    };
    if status == 0 { Ok(copy) } else { Err(io::Error::last_os_error()) }
}

pub fn discard(file: &File, start: off_t, len: off_t) {
    let range = libc::spacectl_range { r_offset: start, r_len: len };
    // SAFETY: `range` outlives the call, and the last argument may be null.
    unsafe {
        libc::fspacectl(file.as_raw_fd(), libc::SPACECTL_DEALLOC, &range, 0, ptr::null_mut())
    };
}

/// The kernel makes huge pages by itself, and cannot be asked to.
///
/// # Safety
///
/// Nothing is required here.
pub unsafe fn make_huge(_: *mut u8) -> bool {
    false
}

pub fn prefer_huge(_: *mut u8, _: usize) {}
