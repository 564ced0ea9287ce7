//! The windows of the running call, as seen by the code that lays out its inputs and reads its outputs.

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::window::WINDOWS;

use crate::Context;

/// A [window](dandelion_abi::window) that is open.
#[derive(Clone, Copy, Debug, Default)]
pub struct View<'a> {
    /// The worker's number for its item, valid for this batch.
    pub number: usize,
    /// Where the function sees its first byte.
    pub address: usize,
    /// The same bytes, as this process sees them.
    pub bytes: &'a [u8],
}

impl<'a> View<'a> {
    /// The one of `views` that holds `len` bytes at `address`, and where in it they begin.
    #[inline]
    pub(crate) fn find(views: &[Self], address: usize, len: usize) -> Option<(Self, usize)> {
        views.iter().find_map(|view| {
            let start = address.checked_sub(view.address)?;
            (len <= view.bytes.len().checked_sub(start)?).then_some((*view, start))
        })
    }
}

impl Context {
    /// Turns the fault of a call that had windows into [`Cause::NeedsCopies`], if the call might have
    /// succeeded on copies of its inputs.
    pub fn classify_window_fault(&self, fault: Fault) -> Fault {
        let needs_copies = match fault.cause {
            Cause::Read | Cause::Write | Cause::ForgedOutput => WINDOWS.contains(&fault.value),
            // With a fixed address, a bare function's runtime copies what it forwards to its heap.
            Cause::HeapFull => {
                !self.layout().is_program() && self.layout().heap().end <= WINDOWS.start
            }
            _ => false,
        };
        if needs_copies { Cause::NeedsCopies.with(0) } else { fault }
    }
}
