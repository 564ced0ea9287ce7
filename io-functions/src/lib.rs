//! The trusted functions through which a composition reaches the outside world.

#![forbid(unsafe_code)]

mod function;

pub use function::{IoCall, IoError, IoFunction, IoFuture};
