//! Turns the engine's time-stamp ticks into time. The engine has no vDSO, and so no other clock.

use std::arch::x86_64::_rdtsc;
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(super) struct Clock {
    /// Nanoseconds in 2³² ticks.
    scale: u128,
}

impl Clock {
    pub fn measure() -> Self {
        // SAFETY: only reads a counter.
        let ticks = || unsafe { _rdtsc() };
        // The tightest of a few readings is one that nothing interrupted.
        let reading = || {
            let readings = [(); 8].map(|()| (ticks(), Instant::now(), ticks()));
            readings.into_iter().fold(readings[0], |a, b| {
                if b.2.wrapping_sub(b.0) < a.2.wrapping_sub(a.0) { b } else { a }
            })
        };
        let first = reading();
        thread::sleep(Duration::from_micros(200));
        let last = reading();
        Self {
            scale: ((last.1 - first.1).as_nanos() << 32)
                / u128::from(last.0.saturating_sub(first.0).max(1)),
        }
    }

    pub fn duration(self, ticks: usize) -> Duration {
        Duration::from_nanos(
            u64::try_from((ticks as u128).saturating_mul(self.scale) >> 32).unwrap_or(u64::MAX),
        )
    }
}
