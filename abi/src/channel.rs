//! The shared-memory channel between the worker and an engine that holds many contexts (`mpk`, `cheri`). An engine may
//! have several processes on one channel. The worker wakes one at a time, with the calls that it has the contexts for.
//!
//! The worker sends calls in *batches*. The channel holds a [`Header`], the request of one batch, and then
//! its replies, in the encoding of [`wire`](crate::wire).
//!
//! - **Request**: a count and that many context numbers to unload; whether any call has setup data; then
//!   the calls.
//! - **Call**: the context number; the image's address and length; the lengths of its setup data, working set, inputs,
//!   windows and implicit inputs; then those five. Each input is [`INLINE`] and a set, or [`PREVIOUS`] or
//!   [`PREVIOUS_ITEM`] and an output's index. See also [`Window`](crate::window::Window) and
//!   [`Implicit`](crate::program::Implicit), which only a program has.
//!   A call that is resumed has [`RESUMED`] for its inputs, and then the lengths and the bytes of its continuation and its
//!   [`Resumption`](crate::wait::Resumption).
//! - **Setup data**: what the engine needs to load a new context, in a form that is up to the backend.
//!   The engine reads that of all calls before it runs any.
//! - **Working set**: the pages to open in a new context before its first call. If its length is [`RECORD`], it is
//!   empty, and the reply is to end with the pages that the call has opened. The reply's value is then their length.
//! - **Reply**: the fault's cause (0 for success), value and instruction; the clock ticks used; the resident
//!   bytes; the [`ASKED`](crate::program::ASKED) bits; the lengths of standard error and of the outputs; then
//!   the outputs and standard error. After a failure, the end of standard output replaces the outputs.
//!
//! The engine runs a prefix of the calls. It stops after a failure, when the worker recalls the batch, when
//! the batch has used [`MAX_BATCH_BYTES`] bytes, before a [`PREVIOUS_ITEM`] that is not exactly one item, and
//! before a call that reads the outputs of a call with a [shared](crate::Data::Shared) output.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::PAGE;
use crate::layout::MAX_MEMORY;

/// The size of the channel. Only the pages in use are resident.
pub const CHANNEL: usize = 4 * MAX_MEMORY;

/// Where the request begins.
pub const BODY: usize = 256;

/// The worker adds no call to a request longer than this. The engine starts no call once the replies and
/// the growth of its contexts add up to more.
pub const MAX_BATCH_BYTES: usize = 8 << 20;

/// Context numbers are below this.
pub const MAX_CONTEXTS: usize = 8192;

/// The input's items follow.
pub const INLINE: usize = 0;
/// The input is an output of the previous call.
pub const PREVIOUS: usize = 1;
/// The same, and it must be exactly one item.
pub const PREVIOUS_ITEM: usize = 2;
/// The call has no inputs, and goes on from a continuation.
pub const RESUMED: usize = 3;

/// In place of the length of a working set, asks for one.
pub const RECORD: usize = usize::MAX;

/// The number of words before a reply's outputs.
pub const REPLY_WORDS: usize = 8;

/// The start of the channel.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    /// The worker's process id.
    pub parent: AtomicUsize,
    /// The length of the request.
    pub request_len: AtomicUsize,
    /// How many calls the engine has claimed. It writes this and then reads `is_recalled`, and the worker
    /// does the reverse, as in Dekker's algorithm. An emulated processor has no read-modify-write that is
    /// atomic for the host.
    pub claimed: AtomicU32,
    /// Set by the worker to take the rest of the batch back. No call starts after that.
    pub is_recalled: AtomicBool,
    /// How many claimed calls have their context ready. A call's timeout counts from that moment.
    pub entered: AtomicU32,
    /// How many of those have returned from their function. Their timeout no longer applies.
    pub left: AtomicU32,
    /// The length of the replies that are complete.
    pub replies_len: AtomicUsize,
}

const _: () = assert!(size_of::<Header>() <= BODY && BODY < PAGE);
