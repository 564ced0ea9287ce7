//! Signals, as Morello Linux delivers them: in Executive mode, on the Executive stack.

use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dandelion_abi::engine::ExitReason;
use dandelion_abi::tables::low_half;

use crate::devices;
use crate::linux::{ESR_MAGIC, Record, SignalContext, SignalInfo};
use crate::processor::Frame;

/// The engine has one handler for all signals, and one routine to return through.
static HANDLER: AtomicUsize = AtomicUsize::new(0);
static RESTORER: AtomicUsize = AtomicUsize::new(0);

pub struct Signal {
    pub number: usize,
    pub code: usize,
    pub address: usize,
    pub syndrome: usize,
}

/// What a handler finds at its stack pointer.
#[repr(C)]
struct SignalFrame {
    info: SignalInfo,
    context: SignalContext,
    /// Stands for the records of vectors and capabilities, which the engine passes over.
    saved_record: Record,
    saved: Frame,
    syndrome: Record,
    end: Record,
}

impl Signal {
    pub fn plain(number: usize) -> Self {
        Self { number, code: 0, address: 0, syndrome: 0 }
    }
}

pub fn catch(handler: usize, restorer: usize) {
    HANDLER.store(handler, Relaxed);
    RESTORER.store(restorer, Relaxed);
}

pub fn deliver(frame: &mut Frame, Signal { number, code, address, syndrome }: Signal) {
    if HANDLER.load(Relaxed) == 0 {
        devices::halt(ExitReason::Bug.number());
    }
    let start = (frame.stack_pointer - size_of::<SignalFrame>()) & !15;
    // SAFETY: it is the unused part of the engine's stack, and any bytes are a valid frame.
    let signal = unsafe { &mut *ptr::with_exposed_provenance_mut::<SignalFrame>(start) };
    signal.info = SignalInfo { signal: low_half(number), error: 0, code: low_half(code), address };
    let [general @ .., stack_pointer, pc] = &mut signal.context.registers;
    *general = frame.general.each_ref().map(|register| register.address());
    (*stack_pointer, *pc) = (frame.active_stack_pointer(), frame.pc.address());
    let record = |magic, size: usize, value| Record { magic, size: low_half(size), value };
    signal.saved_record = record(1, size_of::<Record>() + size_of::<Frame>(), 0);
    signal.saved.copy_from(frame);
    signal.syndrome = record(ESR_MAGIC, size_of::<Record>(), syndrome);
    signal.end = record(0, 0, 0);

    let arguments = [
        (0, number),
        (1, start),
        (2, start + offset_of!(SignalFrame, context)),
        (30, RESTORER.load(Relaxed)),
    ];
    arguments.into_iter().for_each(|(register, value)| frame.general[register].set_address(value));
    frame.stack_pointer = start;
    frame.start_at(HANDLER.load(Relaxed));
}

/// Resumes where the signal arrived. What the handler has changed is merged into the saved capabilities.
pub fn sigreturn(frame: &mut Frame) {
    // SAFETY: the engine returns from a handler with the stack pointer that it was given.
    let signal = unsafe { &*ptr::with_exposed_provenance::<SignalFrame>(frame.stack_pointer) };
    frame.copy_from(&signal.saved);
    let [general @ .., _, pc] = &signal.context.registers;
    frame
        .general
        .iter_mut()
        .zip(general)
        .for_each(|(register, &value)| register.set_address(value));
    frame.pc.set_address(*pc);
}
