//! Contexts: the bounded region of memory in which a call runs, reset before every call.
//!
//! The worker turns a [`Binary`] into an [`Image`] in a pool that all engines map. A [`Context`]
//! is one instance of an image. It tracks the memory that a function has touched, restores that
//! between calls, lays out inputs and checks outputs. How its bounds are enforced is up to the
//! engine; the code here is the same for all of them, and needs no operating system.
//!
//! Large items live outside any context, in the files of `dandelion-buffers`, which contexts see through windows.

#![cfg_attr(not(feature = "std"), no_std)]

#[expect(unsafe_code, reason = "a context is memory that a function also uses")]
mod context;
mod inputs;
mod outputs;
mod paging;
mod restore;
mod runs;
pub mod trap;
mod views;
mod working_set;

pub use context::{Context, Pager, Reuse, segments_of};
pub use outputs::Diagnostics;
pub use runs::Run;
pub use views::View;
pub use working_set::MAX_WORKING_SET;

#[cfg(feature = "std")]
mod host;
#[cfg(feature = "std")]
pub use host::*;
