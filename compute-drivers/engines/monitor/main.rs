//! The monitor: a kernel for an emulated Morello machine, with one process, the `cheri` engine.
//!
//! It is as much of Morello Linux as that engine uses, so that what runs under the emulator is what
//! runs on a board, byte for byte. It knows nothing of functions: their isolation is all the engine's.
//!
//! The channel is the memory of a PCI device, and the socket is the serial port.

#![no_std]
#![no_main]

extern crate freestanding;

mod boot;
#[path = "../bpf.rs"]
#[expect(dead_code, reason = "it runs filters, and writes none")]
mod bpf;
mod calls;
mod devices;
#[path = "../aarch64/linux.rs"]
mod linux;
mod memory;
mod processor;
mod signals;

use core::{ptr, slice};

use dandelion_abi::engine::{ExitReason, INTERRUPT, SHARED};
use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::morello::MEMORY_SIZE;
use dandelion_abi::{PAGE, read_words};

use linux::{SEGV_CAPABILITY, SIGBUS, SIGILL, SIGSEGV, SIGTRAP};
use processor::Frame;
use signals::Signal;

const ENGINE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cheri"));

/// Classes of exception, from the syndrome register.
const SYSTEM_CALL: usize = 0x15;
const FETCH_ABORT: usize = 0x20;
const MISALIGNED_PC: usize = 0x22;
const DATA_ABORT: usize = 0x24;
const OWN_DATA_ABORT: usize = 0x25;
const MISALIGNED_SP: usize = 0x26;
const BREAKPOINT: usize = 0x3C;

/// Fills in the engine's initial registers, which the boot code then loads.
extern "C" fn main(frame: &mut Frame) {
    memory::map_window(devices::set_up());
    // SAFETY: the channel has just been mapped, and the worker wrote this before the machine started.
    memory::set_size(unsafe { ptr::with_exposed_provenance::<usize>(SHARED + MEMORY_SIZE).read() });
    // Zeros: no arguments, no environment and no optional features.
    frame.stack_pointer = SHARED + PAGE;
    frame.start_at(load_engine().unwrap_or_else(|| devices::halt(ExitReason::Bug.number())));
}

/// Loads the engine's ELF file, and returns its entry point.
fn load_engine() -> Option<usize> {
    const PT_LOAD: usize = 1;
    const HEADER: usize = 56;
    let [.., entry, headers, _, _, counts] = read_words::<8>(ENGINE)?;
    for index in 0..counts & 0xFFFF {
        let [kind, offset, start, _, filled, len] =
            read_words(ENGINE.get(headers + index * HEADER..)?)?;
        if kind & 0xFFFF_FFFF == PT_LOAD {
            let pages = start / PAGE * PAGE..(start + len).next_multiple_of(PAGE);
            memory::protect(pages.clone(), READ | WRITE);
            // SAFETY: those are new pages of the engine, which has not started.
            unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), filled) }
                .copy_from_slice(ENGINE.get(offset..offset + filled)?);
            let right = |flag: usize, right| if kind >> 32 & flag != 0 { right } else { 0 };
            memory::protect(pages, READ | right(2, WRITE) | right(1, EXECUTE));
        }
    }
    Some(entry)
}

extern "C" fn on_exception(frame: &mut Frame) {
    let (syndrome, address) = processor::last_exception();
    let signal = |number, code| Signal { number, code, address, syndrome };
    let raised = match (syndrome >> 26 & 0x3F, syndrome & 0x3F) {
        // The monitor's own use of a page that the engine has not touched yet.
        (OWN_DATA_ABORT, _) if memory::page_in(address) => return,
        _ if !frame.is_from_process() => devices::halt(ExitReason::Bug.number()),
        (SYSTEM_CALL, _) => calls::serve(frame),
        (FETCH_ABORT | DATA_ABORT, status) => match status {
            0x04..=0x07 if memory::page_in(address) => None,
            0x00..=0x0F => Some(signal(SIGSEGV, 2)),
            0x28..=0x2C => Some(signal(SIGSEGV, SEGV_CAPABILITY.start + status - 0x28)),
            _ => Some(signal(SIGBUS, 0)),
        },
        (MISALIGNED_PC | MISALIGNED_SP, _) => Some(signal(SIGBUS, 0)),
        (BREAKPOINT, _) => Some(signal(SIGTRAP, 0)),
        _ => Some(signal(SIGILL, 0)),
    };
    if let Some(signal) = raised {
        signals::deliver(frame, signal);
    }
    pass_on_interrupt(frame);
}

/// Only the process is ever interrupted, and only by the serial port.
extern "C" fn on_interrupt(frame: &mut Frame) {
    devices::listen();
    pass_on_interrupt(frame);
}

fn pass_on_interrupt(frame: &mut Frame) {
    if devices::take_stop() {
        signals::deliver(frame, Signal::plain(INTERRUPT as usize));
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    devices::halt(ExitReason::Bug.number())
}
