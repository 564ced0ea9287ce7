//! The library OS: it stands under a program's C library in place of Linux. It lives in the program's own context,
//! and is as untrusted as the program, so a bad pointer only makes the call fail.
//!
//! It runs on one stack of its own. A system call that has to wait gives up and is tried again later, so a thread is
//! nothing but its saved registers, and all state is in the one [`Kernel`].
//!
//! Nothing may depend on the inputs before `World::await_inputs` has returned, for that is where the snapshot is taken.
//!
//! The build script of `compute-drivers` compiles it, for x86-64 and for AArch64.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

extern crate alloc;
extern crate freestanding;

#[expect(unsafe_code, reason = "switches between the program's registers and its own")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
mod arch;
#[expect(unsafe_code, reason = "is assembly")]
#[cfg_attr(target_arch = "x86_64", path = "entry/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "entry/aarch64.rs")]
mod entry;
#[expect(unsafe_code, reason = "is a variable without a lock")]
mod global;
#[expect(unsafe_code, reason = "is the allocator")]
mod heap;
#[expect(unsafe_code, reason = "shares memory with the engine")]
mod platform;
#[expect(unsafe_code, reason = "follows the program's pointers")]
mod user;

mod errno;
mod kernel;

use core::mem::MaybeUninit;

use arch::Frame;
use global::Global;
use kernel::Kernel;

#[expect(unsafe_code, reason = "the section holds only zeros")]
#[unsafe(link_section = ".bss.hot")]
static KERNEL: Global<MaybeUninit<Kernel>> = Global::new(MaybeUninit::uninit());

/// Called once, with a `frame` of zeros to start the program from.
extern "C" fn on_start(frame: &mut Frame) {
    platform::open();
    heap::open();
    KERNEL.with(|kernel| kernel.write(Kernel::new()).start(frame));
}

extern "C" fn on_system_call(frame: &mut Frame) {
    with_kernel(|kernel| kernel.system_call(frame));
}

/// Called with the vector registers in `frame`. The engine has written down the others.
extern "C" fn on_exception(frame: &mut Frame) {
    const SIGSYS: usize = 31;
    let (exception, registers) = platform::exception();
    frame.load(registers);
    with_kernel(|kernel| match exception.signal {
        SIGSYS => kernel.system_call(frame),
        _ => kernel.fault(exception, frame),
    });
}

#[expect(unsafe_code, reason = "the kernel is made at run time")]
#[inline]
fn with_kernel(work: impl FnOnce(&mut Kernel)) {
    // SAFETY: the program runs only after `on_start`.
    KERNEL.with(|kernel| work(unsafe { kernel.assume_init_mut() }));
}

/// An allocation that is refused also ends here.
#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    if heap::spare() < platform::manifest().room / 8 {
        platform::note_out_of_memory();
    }
    if !platform::has_run_out() {
        platform::log(
            b"dandelion: the library OS has failed, or the program has overwritten it, in ",
        );
        platform::log(info.location().map_or("", |place| place.file()).as_bytes());
        let line = info.location().map_or(0, |place| place.line());
        let digit = |unit: u32| b'0' + (line / unit % 10) as u8;
        platform::log(&[b':', digit(100), digit(10), digit(1), b'\n']);
    }
    platform::fail(134)
}
