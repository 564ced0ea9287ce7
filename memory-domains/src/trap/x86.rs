//! The signals of an x86-64 function.

use dandelion_abi::engine::{ENGINE, INTERRUPT, SHARED};
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::paging::Exception;
use dandelion_abi::tables::low_half;
use dandelion_abi::x86::{CLEAN_FLAGS, FRAME_REGISTERS, Registers};
use dandelion_abi::{WORD, read_words, write_words};

use super::{SIGILL, SIGSEGV, SIGSYS, Verdict, access_fault, page_fault, segmentation_fault};
use crate::{Context, Pager};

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
const UD2_LEN: usize = 2;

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
    pub fn handle(&mut self, context: &mut Context, pager: &mut impl Pager) -> Verdict {
        let (instruction, libos) = (self.registers.0[Registers::RIP], context.layout().libos);
        let at = |cause, value| Fault { cause, value, instruction };
        if self.signal == INTERRUPT as usize {
            return Verdict::Fail(at(Cause::Interrupted, 0));
        }
        if (ENGINE..SHARED).contains(&instruction) {
            return Verdict::Fail(at(Cause::Gate, 0));
        }
        match self.signal {
            SIGSYS => self.system_call(libos.system_call),
            signal if !self.is_64_bit => Verdict::Fail(at(Cause::Signal, signal)),
            SIGILL if context.layout().is_program() && instruction == libos.request => {
                self.request(context, pager)
            }
            SIGSEGV if self.exception == PAGE_FAULT => {
                let cause = match self.error {
                    error if error & ERROR_FETCH != 0 => Cause::Jump,
                    error if error & ERROR_WRITE != 0 => Cause::Write,
                    _ => Cause::Read,
                };
                let (fault, stack_pointer) =
                    (at(cause, self.address), self.registers.0[Registers::RSP]);
                page_fault(context, fault, pager)
                    .or_else(|| {
                        self.pass_on(segmentation_fault(context, self.address)?, context, pager)
                    })
                    .unwrap_or_else(|| access_fault(context, fault, stack_pointer, pager))
            }
            signal => {
                let exception =
                    Exception { signal, code: self.code as usize, address: self.address };
                self.pass_on(exception, context, pager)
                    .unwrap_or(Verdict::Fail(at(Cause::Signal, signal)))
            }
        }
    }

    fn request(&mut self, context: &mut Context, pager: &mut impl Pager) -> Verdict {
        const ARGUMENTS: [usize; 5] =
            [Registers::RDI, Registers::RSI, Registers::RDX, Registers::RCX, Registers::R8];
        let registers = &mut self.registers.0;
        context.serve(ARGUMENTS.map(|index| registers[index]), pager).map_or_else(
            Verdict::Fail,
            |answer| {
                registers[Registers::RAX] = answer;
                registers[Registers::RIP] += UD2_LEN;
                Verdict::Resume
            },
        )
    }

    /// Sends the function to its library OS, if the program has a handler for `exception`.
    fn pass_on(
        &mut self,
        exception: Exception,
        context: &mut Context,
        pager: &mut impl Pager,
    ) -> Option<Verdict> {
        let registers = &mut self.registers.0;
        context.catches(exception.signal, registers[Registers::RIP]).then_some(())?;
        registers[Registers::RIP] = context.pass_on(exception, *registers, pager)?;
        registers[Registers::FLAGS] = CLEAN_FLAGS;
        Some(Verdict::Resume)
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
