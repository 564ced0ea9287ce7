//! The channel between the worker and an `mpk` engine: a [`Header`], then one trip's request, then
//! its replies, in the encoding of [`wire`](crate::wire).
//!
//! - **Request**: a count and that many context numbers to unload; the number of archives that wait
//!   on the socket, each sent with its place among those of all context numbers; then calls.
//! - **Call**: context number, the image's address and length, the length of its inputs; then for
//!   each input [`INLINE`] and a set, or [`PREVIOUS`] or [`PREVIOUS_ITEM`] and an output's index.
//! - **Reply**: cause (0 for success), value, instruction, time-stamp ticks, resident bytes, what
//!   was asked for, the lengths of standard error and of the outputs; then the outputs, then
//!   standard error.
//!
//! The engine runs a prefix of the calls: it stops after a failure, when it is recalled, when it
//! has taken much memory, and before a [`PREVIOUS_ITEM`] that is not one item.

use core::sync::atomic::{AtomicU32, AtomicUsize};

use crate::PAGE;
use crate::layout::MAX_MEMORY;

/// The size of the channel. Only the pages in use are resident.
pub const CHANNEL: usize = 4 * MAX_MEMORY;

/// Where the request begins.
pub const BODY: usize = 256;

/// No call is added to a request longer than this, or started once the replies and the growth of
/// contexts come to more.
pub const LONG: usize = 8 << 20;

/// Context numbers are below this.
pub const MAX_CONTEXTS: usize = 8192;

/// The input's items follow.
pub const INLINE: usize = 0;
/// The input is an output of the call before.
pub const PREVIOUS: usize = 1;
/// The same, and it must be exactly one item.
pub const PREVIOUS_ITEM: usize = 2;

/// The words before a reply's outputs.
pub const REPLY_WORDS: usize = 8;

/// Set in [`Header::claimed`] by the worker, after which no call starts.
pub const RECALLED: u32 = 1 << 31;

/// The signal with which the worker stops the running call.
pub const INTERRUPT: i32 = 14;

/// The system call in which the engine waits for a trip. It raises a seccomp notification.
pub const IDLE: usize = 0x0DA2;

/// The start of the channel.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    /// The worker's process id.
    pub parent: AtomicUsize,
    /// The length of the request.
    pub request_len: AtomicUsize,

    /// How many calls the engine has started, and [`RECALLED`].
    pub claimed: AtomicU32,
    /// How many of those it has finished unloading and resetting for. A deadline counts from then.
    pub entered: AtomicU32,
    /// The length of the replies that are complete.
    pub replies_len: AtomicUsize,
}

const _: () = assert!(size_of::<Header>() <= BODY && BODY < PAGE);
