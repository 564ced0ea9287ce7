//! Calls that the program makes, and the waits for their replies and for time to pass.
//!
//! When no thread can run, the call ends with the requests so far, and the engine keeps its memory as a continuation.
//! [`Kernel::suspend`] returns when that is resumed, in any context.

use dandelion_abi::program::{MAY_WAIT, SERVES};
use dandelion_abi::wait::Resumption;
use dandelion_vfs::Calls;
use dandelion_vfs::clock::NAPS;

use crate::kernel::Kernel;
use crate::{heap, platform};

/// A program that polls for a reply never blocks. It is made to wait after this many turns.
const POLLING_TURNS: usize = 256;

#[derive(Default)]
pub struct Waits {
    pub calls: Calls,
    /// How long the threads have napped, and how many turns they have had, since the last wait.
    napped: u64,
    turns: usize,
}

impl Waits {
    /// Whether a sleep is so short that it only moves the clock.
    pub fn is_nap(&self, duration: u64) -> bool {
        duration <= NAPS - self.napped
    }
}

impl Kernel {
    /// Starts the call in a [`message`](dandelion_abi::message), and returns its number.
    pub fn start_call(&mut self, request: &[u8]) -> Option<usize> {
        if self.is_in_warm_up() {
            return Some(self.waits.calls.refuse(Self::warm_up_refusal()));
        }
        // Each call is to make its own.
        self.world().await_inputs();
        self.tasks.expect_waits();
        self.waits.calls.start(request)
    }

    /// Waits, now that no thread can run, for a reply or for at most `timeout`. Returns `false` if there is nothing to
    /// wait for outside, so that only the clock can move.
    #[inline]
    pub fn wait_outside(&mut self, timeout: Option<u64>) -> bool {
        if platform::has_flag(SERVES) && self.advance_server(timeout) {
            return true;
        } else if !platform::has_flag(MAY_WAIT) {
            return false;
        } else if timeout.is_none_or(|it| it > NAPS) && self.wake_silent_connections() {
            return true;
        } else if self.world().has_shared_clock() {
            return false;
        }
        match timeout {
            Some(nap) if self.waits.is_nap(nap) => self.waits.napped += nap,
            None if !self.waits.calls.has_pending() => {}
            _ => {
                self.suspend(timeout, false);
                return true;
            }
        }
        false
    }

    /// Counts a thread's turn, and waits a moment if there have been many with a call under way.
    pub fn wait_if_polling(&mut self) {
        self.waits.turns += usize::from(self.waits.calls.has_pending());
        if self.waits.turns >= POLLING_TURNS {
            self.suspend(Some(NAPS), false);
        }
    }

    /// Lets the effects that the program has started, and not waited for, happen before it ends.
    #[inline]
    pub fn finish_calls(&mut self) {
        if platform::has_flag(MAY_WAIT) && self.waits.calls.has_pending() {
            self.suspend(None, true);
        }
    }

    #[inline(never)]
    fn suspend(&mut self, timeout: Option<u64>, is_ending: bool) {
        self.world().await_inputs();
        (self.waits.napped, self.waits.turns) = (0, 0);
        let mut wait = self.waits.calls.wait(timeout, is_ending);
        let mut received = heap::adopt(platform::wait(&wait, heap::used()));
        self.space().restore_rights();
        // The worker has taken it with the wait.
        platform::clear_log();
        if let Some(Resumption { time, waited, records }) = Resumption::parse(&received) {
            self.world().resume(time, waited);
            self.waits.calls.receive(records);
            self.deliver_responses(records);
        }
        // Whatever is left in the heap would be a part of every later continuation.
        for used in [&mut wait, &mut received] {
            used.fill(0);
            core::hint::black_box(used);
        }
        drop((received, wait));
        self.tasks.note_change();
    }
}
