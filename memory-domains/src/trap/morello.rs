//! The exceptions of a function in a Morello compartment.

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::morello::{DIRECT_ENTRY, NUMBER_SHIFT};
use dandelion_abi::tables::low_half;

use super::{Verdict, access_fault};
use crate::{Context, Grant};

const SYS_EXIT: usize = 93;
const SYS_EXIT_GROUP: usize = 94;
const SVC_LEN: usize = 4;

/// The register with a system call's number.
const NUMBER: usize = 8;
const SP: usize = 31;
const PC: usize = 32;

/// `x0` to `x30`, the stack pointer and the program counter, as in a signal frame. The last is the
/// engine's address of the instruction, not the function's.
pub type Registers = [usize; 33];

/// What has stopped a function, independent of the operating system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    /// An `svc`, which the kernel has not served.
    SystemCall {
        /// Whether the registers are as the function left them, and changes to them count.
        is_resumable: bool,
    },
    /// A page has refused a [read](Cause::Read) or a [write](Cause::Write) at the engine's address.
    Page(Cause, usize),
    /// A capability has refused an access at the engine's address, for this cause.
    Capability(Cause, usize),
    /// Any other signal, by its number on Linux.
    Signal(usize),
}

impl Exception {
    /// Serves the exception if it is a normal part of running a function, and otherwise returns the fault.
    pub fn handle(
        self,
        registers: &mut Registers,
        context: &mut Context,
        grant: &mut impl Grant,
    ) -> Verdict {
        let base = context.layout().compartment.base;
        let instruction = registers[PC].wrapping_sub(base);
        let at =
            |cause, address: usize| Fault { cause, value: address.wrapping_sub(base), instruction };
        match self {
            Self::SystemCall { is_resumable } => {
                let libos =
                    Some(context.layout().system_call).filter(|&libos| libos != 0 && is_resumable);
                system_call(registers, base, libos)
            }
            Self::Page(_, address) if address == registers[PC] => {
                Verdict::Fail(at(Cause::Jump, address))
            }
            Self::Page(_, address) if context.touch(address.wrapping_sub(base), grant) => {
                Verdict::Resume
            }
            Self::Capability(cause, address) if address == registers[PC] => {
                Verdict::Fail(at(cause, address))
            }
            Self::Page(cause, address) | Self::Capability(cause, address) => {
                access_fault(context, at(cause, address), registers[SP], grant)
            }
            Self::Signal(value) => {
                Verdict::Fail(Fault { cause: Cause::Signal, value, instruction })
            }
        }
    }
}

/// A program's system calls go to its `libos`, which traps again to return, since no register is free to
/// hold the return address. A bare function may only exit. The program counter stays under the function's own
/// code capability, so a forged address gains nothing.
fn system_call(registers: &mut Registers, base: usize, libos: Option<usize>) -> Verdict {
    const ADDRESS: usize = (1 << NUMBER_SHIFT) - 1;
    let (next, number) = (registers[PC].wrapping_sub(base), low_half(registers[NUMBER]) as usize);
    (registers[PC], registers[NUMBER]) = match libos {
        Some(libos) if next == libos + DIRECT_ENTRY => {
            (base + (registers[NUMBER] & ADDRESS), registers[NUMBER] >> NUMBER_SHIFT)
        }
        Some(libos) => {
            (base + libos, next | number.min(usize::MAX >> NUMBER_SHIFT) << NUMBER_SHIFT)
        }
        None if matches!(number, SYS_EXIT | SYS_EXIT_GROUP) => return Verdict::Exit,
        None => {
            let instruction = next.wrapping_sub(SVC_LEN);
            return Verdict::Fail(Fault { cause: Cause::SystemCall, value: number, instruction });
        }
    };
    Verdict::Resume
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trapped_system_call_goes_to_the_libos_and_comes_back() {
        let (base, libos) = (0x2000_0000_0000, 0x50_0000);
        let mut registers: Registers = core::array::from_fn(|index| 1000 + index);
        registers[PC] = base + 0x40_1234;
        let before = registers;
        assert_eq!(system_call(&mut registers, base, Some(libos)), Verdict::Resume);
        assert_eq!((registers[PC], registers[NUMBER] >> NUMBER_SHIFT), (base + libos, 1008));
        registers[PC] += DIRECT_ENTRY;
        assert_eq!(system_call(&mut registers, base, Some(libos)), Verdict::Resume);
        assert_eq!(registers, before);
    }
}
