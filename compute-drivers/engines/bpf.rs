//! Just enough classic BPF for a seccomp filter.

pub const ALLOW: u32 = 0x7FFF_0000;
/// Raises SIGSYS instead of making the call.
pub const TRAP: u32 = 0x0003_0000;

/// Offsets of the fields of `seccomp_data`.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
pub const ADDRESS_HIGH: u32 = 12;

pub const LOAD: u16 = 0x20;
pub const EQUALS: u16 = 0x15;
pub const RETURN: u16 = 0x06;

/// An operation, how many to skip if it holds and if not, and an operand.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction(pub u16, pub u8, pub u8, pub u32);

pub const fn load(field: u32) -> Instruction {
    Instruction(LOAD, 0, 0, field)
}

/// Skips `yes` instructions if the loaded field is `value`, and `no` otherwise.
pub const fn equals(value: usize, yes: u8, no: u8) -> Instruction {
    Instruction(EQUALS, yes, no, dandelion_abi::tables::low_half(value))
}

pub const fn ret(action: u32) -> Instruction {
    Instruction(RETURN, 0, 0, action)
}
