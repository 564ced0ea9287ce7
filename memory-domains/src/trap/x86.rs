//! The signals of an x86-64 function.

use dandelion_abi::engine::{ENGINE, INTERRUPT, SHARED};
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::tables::low_half;
use dandelion_abi::x86::{FRAME_REGISTERS, Registers};
use dandelion_abi::{WORD, read_words, write_words};

use super::{Verdict, access_fault};
use crate::{Context, Grant};

const SIGSEGV: usize = 11;
const SIGSYS: usize = 31;
/// The page is mapped, but not for this access.
const SEGV_ACCERR: u32 = 2;
/// The page has another key. A chunk that has never been opened has the engine's.
const SEGV_PKUERR: u32 = 4;
const PAGE_FAULT: usize = 14;
const ERROR_WRITE: usize = 1 << 1;
const ERROR_FETCH: usize = 1 << 4;
const CODE_SEGMENT_64: usize = 0x33;
const AUDIT_ARCH_X86_64: usize = 0xC000_003E;
const SYS_EXIT: usize = 60;
const SYS_ARCH_PRCTL: usize = 158;
const SYS_EXIT_GROUP: usize = 231;
const ARCH_SET_FS: usize = 0x1002;
const SYSCALL_LEN: usize = 2;

/// A function, stopped by a signal.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    /// The state to resume with.
    pub registers: Registers,
    /// The address of its vector state, in the format of `xsave`.
    pub vector_state: usize,
    signal: usize,
    code: u32,
    address: usize,
    /// For `SIGSYS`: the system call's number in the low half, its architecture in the high half.
    system_call: usize,
    is_64_bit: bool,
    exception: usize,
    error: usize,
}

impl Trap {
    /// Reads a signal frame from the signal stack, whose address is `base`. `arguments` are those of
    /// the handler, followed by the FS and GS bases.
    ///
    /// The frame's details of a fault are wiped, since the kernel repeats those of the last one,
    /// which may have been an earlier call's.
    pub fn take(stack: &mut [u8], base: usize, arguments: [usize; 5]) -> Option<Self> {
        let [signal, info, context, fs_base, gs_base] = arguments;
        let [_, code, address, system_call] = read_words(stack.get(info.checked_sub(base)?..)?)?;
        let machine = stack.get_mut(context.checked_sub(base)?..)?.get_mut(FRAME_REGISTERS..)?;
        let [general @ .., selectors, error, exception, _, _, vector_state] =
            read_words::<24>(machine)?;
        write_words(&mut machine[(general.len() + 1) * WORD..], [0; 4]);
        let mut registers = Registers::default();
        registers.0[..general.len()].copy_from_slice(&general);
        registers.0[Registers::FS_BASE] = fs_base;
        registers.0[Registers::GS_BASE] = gs_base;
        Some(Self {
            registers,
            vector_state,
            signal: low_half(signal) as usize,
            code: low_half(code),
            address,
            system_call,
            is_64_bit: selectors & 0xFFFF == CODE_SEGMENT_64,
            exception,
            error,
        })
    }

    /// Serves the trap if it is a normal part of running a function, and otherwise returns the fault.
    pub fn handle(&mut self, context: &mut Context, grant: &mut impl Grant) -> Verdict {
        let instruction = self.registers.0[Registers::RIP];
        let fail = |cause, value| Verdict::Fail(Fault { cause, value, instruction });
        if self.signal == INTERRUPT as usize {
            return fail(Cause::Interrupted, 0);
        }
        if (ENGINE..SHARED).contains(&instruction) {
            return fail(Cause::Gate, 0);
        }
        match self.signal {
            SIGSYS => self.system_call(context.layout().system_call),
            SIGSEGV if self.exception == PAGE_FAULT && self.is_64_bit => {
                let is_closed = matches!(self.code, SEGV_ACCERR | SEGV_PKUERR);
                if self.error & ERROR_FETCH != 0 {
                    return fail(Cause::Jump, self.address);
                } else if is_closed && context.touch(self.address, grant) {
                    return Verdict::Resume;
                }
                let cause = if self.error & ERROR_WRITE != 0 { Cause::Write } else { Cause::Read };
                let fault = Fault { cause, value: self.address, instruction };
                access_fault(context, fault, self.registers.0[Registers::RSP], grant)
            }
            signal => fail(Cause::Signal, signal),
        }
    }

    /// A program's system calls go to its `libos`. A bare function has none, and may only exit and set
    /// its thread pointer. Nothing reaches the kernel.
    fn system_call(&mut self, libos: usize) -> Verdict {
        let registers = &mut self.registers.0;
        let number = low_half(self.system_call) as usize;
        let is_native = self.is_64_bit && self.system_call >> 32 == AUDIT_ARCH_X86_64;
        match (number, registers[Registers::RDI], registers[Registers::RSI]) {
            _ if is_native && libos != 0 => {
                (registers[Registers::RAX], registers[Registers::RCX]) =
                    (number, registers[Registers::RIP]);
                registers[Registers::RIP] = libos;
                Verdict::Resume
            }
            (SYS_EXIT | SYS_EXIT_GROUP, ..) if is_native => Verdict::Exit,
            // Any higher address would fault in the gate that sets it.
            (SYS_ARCH_PRCTL, ARCH_SET_FS, base @ ..ENGINE) if is_native => {
                registers[Registers::FS_BASE] = base;
                registers[Registers::RAX] = 0;
                Verdict::Resume
            }
            _ => {
                let instruction = registers[Registers::RIP].wrapping_sub(SYSCALL_LEN);
                Verdict::Fail(Fault { cause: Cause::SystemCall, value: number, instruction })
            }
        }
    }
}
