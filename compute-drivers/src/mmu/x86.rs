//! The worker's side of the stub on x86-64.

use std::collections::VecDeque;
use std::ops::Range;

use dandelion_abi::engine::SHARED;
use dandelion_abi::mmu::{CLEAN_STATE, LIBOS_ENTRY, REGISTERS, RESET_KEYS, SAVED_STATE, STACK};
use dandelion_abi::window::Syscall;
use dandelion_abi::write_words;
use dandelion_abi::x86::{MXCSR, MXCSR_OFFSET, Registers};
use dandelion_memory_domains::trap::Verdict;
use dandelion_memory_domains::trap::x86::Trap;

use super::memory::Memory;
pub(super) use crate::x86::check_processor;

pub(super) struct Stub {
    answer: i64,
}

impl Stub {
    /// `_ready` is the argument of its first notification.
    pub fn new(_ready: usize) -> Self {
        // A function could leave something in the protection-key register.
        Self { answer: if crate::x86::has_keys() { RESET_KEYS } else { 0 } }
    }

    /// Sets a control area of zeros up for a new call, and returns the answer that starts it.
    pub fn start(&self, memory: &mut Memory, entry: usize, stack_pointer: usize) -> i64 {
        let (libos, control) = (memory.context.layout().libos.system_call, memory.shared.control());
        write_words(&mut control[CLEAN_STATE + MXCSR_OFFSET..], [MXCSR]);
        write_words(&mut control[LIBOS_ENTRY..], [libos]);
        write_words(&mut control[REGISTERS..], Registers::at_entry(entry, stack_pointer).0);
        write_words(&mut control[SAVED_STATE..], [SHARED + CLEAN_STATE]);
        self.answer
    }

    /// Serves a signal, and returns the answer that goes on from it. `None` if the notification is forged.
    pub fn handle(&self, memory: &mut Memory, arguments: [usize; 5]) -> Option<(Verdict, i64)> {
        let Memory { context, shared, .. } = memory;
        let mut trap = Trap::take(&mut shared.control()[STACK..], SHARED + STACK, arguments)?;
        let verdict = trap.handle(context, shared);
        write_words(&mut shared.control()[REGISTERS..], trap.registers.0);
        write_words(&mut shared.control()[SAVED_STATE..], [trap.vector_state]);
        Some((verdict, self.answer))
    }
}

pub(super) fn has_sme() -> bool {
    false
}

pub(super) fn forget_code(_: &mut VecDeque<Syscall>, _: &Range<usize>) {}

/// The processor keeps its instruction cache coherent by itself.
pub(super) fn synchronise_code(_: Range<usize>) -> Option<Syscall> {
    None
}
