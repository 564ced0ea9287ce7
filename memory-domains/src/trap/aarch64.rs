//! The exceptions of an AArch64 function.

use dandelion_abi::aarch64::{NUMBER, PC, Registers, SP};
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::paging::{self, Request};
use dandelion_abi::read_words;
use dandelion_abi::tables::low_half;

use super::{SIGILL, SIGSEGV, SIGSYS, Verdict, access_fault, page_fault, segmentation_fault};
use crate::{Context, Pager};

const SYS_EXIT: usize = 93;
const SYS_EXIT_GROUP: usize = 94;
const INSTRUCTION: usize = 4;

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
    /// What a signal of Linux means, by its number, code and address, and the exception syndrome in its frame.
    pub fn of_signal(number: usize, code: usize, address: usize, syndrome: usize) -> Self {
        const WRITE_NOT_READ: usize = 1 << 6;
        // Cleaning a cache counts as a write there, but needs only the right to read.
        const CACHE_MAINTENANCE: usize = 1 << 8;
        let is_write = syndrome & (WRITE_NOT_READ | CACHE_MAINTENANCE) == WRITE_NOT_READ;
        match (number, code) {
            (SIGSYS, _) => Self::SystemCall { is_resumable: true },
            (SIGSEGV, 1 | 2) => {
                Self::Page(if is_write { Cause::Write } else { Cause::Read }, address)
            }
            _ => Self::Signal(number),
        }
    }

    /// Like [`Self::handle`], for a function in a Morello compartment. Addresses are then the engine's.
    ///
    /// The program counter stays under the function's own code capability, so a forged address gains nothing.
    pub fn handle_in_compartment(
        self,
        registers: &mut Registers,
        context: &mut Context,
        pager: &mut impl Pager,
    ) -> Verdict {
        let base = context.layout().compartment.base;
        registers[PC] = registers[PC].wrapping_sub(base);
        let verdict = self.judge(registers, base, context, pager);
        registers[PC] = registers[PC].wrapping_add(base);
        verdict
    }

    /// Serves the exception if it is a normal part of running a function, and otherwise returns the fault.
    pub fn handle(
        self,
        registers: &mut Registers,
        context: &mut Context,
        pager: &mut impl Pager,
    ) -> Verdict {
        self.judge(registers, 0, context, pager)
    }

    /// Here the program counter is the function's address.
    fn judge(
        self,
        registers: &mut Registers,
        base: usize,
        context: &mut Context,
        pager: &mut impl Pager,
    ) -> Verdict {
        let (instruction, is_program) = (registers[PC], context.layout().is_program());
        let at = |cause, value| Fault { cause, value, instruction };
        let signal = |signal| paging::Exception { signal, code: 1, address: instruction };
        match self {
            Self::SystemCall { is_resumable } => {
                let served = (is_program && is_resumable)
                    .then(|| pass_on(signal(SIGSYS), registers, context, pager));
                served.flatten().unwrap_or(match low_half(registers[NUMBER]) as usize {
                    SYS_EXIT | SYS_EXIT_GROUP => Verdict::Exit,
                    value => {
                        let instruction = instruction.wrapping_sub(INSTRUCTION);
                        Verdict::Fail(Fault { cause: Cause::SystemCall, value, instruction })
                    }
                })
            }
            Self::Signal(SIGILL) if is_program && instruction == context.layout().libos.request => {
                request(registers, context, pager).map_or_else(Verdict::Fail, |()| Verdict::Resume)
            }
            Self::Signal(number) => (context.catches(number, instruction))
                .then(|| pass_on(signal(number), registers, context, pager))
                .flatten()
                .unwrap_or(Verdict::Fail(at(Cause::Signal, number))),
            Self::Page(cause, address) | Self::Capability(cause, address) => {
                let (address, is_page) =
                    (address.wrapping_sub(base), matches!(self, Self::Page(..)));
                let fault = at(
                    if is_page && address == instruction { Cause::Jump } else { cause },
                    address,
                );
                let caught = |context: &mut Context, registers: &mut Registers, pager: &mut _| {
                    let exception = segmentation_fault(context, address)?;
                    context.catches(exception.signal, instruction).then_some(())?;
                    pass_on(exception, registers, context, pager)
                };
                let served = is_page.then(|| page_fault(context, fault, pager)).flatten();
                match served.or_else(|| caught(context, registers, pager)) {
                    Some(verdict) => verdict,
                    None if address == instruction => Verdict::Fail(fault),
                    None => access_fault(context, fault, registers[SP], pager),
                }
            }
        }
    }
}

fn pass_on(
    exception: paging::Exception,
    registers: &mut Registers,
    context: &mut Context,
    pager: &mut impl Pager,
) -> Option<Verdict> {
    registers[PC] = context.pass_on(exception, *registers, pager)?;
    Some(Verdict::Resume)
}

fn request(
    registers: &mut Registers,
    context: &mut Context,
    pager: &mut impl Pager,
) -> Result<(), Fault> {
    let [request, start, end, rights, source, ..] = *registers;
    if request == Request::Resume.number() {
        let saved = context.peek::<{ size_of::<Registers>() }>(start);
        *registers = saved.and_then(|saved| read_words(&saved)).ok_or(Cause::Read.with(start))?;
    } else {
        registers[0] = context.serve([request, start, end, rights, source], pager)?;
        registers[PC] += INSTRUCTION;
    }
    Ok(())
}
