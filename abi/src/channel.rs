//! The channel between the worker and an engine that holds many contexts (`mpk`, `cheri`): a
//! [`Header`], then one batch's request, then its replies, in the encoding of [`wire`](crate::wire).
//!
//! - **Request**: a count and that many context numbers to unload; whether any call has a setup; then
//!   calls.
//! - **Call**: context number, the image's address and length, the lengths of its setup, its inputs,
//!   its windows and its implicit inputs; the setup; for each input [`INLINE`] and a set, or
//!   [`PREVIOUS`] or [`PREVIOUS_ITEM`] and an output's index; each [window](crate::window::Window); and
//!   for a program its [implicit inputs](crate::program::Implicit).
//! - **Setup**: what the engine needs for a context number that is new, in a form that is up to the
//!   backend. All are taken in before any call runs.
//! - **Reply**: cause (0 for success), value, instruction, ticks of its clock, resident bytes, what
//!   was asked for, the lengths of standard error and of the outputs; then the outputs, then
//!   standard error. After a failure, the end of standard output stands in the place of the outputs.
//!
//! The engine runs a prefix of the calls: it stops after a failure, when it is recalled, when it
//! has taken much memory, before a [`PREVIOUS_ITEM`] that is not one item, and before a call that
//! reads outputs of which one is [shared](crate::Data::Shared).

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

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

/// The start of the channel.
#[derive(Debug)]
#[repr(C)]
pub struct Header {
    /// The worker's process id.
    pub parent: AtomicUsize,
    /// The length of the request.
    pub request_len: AtomicUsize,
    /// How many calls the engine has set out to start. It writes this and then reads `is_recalled`,
    /// and the worker does the reverse: an emulated processor has no atomic update that the host sees.
    pub claimed: AtomicU32,
    /// Set by the worker, after which no call starts.
    pub is_recalled: AtomicBool,
    /// How many of those it has finished unloading and resetting for. A deadline counts from then.
    pub entered: AtomicU32,
    /// How many of those have left their function. What remains is not part of their deadline.
    pub left: AtomicU32,
    /// The length of the replies that are complete.
    pub replies_len: AtomicUsize,
}

const _: () = assert!(size_of::<Header>() <= BODY && BODY < PAGE);
