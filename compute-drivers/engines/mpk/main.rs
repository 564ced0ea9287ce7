//! The `mpk` engine: one process that holds many contexts and keeps them apart by protection keys.
//!
//! It serves the channel that `abi::x86::mpk` describes. A hot call makes no system call and takes
//! no fault.

#![no_std]
#![no_main]

mod channel;
#[path = "../common/mod.rs"]
mod common;
mod contexts;
mod gates;

use core::arch::x86_64::_rdtsc;

use dandelion_abi::WORD;
use dandelion_abi::fault::Fault;
use dandelion_abi::wire::{Items, Reader, Writer};
use dandelion_abi::x86::mpk::{CHANNEL, IDLE, INLINE, LONG, PREVIOUS_ITEM, REPLY_WORDS};
use dandelion_abi::x86::{EXIT, Refusal, Registers};
use dandelion_memory_domains::Remarks;
use dandelion_memory_domains::trap::Verdict;

use channel::Channel;
use common::{seccomp, sys};
use contexts::{Contexts, Resident};
use gates::Gates;

/// The only system calls that the engine makes once it runs functions. They reach its own memory,
/// what it shares with the worker, and the read-only files that it is handed; no other file or process.
const ALLOWED: [usize; 8] = [
    sys::SENDMSG,
    sys::CLOSE,
    contexts::PKEY_MPROTECT,
    contexts::MADVISE,
    sys::MMAP,
    sys::MUNMAP,
    sys::RECVMSG,
    sys::EXIT_GROUP,
];

extern "C" fn main() -> ! {
    sys::clear_address_space(CHANNEL);
    // SAFETY: the channel has just been mapped, and this is the only place that makes either.
    let (mut channel, mut contexts) = unsafe { (Channel::new(), Contexts::new()) };
    sys::detach(channel.worker(), c"dandelion-mpk");
    // SAFETY: as above.
    let mut gates = unsafe { Gates::new() };
    let mut rules = [seccomp::load(seccomp::NUMBER); 2 * ALLOWED.len() + 4];
    let actions =
        ALLOWED.map(|number| (number, seccomp::ALLOW)).into_iter().chain([(IDLE, seccomp::NOTIFY)]);
    for (rule, (number, action)) in rules[1..].as_chunks_mut().0.iter_mut().zip(actions) {
        *rule = [seccomp::equals(number, 0, 1), seccomp::give(action)];
    }
    rules[rules.len() - 1] = seccomp::give(seccomp::TRAP);
    // SAFETY: `install` makes only valid calls, on descriptors that nothing else uses.
    seccomp::install(rules, 0, |number, first, second| unsafe {
        sys::syscall(number, [first, second])
    });

    while run_trip(channel.next(), &mut contexts, &mut gates).is_some() {}
    sys::exit(Refusal::Bug)
}

/// Gives `None` if the request makes no sense.
fn run_trip(mut trip: channel::Trip<'_>, contexts: &mut Contexts, gates: &mut Gates) -> Option<()> {
    let mut request = Reader(trip.request);
    for _ in 0..request.words::<1>()?[0] {
        contexts.forget(request.words::<1>()?[0]);
    }
    for _ in 0..request.words::<1>()?[0] {
        contexts.receive_archive();
    }
    let mut previous = Reader::default();
    let (mut started, mut growth) = (ticks(), 0);
    while let Some([number, image, image_len, inputs_len]) = request.words() {
        let inputs = Inputs { encoded: Reader(request.bytes(inputs_len)?), previous };
        if trip.replied() + growth > LONG || !inputs.have_their_shape() || !trip.claim() {
            break;
        }
        let (resident, was_loaded) = contexts.pristine(number, image..image + image_len);
        if !was_loaded {
            started = ticks();
        }

        trip.enter();
        let bytes_before = resident.context.resident_bytes();
        let mut reply = Writer::new(trip.free());
        reply.rewind(REPLY_WORDS * WORD);
        let result = call(resident, gates, inputs, &mut reply);
        if result.is_err() {
            reply.rewind(REPLY_WORDS * WORD);
        }
        let outputs_len = reply.written() - REPLY_WORDS * WORD;
        let mut grant = resident.grant();
        let Remarks { stderr, asked } = resident.context.remarks(&mut grant);
        let stderr_len = stderr.len();
        reply.bytes(stderr);

        let [cause, value, instruction] = result
            .err()
            .map_or([0; 3], |fault| [fault.cause.number(), fault.value, fault.instruction]);
        let now = ticks();
        let (elapsed, bytes) = (now.saturating_sub(started), resident.context.resident_bytes());
        reply.patch(0, [cause, value, instruction, elapsed, bytes, asked, stderr_len, outputs_len]);
        (started, growth) = (now, growth + bytes - bytes_before);
        let len = reply.written();
        previous = Reader(&trip.publish(len)[REPLY_WORDS * WORD..]);
        if result.is_err() {
            break;
        }
    }
    Some(())
}

#[inline]
fn call(
    resident: &mut Resident,
    gates: &mut Gates,
    inputs: Inputs<'_>,
    reply: &mut Writer<'_>,
) -> Result<(), Fault> {
    let (key, mut grant) = (resident.key, resident.grant());
    let context = &mut resident.context;
    let stack_pointer = context.prepare(inputs, EXIT, &mut grant)?;
    // SAFETY: `key` is on this context's pages and on no others, and none of them is borrowed.
    let mut trap =
        unsafe { gates.start(key, &Registers::at_entry(context.layout().entry, stack_pointer)) };
    while let Some(mut stopped) = trap {
        trap = match stopped.judge(context, &mut grant) {
            // SAFETY: as above, and `stopped` is the latest trap.
            Verdict::Resume => unsafe { gates.resume(key, &stopped) },
            Verdict::Exit => None,
            Verdict::Fail(fault) => return Err(fault),
        };
    }
    context.collect(reply, &mut grant)
}

fn ticks() -> usize {
    // SAFETY: only reads a counter.
    usize::from_ne_bytes(unsafe { _rdtsc() }.to_ne_bytes())
}

/// The input sets of a call.
#[derive(Clone, Copy)]
struct Inputs<'a> {
    encoded: Reader<'a>,
    /// The outputs of the call before.
    previous: Reader<'a>,
}

impl<'a> Inputs<'a> {
    #[inline]
    fn next_with_source(&mut self) -> Option<(usize, Items<'a>)> {
        let [source] = self.encoded.words()?;
        if source == INLINE {
            return Some((source, self.encoded.set()?));
        }
        let mut outputs = self.previous;
        for _ in 0..self.encoded.words::<1>()?[0] {
            outputs.set()?;
        }
        Some((source, outputs.set()?))
    }

    #[inline]
    fn have_their_shape(mut self) -> bool {
        core::iter::from_fn(|| self.next_with_source())
            .all(|(source, set)| source != PREVIOUS_ITEM || set.len() == 1)
    }
}

impl<'a> Iterator for Inputs<'a> {
    type Item = Items<'a>;

    #[inline]
    fn next(&mut self) -> Option<Items<'a>> {
        self.next_with_source().map(|(_, set)| set)
    }
}
