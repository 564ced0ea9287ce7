//! The `cheri` engine: one process that holds many contexts and keeps them apart by capabilities.
//!
//! The same executable runs on Morello Linux and under the monitor. A hot call makes no system call
//! and takes no fault.

#![no_std]
#![no_main]

extern crate freestanding;

#[path = "../common/mod.rs"]
mod common;
mod contexts;
mod os;
mod switch;

use core::arch::{asm, global_asm};

use dandelion_abi::engine::ExitReason;

use common::{Channel, run_batch};
use contexts::Contexts;
use switch::Switch;

global_asm!(
    r"
    .pushsection .bss
    .balign 4096
    .zero 131072
    engine_stack_end:
    .popsection

    .globl _start
    _start:
        mov x0, sp
        adrp x1, engine_stack_end
        mov sp, x1
        bl {main}
    ",
    main = sym main,
);

extern "C" fn main(first_stack: *const usize) -> ! {
    // SAFETY: it is the stack that the kernel has started us with.
    let features = unsafe { os::features(first_stack) };
    os::map_channel();
    // SAFETY: the channel has just been mapped, and this is the only place that makes any of these.
    let (mut channel, mut contexts) =
        unsafe { (Channel::new(), Contexts::new(Switch::new(features))) };
    os::confine(channel.worker());
    loop {
        os::wait_for_batch();
        // SAFETY: the worker has just handed a batch over, and is not told that it has ended before the next wait.
        let batch = unsafe { channel.batch() };
        run_batch(batch, &mut contexts).unwrap_or_else(|| os::exit(ExitReason::Bug));
    }
}

fn nanoseconds() -> usize {
    let (ticks, rate): (usize, usize);
    // SAFETY: only reads a counter and its frequency.
    unsafe {
        asm!("mrs {}, cntvct_el0", "mrs {}, cntfrq_el0", out(reg) ticks, out(reg) rate, options(nomem, nostack))
    };
    const SECOND: usize = 1_000_000_000;
    ticks / rate * SECOND + ticks % rate * SECOND / rate
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    os::exit(ExitReason::Bug)
}
