//! Binary rewriting of a program's code as it is loaded: by the worker for a static program, and by the library
//! OS for the C library of a dynamically linked one.
//!
//! Isolation does not depend on it: the result is isolated like any other code, and a system call that is
//! not rewritten traps to the same place.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod aarch64;
pub mod go;
pub mod x86;

use alloc::vec::Vec;

/// Up to eight bytes to put at an address.
pub type Patch = (usize, Vec<u8>);

/// Executable bytes, and their address.
pub type Code<'a> = (usize, &'a [u8]);

/// Far more than any C library has.
const MAX_SITES: usize = 2048;

/// The changes to one binary. Each system call that becomes a jump is saved a signal.
pub trait Rewrite {
    /// The length of the code that [`Self::build`] gives.
    fn trampolines_len(&self) -> usize;

    /// The trampolines, to be placed at `start`, and all patches. `system_call` is the library OS's entry point.
    fn build(&self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>);
}
