//! Binary rewriting of a program's code as it is loaded.
//!
//! Isolation does not depend on it: the result is isolated like any other code, and a system call that is
//! not rewritten traps to the same place.

mod aarch64;
mod x86;

use super::Machine;
use super::elf::Elf;

/// Bytes to put at an address.
pub(super) type Patch = (usize, Vec<u8>);

/// Executable bytes, and their address.
type Code<'a> = (usize, &'a [u8]);

/// Far more than any C library has.
const MAX_SITES: usize = 2048;

/// The system calls that can become jumps to the library OS, which saves each of them a signal.
pub(super) struct Rewrite {
    syscall_sites: SyscallSites,
    repairs: Vec<Patch>,
}

enum SyscallSites {
    X86(x86::SyscallSites),
    Aarch64(aarch64::SyscallSites),
}

impl Rewrite {
    pub fn plan(elf: &Elf<'_>) -> Self {
        let (syscall_sites, repairs) = match elf.machine {
            Machine::X86_64 | Machine::Wasm => {
                let code = elf.code_segments();
                let mut repairs: Vec<_> =
                    code.iter().copied().filter_map(x86::keep_errno_in_brk).collect();
                repairs.extend(code.iter().copied().flat_map(x86::disarm_trampolines));
                repairs.extend(code.iter().copied().flat_map(x86::hide_rdrand));
                (SyscallSites::X86(x86::SyscallSites::find(&code)), repairs)
            }
            Machine::Aarch64 => {
                let code = elf.code_sections();
                let repairs = code.iter().copied().filter_map(aarch64::keep_errno_in_brk).collect();
                (SyscallSites::Aarch64(aarch64::SyscallSites::find(&code)), repairs)
            }
        };
        Self { syscall_sites, repairs }
    }

    /// The length of the code that [`Self::build`] gives.
    pub fn len(&self) -> usize {
        match &self.syscall_sites {
            SyscallSites::X86(syscall_sites) => syscall_sites.len(),
            SyscallSites::Aarch64(syscall_sites) => syscall_sites.len(),
        }
    }

    /// The trampolines, to be placed at `start`, and all patches.
    pub fn build(self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>) {
        let (trampolines, mut patches) = match self.syscall_sites {
            SyscallSites::X86(syscall_sites) => syscall_sites.build(start, system_call),
            SyscallSites::Aarch64(syscall_sites) => syscall_sites.build(start, system_call),
        };
        patches.extend(self.repairs);
        (trampolines, patches)
    }
}
