//! Tests of the file system through its public interface.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod files;
mod layers;
mod linux;
mod sets;
mod streams;
mod support;
