//! Changes to a program's code as it is loaded.
//!
//! Nothing is trusted to them: the result is isolated like any other code, and a system call that is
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
    shortcuts: Shortcuts,
    repairs: Vec<Patch>,
}

enum Shortcuts {
    X86(x86::Shortcuts),
    Aarch64(aarch64::Shortcuts),
}

impl Rewrite {
    pub fn plan(elf: &Elf<'_>) -> Self {
        let (shortcuts, repairs) = match elf.machine {
            Machine::X86_64 | Machine::Wasm => {
                let code = elf.code_segments();
                let mut repairs: Vec<_> =
                    code.iter().copied().filter_map(x86::quieten_brk).collect();
                repairs.extend(code.iter().copied().flat_map(x86::disarm_trampolines));
                repairs.extend(code.iter().copied().flat_map(x86::hide_rdrand));
                (Shortcuts::X86(x86::Shortcuts::find(&code)), repairs)
            }
            Machine::Aarch64 => {
                let code = elf.code_sections();
                let repairs = code.iter().copied().filter_map(aarch64::quieten_brk).collect();
                (Shortcuts::Aarch64(aarch64::Shortcuts::find(&code)), repairs)
            }
        };
        Self { shortcuts, repairs }
    }

    /// The length of the code that [`Self::build`] gives.
    pub fn len(&self) -> usize {
        match &self.shortcuts {
            Shortcuts::X86(shortcuts) => shortcuts.len(),
            Shortcuts::Aarch64(shortcuts) => shortcuts.len(),
        }
    }

    /// The detours, to be placed at `start`, and all patches.
    pub fn build(self, start: usize, system_call: usize) -> (Vec<u8>, Vec<Patch>) {
        let (detours, mut patches) = match self.shortcuts {
            Shortcuts::X86(shortcuts) => shortcuts.build(start, system_call),
            Shortcuts::Aarch64(shortcuts) => shortcuts.build(start, system_call),
        };
        patches.extend(self.repairs);
        (detours, patches)
    }
}
