//! What the `mpk` and `mmu` engines need in place of a C library.

#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;
pub mod seccomp;
mod start;
pub mod sys;
