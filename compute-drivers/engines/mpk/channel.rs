//! The engine's end of the channel.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::{ptr, slice};

use dandelion_abi::x86::SHARED;
use dandelion_abi::x86::mpk::{BODY, CHANNEL, Header, RECALLED};

use crate::common::sys;

pub const FUTEX: usize = 202;
pub const SCHED_YIELD: usize = 24;
const FUTEX_WAIT: usize = 0;
const FUTEX_WAKE: usize = 1;

pub struct Channel {
    header: &'static Header,
    /// The number of the last trip served.
    trip: u32,
}

/// A request, and room for its replies.
pub struct Trip<'a> {
    pub request: &'a [u8],
    header: &'a Header,
    free: &'a mut [u8],
    replied: usize,
}

impl Channel {
    /// # Safety
    ///
    /// The channel must be mapped at [`SHARED`], and this must be its only user.
    pub unsafe fn new() -> Self {
        // SAFETY: the caller's contract; a header is all atomics, so the worker may share it.
        Self { header: unsafe { &*ptr::with_exposed_provenance(SHARED) }, trip: 0 }
    }

    pub fn worker(&self) -> usize {
        self.header.parent.load(Relaxed)
    }

    /// Waits for a trip, passes it to `run`, and tells the worker when that returns.
    #[inline]
    pub fn serve(&mut self, run: impl FnOnce(Trip<'_>)) {
        let Header { begun, ended, .. } = self.header;
        let mut linger = self.header.linger.load(Relaxed);
        while begun.trip.load(Acquire) == self.trip {
            if linger > 0 {
                linger -= 1;
                // Rather than a plain spin, in case the worker or its client needs this core.
                // SAFETY: takes no arguments.
                unsafe { sys::syscall(SCHED_YIELD, []) };
            } else {
                begun.asleep.store(1, SeqCst);
                // SAFETY: the futex is an atomic in the header. The kernel compares it again.
                unsafe {
                    sys::syscall(
                        FUTEX,
                        [begun.trip.as_ptr().expose_provenance(), FUTEX_WAIT, self.trip as usize],
                    )
                };
                begun.asleep.store(0, Relaxed);
            }
        }
        self.trip = begun.trip.load(Acquire);

        // SAFETY: from ringing `begun` until it hears `ended`, the worker writes none of the body,
        // and reads only replies that have been published.
        let body = unsafe {
            slice::from_raw_parts_mut(
                ptr::with_exposed_provenance_mut(SHARED + BODY),
                CHANNEL - BODY,
            )
        };
        let (request, free) = body.split_at_mut(self.header.request_len.load(Relaxed));
        run(Trip { request, header: self.header, free, replied: 0 });

        ended.trip.store(self.trip, SeqCst);
        if ended.asleep.load(SeqCst) != 0 {
            // SAFETY: the futex is an atomic in the header.
            unsafe {
                sys::syscall(FUTEX, [ended.trip.as_ptr().expose_provenance(), FUTEX_WAKE, 1])
            };
        }
    }
}

impl<'a> Trip<'a> {
    /// Takes the next call, unless the worker has recalled it.
    #[inline]
    pub fn claim(&self) -> bool {
        self.header.claimed.fetch_add(1, Relaxed) & RECALLED == 0
    }

    /// Tells the worker that the claimed call's own time begins.
    #[inline]
    pub fn enter(&self) {
        self.header.entered.store(self.header.entered.load(Relaxed) + 1, Relaxed);
    }

    /// The length of the replies so far.
    #[inline]
    pub fn replied(&self) -> usize {
        self.replied
    }

    /// Where the next reply goes.
    #[inline]
    pub fn free(&mut self) -> &mut [u8] {
        self.free
    }

    /// Hands the worker the next reply, of `len` bytes.
    #[inline]
    pub fn publish(&mut self, len: usize) -> &'a [u8] {
        let (reply, free) = core::mem::take(&mut self.free).split_at_mut(len);
        self.free = free;
        self.replied += len;
        self.header.replies_len.store(self.replied, Release);
        reply
    }
}
