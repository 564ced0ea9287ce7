//! The `mpk` engine: one process that holds many contexts and keeps them apart by protection keys.
//!
//! A hot call makes no system call and takes no fault.

#![no_std]
#![no_main]

extern crate freestanding;

#[path = "../common/mod.rs"]
mod common;
mod contexts;
mod gates;
#[path = "../linux/mod.rs"]
mod linux;
#[path = "../x86/registers.rs"]
mod registers;
mod sharing;
mod worker;

use core::arch::x86_64::_rdtsc;
use core::ops::Range;

use dandelion_abi::channel::CHANNEL;
use dandelion_abi::engine::{EXIT, ExitReason, GROWTH_STEP, NOTIFIED};
use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::window::Window;
use dandelion_abi::wire::Reader;
use dandelion_abi::x86::{GROW, IDLE, Registers};
use dandelion_memory_domains::trap::Verdict;
use dandelion_memory_domains::{Context, Pager, View};

use common::{Channel, Domain, Inputs, run_batch};
use contexts::Contexts;
use gates::Gates;
use linux::{seccomp, sys};

/// The only system calls that the engine makes once it runs functions. They reach its own memory,
/// what it shares with the worker, and the files that it is handed; no other file or process.
const ALLOWED: [usize; 10] = [
    sharing::PREAD,
    sharing::PWRITE,
    sys::SENDMSG,
    sys::CLOSE,
    gates::PKEY_MPROTECT,
    sys::MADVISE,
    sys::MMAP,
    sys::MUNMAP,
    sys::RECVMSG,
    sys::EXIT_GROUP,
];

extern "C" fn main() -> ! {
    // SAFETY: nothing has run yet.
    unsafe { sys::clear_address_space(CHANNEL) };
    // SAFETY: the channel has just been mapped, and this is the only place that makes either.
    let (mut channel, contexts) = unsafe { (Channel::new(), Contexts::new()) };
    sys::detach(channel.worker(), c"dandelion-mpk");
    seccomp::check_host_filter();
    // SAFETY: as above.
    let mut engine = Engine { contexts, gates: unsafe { Gates::new() }, too_large: None };
    let mut rules = [seccomp::load(seccomp::NUMBER); 2 * (ALLOWED.len() + NOTIFIED.len()) + 2];
    let actions = (NOTIFIED.map(|number| (number, seccomp::NOTIFY)).into_iter())
        .chain(ALLOWED.map(|number| (number, seccomp::ALLOW)));
    for (rule, (number, action)) in rules[1..].as_chunks_mut().0.iter_mut().zip(actions) {
        *rule = [seccomp::equals(number, 0, 1), seccomp::ret(action)];
    }
    rules[rules.len() - 1] = seccomp::ret(seccomp::TRAP);
    worker::connect(rules);

    loop {
        worker::ask(IDLE, 0).unwrap_or_else(|| sys::exit(ExitReason::Detach));
        // SAFETY: `IDLE` tells the worker that the last batch has ended, and is answered with the next.
        let batch = unsafe { channel.batch() };
        run_batch(batch, &mut engine).unwrap_or_else(|| sys::exit(ExitReason::Bug));
        if let Some(number) = engine.too_large.take() {
            engine.contexts.unload(number);
        }
    }
}

struct Engine {
    contexts: Contexts,
    gates: Gates,
    /// The context that the host had no more memory for in this batch. It is unloaded afterwards.
    too_large: Option<usize>,
}

// SAFETY: a window is a private mapping that can only be read, and only `close_windows` unmaps it.
unsafe impl Domain for Engine {
    /// The setup data is the number of archives that wait on the socket, and of images: 0 or 1.
    fn receive(&mut self, number: usize, _: Range<usize>, mut setup: Reader<'_>) -> Option<()> {
        setup
            .words()
            .map(|[archives, images]| self.contexts.receive_files(number, archives, images != 0))
    }

    fn forget(&mut self, number: usize) {
        self.contexts.forget(number);
    }

    #[inline]
    fn reset(&mut self, number: usize, image: Range<usize>) -> bool {
        self.contexts.reset(number, image)
    }

    #[inline]
    fn run(&mut self, number: usize, inputs: Inputs<'_>, views: &[View<'_>]) -> Result<(), Fault> {
        let resident = self.contexts.with_key(number);
        let (key, mut pager) = (resident.key, resident.pager());
        let context = &mut resident.context;
        let mut steps = context.resident_bytes() / GROWTH_STEP;
        let stack_pointer = inputs.prepare(context, views, EXIT, &mut pager)?;
        let registers = Registers::at_entry(context.layout().entry, stack_pointer);
        // SAFETY: this context holds `key`, which is therefore on no other's pages. None is borrowed.
        let mut trap = unsafe { self.gates.start(key, &registers) };
        while let Some(mut stopped) = trap {
            let bytes = context.resident_bytes();
            if bytes / GROWTH_STEP > steps {
                steps = bytes / GROWTH_STEP;
                if worker::ask(GROW, bytes).is_none() {
                    self.too_large = Some(number);
                    return Err(Cause::HostFull.with(bytes));
                }
            }
            trap = match stopped.handle(context, &mut pager) {
                // SAFETY: as above, and `stopped` is the latest trap.
                Verdict::Resume => unsafe { self.gates.resume(key, &stopped) },
                Verdict::Exit => None,
                Verdict::Fail(fault) => return Err(fault),
            };
        }
        Ok(())
    }

    #[inline]
    fn context(&mut self, number: usize) -> (&mut Context, impl Pager) {
        let resident = self.contexts.with_key(number);
        let pager = resident.pager();
        (&mut resident.context, pager)
    }

    fn open_window(&mut self, number: usize, window: Window) -> Option<*const [u8]> {
        Some(sharing::open_window(window, self.contexts.with_key(number).key))
    }

    fn close_windows(&mut self) {
        sharing::close_windows();
    }

    fn share(bytes: &[u8]) -> Option<usize> {
        sharing::share(bytes)
    }

    #[inline]
    fn ticks() -> usize {
        // SAFETY: only reads a counter.
        usize::from_ne_bytes(unsafe { _rdtsc() }.to_ne_bytes())
    }
}
