//! The registers of AArch64, as Linux lays them out in a signal frame.

/// `x0` to `x30`, the stack pointer and the program counter.
pub type Registers = [usize; 33];

/// The index of the register with a system call's number.
pub const NUMBER: usize = 8;
/// The index of the link register, which holds the address that ends a call.
pub const LINK: usize = 30;
/// The index of the stack pointer.
pub const SP: usize = 31;
/// The index of the program counter.
pub const PC: usize = 32;
