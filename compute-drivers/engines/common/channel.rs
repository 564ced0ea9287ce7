//! The engine's end of the channel.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::{ptr, slice};

use dandelion_abi::channel::{BODY, CHANNEL, Header};
use dandelion_abi::engine::SHARED;

pub struct Channel {
    header: &'static Header,
}

/// A request, and room for its replies.
pub struct Batch<'a> {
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
        Self { header: unsafe { &*ptr::with_exposed_provenance(SHARED) } }
    }

    pub fn worker(&self) -> usize {
        self.header.parent.load(Relaxed)
    }

    /// The batch that the worker has handed over.
    ///
    /// # Safety
    ///
    /// It must have done so, and must not be told that the batch has ended before this is dropped.
    #[inline]
    pub unsafe fn batch(&mut self) -> Batch<'_> {
        // SAFETY: during a batch the worker writes none of the body, and reads only
        // replies that have been published.
        let body = unsafe {
            slice::from_raw_parts_mut(
                ptr::with_exposed_provenance_mut(SHARED + BODY),
                CHANNEL - BODY,
            )
        };
        let (request, free) = body.split_at_mut(self.header.request_len.load(Relaxed));
        Batch { request, header: self.header, free, replied: 0 }
    }
}

impl<'a> Batch<'a> {
    /// Claims the next call. Returns `false` if the worker has recalled the batch.
    #[inline]
    pub fn claim(&self) -> bool {
        self.header.claimed.store(self.header.claimed.load(Relaxed) + 1, SeqCst);
        // The processor needs no fence here, but its emulator does.
        #[cfg(target_arch = "aarch64")]
        core::sync::atomic::fence(SeqCst);
        !self.header.is_recalled.load(SeqCst)
    }

    /// Tells the worker that the claimed call's timeout starts now.
    #[inline]
    pub fn enter(&self) {
        self.header.entered.store(self.header.entered.load(Relaxed) + 1, Relaxed);
    }

    /// Tells the worker that the function has returned, so that its timeout no longer applies.
    #[inline]
    pub fn leave(&self) {
        self.header.left.store(self.header.entered.load(Relaxed), Relaxed);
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
