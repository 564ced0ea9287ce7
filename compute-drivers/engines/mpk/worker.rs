//! Requests to the worker, each a seccomp notification.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dandelion_abi::x86::NOTIFIED;

use crate::x86::sys;

/// Waits for the worker's answer to a request in [`NOTIFIED`]. Gives `None` if it refuses, or has gone.
#[inline]
pub fn ask(request: usize, argument: usize) -> Option<usize> {
    static SEQUENCE: AtomicUsize = AtomicUsize::new(0);
    assert!(NOTIFIED.contains(&request));
    let sequence = SEQUENCE.load(Relaxed) + 1;
    SEQUENCE.store(sequence, Relaxed);
    // SAFETY: it takes no pointer, and the kernel only passes it on.
    unsafe { sys::syscall(request, [argument, sequence]) }.try_into().ok()
}
