//! The worker's side of the stub on AArch64.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::LazyLock;

use dandelion_abi::aarch64::{LINK, PC, Registers, SP};
use dandelion_abi::engine::{ENGINE, EXIT, SHARED};
use dandelion_abi::mmu::{REGISTERS, SAVED_STATE, SYNCHRONISE};
use dandelion_abi::window::Syscall;
use dandelion_abi::{read_words, write_words};
use dandelion_memory_domains::trap::Verdict;
use dandelion_memory_domains::trap::aarch64::Exception;

use super::memory::Memory;
use crate::Cause;

pub(super) struct Stub {
    clean_frame: i64,
}

/// The kernel puts a process's stack at the top of its addresses.
pub(super) fn check_processor() -> Result<(), String> {
    let local = 0_u8;
    let bits = usize::BITS - (&raw const local).addr().leading_zeros();
    (bits > ENGINE.ilog2()).then_some(()).ok_or_else(|| {
        format!(
            "it needs 47 bits of virtual addresses, and this kernel gives {bits}; use one with \
             CONFIG_ARM64_VA_BITS_48, such as Debian's or Ubuntu's"
        )
    })
}

impl Stub {
    /// `ready` is the argument of its first notification.
    pub fn new(ready: usize) -> Self {
        Self { clean_frame: i64::from_ne_bytes(ready.to_ne_bytes()) }
    }

    /// Sets a control area of zeros up for a new call, and returns the answer that starts it.
    pub fn start(&self, memory: &mut Memory, entry: usize, stack_pointer: usize) -> i64 {
        let mut registers: Registers = [0; _];
        (registers[LINK], registers[SP], registers[PC]) = (EXIT, stack_pointer, entry);
        write_words(&mut memory.shared.control()[REGISTERS..], registers);
        self.clean_frame
    }

    /// Serves a signal, and returns the answer that goes on from it. `None` if the notification is forged.
    pub fn handle(&self, memory: &mut Memory, arguments: [usize; 5]) -> Option<(Verdict, i64)> {
        let (Memory { context, shared, .. }, [signal, code, address, syndrome, frame]) =
            (memory, arguments);
        let mut registers: Registers = read_words(&shared.control()[REGISTERS..])?;
        let verdict = match registers[PC] {
            ENGINE..SHARED => Verdict::Fail(Cause::Gate.with(0)),
            _ => Exception::of_signal(signal, code, address, syndrome).handle(
                &mut registers,
                context,
                shared,
            ),
        };
        write_words(&mut shared.control()[REGISTERS..], registers);
        write_words(&mut shared.control()[SAVED_STATE..], [frame]);
        Some((verdict, 0))
    }
}

pub(super) fn has_sme() -> bool {
    const HWCAP2_SME: usize = 1 << 23;
    rustix::param::linux_hwcap().1 & HWCAP2_SME != 0
}

/// Cuts pages that have been freed out of the queued [`synchronise_code`] calls, which would allocate them again.
pub(super) fn forget_code(queue: &mut VecDeque<Syscall>, freed: &Range<usize>) {
    let cut = |call: Syscall| {
        let [number, start, len, data, code, ..] = call;
        if number != SYNCHRONISE {
            return [Some(call), None];
        }
        let parts = [start..freed.start.min(start + len), freed.end.max(start)..start + len];
        parts.map(|it| (!it.is_empty()).then(|| [number, it.start, it.len(), data, code, 0, 0]))
    };
    let overlaps = |&[number, start, len, ..]: &Syscall| {
        number == SYNCHRONISE && start < freed.end && freed.start < start + len
    };
    if queue.iter().any(overlaps) {
        *queue = queue.drain(..).flat_map(cut).flatten().collect();
    }
}

/// The queued call that has the stub make the instruction cache agree with `range`, unless the processor sees to that.
/// The worker cannot do it, since some caches are indexed by the process's own addresses.
pub(super) fn synchronise_code(range: Range<usize>) -> Option<Syscall> {
    const COHERENT: usize = 0b11 << 28;
    #[expect(unsafe_code, reason = "reads a register")]
    static CACHE_TYPE: LazyLock<usize> = LazyLock::new(|| {
        let value;
        // SAFETY: Linux lets any process read it, and gives a value that suits all cores.
        unsafe { std::arch::asm!("mrs {}, ctr_el0", out(reg) value, options(nomem, nostack)) };
        value
    });
    let [data, code] = [16, 0].map(|shift| 4 << (*CACHE_TYPE >> shift & 15));
    (*CACHE_TYPE & COHERENT != COHERENT).then_some([
        SYNCHRONISE,
        range.start,
        range.len(),
        data,
        code,
        0,
        0,
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_pages_are_cut_out_of_the_queued_code() {
        let code = |start, len| [SYNCHRONISE, start, len, 64, 32, 0, 0];
        let other = [226, 20, 10, 7, 0, 0, 0];
        let mut queue =
            VecDeque::from([code(0, 10), other, code(10, 30), code(22, 4), code(50, 5)]);
        forget_code(&mut queue, &(20..30));
        assert_eq!(queue, [code(0, 10), other, code(10, 10), code(30, 10), code(50, 5)]);
    }
}
