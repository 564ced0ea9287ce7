//! The `mmu` engine: a process that holds one context and nothing else.
//!
//! This program only sets that up. Before the function first runs, it unmaps itself but for the
//! stub, and from then on the worker does everything from outside, as `abi::mmu` describes.

#![no_std]
#![no_main]

extern crate freestanding;

#[cfg(target_arch = "aarch64")]
#[path = "../aarch64/linux.rs"]
#[allow(dead_code, reason = "each engine uses a part")]
mod abi;
#[path = "../linux/mod.rs"]
mod linux;
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod stub;

use core::ptr::{self, NonNull};

use dandelion_abi::engine::{ExitReason, POOL_FD, SHARED, SHARED_FD, SOCKET_FD};
use dandelion_abi::layout::ZEROS;
use dandelion_abi::mmu::{CONTROL, FIRST_ARCHIVE_FD, NOTIFIED_AT, SETUP, context_offset};
use dandelion_memory_domains::segments_of;

use linux::seccomp::{self, ADDRESS_HIGH, ALLOW, NOTIFY, TRAP, equals, load, ret};
use linux::sys::{self, CLOSE, SENDMSG};

const ADDRESS_LOW: u32 = 8;

unsafe extern "C" {
    /// A system call that the filter lets through, for as long as its instruction is mapped.
    fn setup_call(first: usize, second: usize, third: usize, number: usize) -> isize;
    static setup_called_at: u8;
}

extern "C" fn main() -> ! {
    // SAFETY: nothing has run yet.
    unsafe { sys::clear_address_space(CONTROL) };
    // SAFETY: the control area has just been mapped, and the worker filled it before starting us.
    let [worker, image, image_len, image_offset, archives, page_size, has_sme] =
        unsafe { ptr::with_exposed_provenance::<[usize; 7]>(SHARED + SETUP).read() };
    sys::detach(worker, c"dandelion-mmu");
    seccomp::check_host_filter();
    map_context(image, image_len, image_offset, archives);
    // SAFETY: this is the only call, and no signal has been raised.
    let ready = unsafe { stub::catch_signals(page_size, has_sme != 0) };

    let setup = (&raw const setup_called_at).addr();
    let rules = [
        load(ADDRESS_HIGH),
        equals(NOTIFIED_AT >> 32, 0, 8 + if cfg!(target_arch = "aarch64") { 4 } else { 0 }),
        load(ADDRESS_LOW),
        equals(NOTIFIED_AT, 0, 1),
        ret(NOTIFY),
        // The stub's `rt_sigreturn`, which changes nothing but the process's own registers and signal settings.
        #[cfg(target_arch = "aarch64")]
        equals(stub::sigreturn_at(), 0, 3),
        #[cfg(target_arch = "aarch64")]
        load(seccomp::NUMBER),
        #[cfg(target_arch = "aarch64")]
        equals(abi::RT_SIGRETURN, 0, 6),
        #[cfg(target_arch = "aarch64")]
        ret(ALLOW),
        equals(setup, 0, 4),
        load(seccomp::NUMBER),
        equals(SENDMSG, 1, 0),
        equals(CLOSE, 0, 1),
        ret(ALLOW),
        ret(TRAP),
    ];
    // SAFETY: `hand_over` makes only valid calls, and the descriptors are of no more use.
    let call = |number, first, second| unsafe { setup_call(first, second, 0, number) };
    let listener = seccomp::installed(seccomp::try_install(rules, seccomp::NEW_LISTENER));
    // The worker has the stub unmap this program, up to that address.
    seccomp::hand_over(listener, sys::end_of_engine(), call);
    // It keeps its context's file and its archives, for the system calls that the worker queues.
    if [POOL_FD, SOCKET_FD].into_iter().any(|fd| call(CLOSE, fd, 0) < 0) {
        // The filter turns this into a trap, which the worker does not mistake for the ready signal.
        sys::exit(ExitReason::Seccomp);
    }
    // SAFETY: all is set up, and nothing here is needed again.
    unsafe { stub::returned(ready) }
}

/// Zeros are shared with the worker, and not yet accessible. The rest comes from the image's file or an archive, as shared
/// mappings of read-only descriptors, which can never be made writable. The worker replaces a page when it opens it.
fn map_context(image: usize, image_len: usize, image_offset: usize, archives: usize) {
    for index in 0..archives {
        assert!(sys::receive_descriptor() == FIRST_ARCHIVE_FD + index);
    }
    // SAFETY: the worker holds the image. The address space is empty, apart from the image, the engine and the
    // control area, and a context never overlaps those. The layout is not used after the image is unmapped.
    unsafe {
        let layout = sys::map_image(image..image + image_len, (POOL_FD, image_offset));
        let start = layout.span().start;
        for segment in segments_of(NonNull::from(layout)) {
            let (descriptor, offset) = match segment.archive() {
                Some(index) => (FIRST_ARCHIVE_FD + index, segment.offset),
                None if segment.source == ZEROS => {
                    (SHARED_FD, context_offset(start) + segment.start - start)
                }
                None => (POOL_FD, image_offset + segment.offset),
            };
            sys::map(segment.range(), segment.closed_rights, sys::MAP_SHARED, descriptor, offset);
            if descriptor == POOL_FD && image_offset == 0 {
                sys::expect_random_access(segment.range());
            }
        }
        sys::require(sys::MUNMAP, [image, image_len], ExitReason::Map);
    }
}
