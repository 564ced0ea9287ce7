//! Large items: windows on the worker's files for inputs, and new files of the worker's for outputs.
//!
//! No descriptor of either stays open while a function runs.

use core::ptr;

use dandelion_abi::PAGE;
use dandelion_abi::engine::ExitReason;
use dandelion_abi::layout::READ;
use dandelion_abi::tables::low_half;
use dandelion_abi::window::{WINDOWS, Window};
use dandelion_abi::x86::{CREATE_OUTPUT, OPEN_INPUT};

use crate::gates::{Key, PKEY_MPROTECT};
use crate::linux::sys;
use crate::worker;

pub const PREAD: usize = 17;
pub const PWRITE: usize = 18;

/// Lets the holder of `key` read the window, until [`close_windows`].
#[inline(never)]
pub fn open_window(window: Window, key: Key) -> *const [u8] {
    let pages = window.pages(PAGE);
    assert!(WINDOWS.start <= pages.start && pages.end <= WINDOWS.end);
    let descriptor =
        worker::ask(OPEN_INPUT, window.number).unwrap_or_else(|| sys::exit(ExitReason::Map));
    // SAFETY: these change nothing but the window's pages, and the worker gives each window of a call its own.
    unsafe {
        for [number, arguments @ ..] in window.syscalls(descriptor, PAGE) {
            sys::require(number, arguments, ExitReason::Map);
        }
        sys::require(
            PKEY_MPROTECT,
            [pages.start, pages.len(), READ, key.number()],
            ExitReason::Map,
        );
        sys::close(descriptor);
    }
    ptr::slice_from_raw_parts(ptr::with_exposed_provenance(window.address), window.len)
}

pub fn close_windows() {
    // SAFETY: only windows lie there, and only raw pointers to them have been given out.
    unsafe { sys::require(sys::MUNMAP, [WINDOWS.start, WINDOWS.len()], ExitReason::Map) };
}

/// Writes `bytes` to a new file of the worker's, and returns its number. If there is no room for that,
/// they go through the channel, and the worker finds out why.
#[inline(never)]
pub fn share(bytes: &[u8]) -> Option<usize> {
    let answer = worker::ask(CREATE_OUTPUT, bytes.len())?;
    let (descriptor, mut done) = (low_half(answer) as usize, 0);
    while let Some(rest @ [_, ..]) = bytes.get(done..) {
        let arguments = [descriptor, rest.as_ptr().expose_provenance(), rest.len(), done];
        // SAFETY: it reads only `rest`.
        match unsafe { sys::syscall(PWRITE, arguments) } {
            written @ 1.. => done += written.cast_unsigned(),
            _ => break,
        }
    }
    sys::close(descriptor);
    (done == bytes.len()).then_some(answer >> 32)
}
