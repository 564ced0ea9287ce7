//! Just enough classic BPF to write a seccomp filter.

use dandelion_abi::x86::Refusal;

use super::sys;

pub const ALLOW: u32 = 0x7FFF_0000;
/// Raises SIGSYS instead of making the call.
pub const TRAP: u32 = 0x0003_0000;

/// Offsets of the fields of `seccomp_data`.
pub const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;

const SECCOMP: usize = 317;
const SECCOMP_SET_MODE_FILTER: usize = 1;
const PR_SET_NO_NEW_PRIVS: usize = 38;
const AUDIT_ARCH_X86_64: u32 = 0xC000_003E;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction(u16, u8, u8, u32);

pub const fn load(field: u32) -> Instruction {
    Instruction(0x20, 0, 0, field)
}

/// Skips `yes` instructions if the loaded field is `value`, and `no` otherwise.
pub const fn equals(value: usize, yes: u8, no: u8) -> Instruction {
    Instruction(0x15, yes, no, dandelion_abi::tables::low_half(value))
}

pub const fn give(action: u32) -> Instruction {
    Instruction(0x06, 0, 0, action)
}

/// Installs `rules` for native calls, after a trap for all others, with the first of `flags` that the
/// kernel takes. Gives what `seccomp` does.
pub fn install<const N: usize>(rules: [Instruction; N], flags: &[usize]) -> usize {
    #[repr(C)]
    struct Filter<const N: usize>([Instruction; 3], [Instruction; N]);
    let filter =
        Filter([load(ARCHITECTURE), equals(AUDIT_ARCH_X86_64 as usize, 1, 0), give(TRAP)], rules);
    let program = [3 + N, (&raw const filter).expose_provenance()];
    // SAFETY: `program` is a `sock_fprog`, and a filter can only make later calls fail.
    unsafe {
        sys::require(sys::PRCTL, [PR_SET_NO_NEW_PRIVS, 1], Refusal::Seccomp);
        let program = program.as_ptr().expose_provenance();
        let mut results = flags
            .iter()
            .map(|&flags| sys::syscall(SECCOMP, [SECCOMP_SET_MODE_FILTER, flags, program]));
        results
            .find_map(|result| result.try_into().ok())
            .unwrap_or_else(|| sys::exit(Refusal::Seccomp))
    }
}
