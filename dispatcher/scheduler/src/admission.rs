//! Admission control: decides which runs to accept, from how much work arrives and how much gets done.
//!
//! A burst is queued. But once work has been arriving faster than it is done for a while, a queue only
//! makes every reply late. Then as many runs are kept under way as Little's law says keep the engines
//! busy: the rate at which they finish, times the time that each should take. The rest are refused at once.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use dandelion_data::units::Span;
use dandelion_data::{Code, Error};

use crate::policy::QUANTUM;

/// How often load is measured, and idle engines are trimmed.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);

/// How long a run should spend on engines, and waiting for them, under overload.
const TARGET: Duration = Duration::from_millis(100);

/// For how many periods in a row too much must arrive before that is overload, and not a burst.
const OVERLOAD_PERIODS: u32 = 3;

/// The time that one run takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// The sum of its calls' times.
    pub engines: Duration,
    /// For how long it has I/O under way.
    pub io: Duration,
}

/// The [`Work`] that the runs of one name have lately taken, in nanoseconds.
#[derive(Debug, Default)]
pub struct WorkEstimate([AtomicU64; 2]);

/// One tenant's load and usage. Work is counted in nanoseconds, as expected when its run arrived.
#[derive(Debug, Default)]
pub(crate) struct Account {
    /// The work that has arrived and finished in this period.
    arrived: AtomicU64,
    finished: AtomicU64,
    /// The work under way, less the part that is likely to be waiting for I/O.
    load: AtomicU64,
    /// The most load that is admitted, or 0 for any amount.
    limit: AtomicU64,
    overloaded_periods: AtomicU32,
    /// The time that it has had engines for, since the start.
    time: AtomicU64,
    /// The same at the end of the last period.
    time_before: AtomicU64,
}

/// A run's part of its tenant's load.
pub(crate) struct Admitted<'a> {
    account: &'a Account,
    work: u64,
    load: u64,
}

fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

impl WorkEstimate {
    /// The work that the next run is likely to take.
    pub fn get(&self) -> Work {
        let [engines, io] = self.0.each_ref().map(|time| Duration::from_nanos(time.load(Relaxed)));
        Work { engines, io }
    }

    /// Every run reads this, so it is written only when it is far off.
    pub fn observe(&self, Work { engines, io }: Work) {
        for (expected, new) in self.0.iter().zip([engines, io].map(nanoseconds)) {
            match expected.load(Relaxed) {
                old if old.abs_diff(new) <= old / 4 => {}
                0 => expected.store(new, Relaxed),
                old => expected.store(old - old / 4 + new / 4, Relaxed),
            }
        }
    }
}

impl Work {
    /// How long a run may wait for its first engine and still meet `deadline`. It fails if `wait` is
    /// longer. An estimate that is past the deadline by itself is ignored, since only a run can correct it.
    pub(crate) fn slack(
        self,
        deadline: Duration,
        wait: Duration,
        slots: usize,
    ) -> Result<Duration, Error> {
        let least = self.io.max(self.engines / u32::try_from(slots).unwrap_or(u32::MAX));
        let slack = deadline.checked_sub(least).unwrap_or(deadline).max(QUANTUM);
        if wait <= slack {
            return Ok(slack);
        }
        let detail = format!(
            "too much is queued for the run to meet its deadline of {}; try again shortly, or allow more time",
            Span(deadline)
        );
        Err(Error::new(Code::Overloaded, detail))
    }
}

impl Account {
    pub(crate) fn admit(
        &self,
        Work { engines, io }: Work,
        slots: usize,
    ) -> Result<Admitted<'_>, Error> {
        let work = nanoseconds(engines);
        // A long run must not leave short ones no room, on slots that it does not use.
        let weight = engines.min(TARGET / 2);
        let load = nanoseconds(if io.is_zero() {
            weight
        } else {
            weight.mul_f64(TARGET.div_duration_f64(TARGET + io))
        });
        self.arrived.fetch_add(work, Relaxed);
        let (before, limit) = (self.load.fetch_add(load, Relaxed), self.limit.load(Relaxed));
        // However long each takes, every slot has one run to work on and one queued.
        if limit > 0 && load > 0 && before >= limit.max(load.saturating_mul(2 * slots as u64)) {
            self.load.fetch_sub(load, Relaxed);
            let detail = "runs arrive faster than the engines finish them; try again shortly, or add engines";
            return Err(Error::new(Code::Overloaded, detail));
        }
        Ok(Admitted { account: self, work, load })
    }

    /// Sets the limit for the next period. `wait` is how long a new run would wait now.
    pub(crate) fn end_period(&self, wait: Duration) {
        let (arrived, finished) = (self.arrived.swap(0, Relaxed), self.finished.swap(0, Relaxed));
        let before = self.overloaded_periods.load(Relaxed);
        let is_overloaded =
            arrived > finished + finished / 8 && (wait > PERIOD || before >= OVERLOAD_PERIODS);
        let periods = if is_overloaded { before.saturating_add(1) } else { 0 };
        self.overloaded_periods.store(periods, Relaxed);
        let time = self.time.load(Relaxed);
        let had = Duration::from_nanos(time - self.time_before.swap(time, Relaxed));
        let limit = nanoseconds(had.mul_f64(TARGET.div_duration_f64(PERIOD))).max(1);
        self.limit.store(if periods >= OVERLOAD_PERIODS { limit } else { 0 }, Relaxed);
    }

    pub(crate) fn add_time(&self, time: Duration) {
        self.time.fetch_add(nanoseconds(time), Relaxed);
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.time.load(Relaxed))
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.account.load.fetch_sub(self.load, Relaxed);
        self.account.finished.fetch_add(self.work, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Offers `rates` runs of 10 ms a second to one slot. Returns the refusals and the queue after each second.
    fn simulate(rates: &[usize], io: Duration) -> Vec<(usize, usize)> {
        let (account, mut runs) = (Account::default(), VecDeque::new());
        let work = Work { engines: Duration::from_millis(10), io };
        let second = |&rate: &usize| {
            let mut refused = 0;
            for _ in 0..100 {
                for _ in 0..rate / 100 {
                    account.admit(work, 1).map_or_else(|_| refused += 1, |run| runs.push_back(run));
                }
                runs.pop_front().inspect(|_| account.add_time(work.engines));
            }
            account.end_period(work.engines * u32::try_from(runs.len()).unwrap());
            (refused, runs.len())
        };
        rates.iter().map(second).collect()
    }

    #[test]
    fn a_burst_is_queued_and_a_steady_queue_is_left_alone() {
        let periods = simulate(&[500, 300, 100, 100, 100, 100, 0], Duration::ZERO);
        assert!(periods.iter().all(|&(refused, _)| refused == 0), "{periods:?}");
    }

    #[test]
    fn lasting_overload_is_refused_down_to_a_short_queue_and_then_forgotten() {
        let periods = simulate(&[[300; 12], [100; 12]].concat(), Duration::ZERO);
        assert_eq!((periods[11], periods[23].0), ((200, 9), 0), "{periods:?}");
    }

    #[test]
    fn one_long_run_does_not_shut_out_short_ones() {
        let (account, work) = (Account::default(), |engines| Work { engines, io: Duration::ZERO });
        let _long = account.admit(work(60 * PERIOD), 2).unwrap();
        for _ in 0..OVERLOAD_PERIODS {
            account.arrived.store(1, Relaxed);
            account.add_time(PERIOD);
            account.end_period(2 * PERIOD);
        }
        let short: Vec<_> = (0..100).map_while(|_| account.admit(work(QUANTUM), 2).ok()).collect();
        assert_eq!(short.len(), 50);
    }

    #[test]
    fn runs_that_wait_for_io_get_room_for_that() {
        assert_eq!(simulate(&[300; 12], 4 * TARGET)[11], (200, 49));
    }
}
