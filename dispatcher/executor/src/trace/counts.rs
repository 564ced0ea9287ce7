//! Counts of all runs, since the worker started.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dandelion_data::Code;
use dandelion_data::limits::MAX_NAMES;
use parking_lot::Mutex;

use super::{RateLimit, Tracer};

/// The histogram is log-linear. Its first bound is 1 µs, and each doubling from there to 67 s has this many buckets.
const STEPS: usize = 8;
const DOUBLINGS: usize = 26;
const BUCKETS: usize = 2 + STEPS * DOUBLINGS;

/// The nanoseconds of the narrowest bucket.
const UNIT: u64 = 125;

/// The coarse histogram starts at 8 µs.
const FIRST_COARSE: usize = 3 * STEPS;

pub(super) struct Totals {
    nanoseconds: AtomicU64,
    /// The last has no bound.
    buckets: [AtomicU64; BUCKETS],
    errors: [AtomicU64; Code::ALL.len()],
    pub attempts: AtomicU64,
    /// They outlast deployments, and all versions of a name share one.
    names: Mutex<HashMap<String, Arc<NameMeter>>>,
}

/// The counts of one name.
#[derive(Default)]
pub(crate) struct NameMeter {
    runs: AtomicU64,
    failures: AtomicU64,
    nanoseconds: AtomicU64,
    pub(super) limits: [RateLimit; 2],
    /// The id of the last trace of a run that was refused as overload.
    pub(super) overloaded: AtomicU64,
}

/// A snapshot of one tenant's counts.
pub struct Counts {
    /// A histogram: each upper bound in seconds, and how many runs took between it and the one
    /// before. No bound is more than an eighth above that one.
    pub durations: Vec<(f64, u64)>,
    /// The sum of all runs' times.
    pub seconds: f64,
    /// How many runs have failed, by code.
    pub errors: Vec<(Code, u64)>,
    /// How many are under way.
    pub in_flight: usize,
    /// How many attempts at durable runs have begun.
    pub attempts: u64,
    /// The counts of each name that has been invoked.
    pub names: Vec<NameCounts>,
}

/// The counts of one name.
pub struct NameCounts {
    /// The name.
    pub name: String,
    /// How many of its runs have ended.
    pub runs: u64,
    /// How many of those have failed.
    pub failures: u64,
    /// The sum of their times.
    pub seconds: f64,
}

impl Default for Totals {
    fn default() -> Self {
        let (nanoseconds, errors, attempts, names) = Default::default();
        Self {
            nanoseconds,
            buckets: [const { AtomicU64::new(0) }; BUCKETS],
            errors,
            attempts,
            names,
        }
    }
}

impl Totals {
    pub fn count(&self, name: &NameMeter, duration: Duration, error: Option<Code>) {
        let nanoseconds = u64::try_from(duration.as_nanos()).unwrap_or(0);
        self.buckets[bucket_of(nanoseconds)].fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
        name.runs.fetch_add(1, Relaxed);
        name.nanoseconds.fetch_add(nanoseconds, Relaxed);
        if let Some(code) = error {
            name.failures.fetch_add(1, Relaxed);
            self.errors[code as usize].fetch_add(1, Relaxed);
        }
    }
}

fn bucket_of(nanoseconds: u64) -> usize {
    let units = usize::try_from(nanoseconds.saturating_sub(1) / UNIT).unwrap_or(usize::MAX);
    let Some(doublings) = (units / STEPS).checked_ilog2() else { return 0 };
    (1 + STEPS * doublings as usize + (units >> doublings) % STEPS).min(BUCKETS - 1)
}

/// In seconds.
fn bound_of(bucket: usize) -> f64 {
    let units = ((STEPS + bucket % STEPS) << (bucket / STEPS)) as u64;
    if bucket + 1 == BUCKETS { f64::MAX } else { (units * UNIT) as f64 / 1e9 }
}

impl Counts {
    /// Merges the buckets of the histogram, so that its bounds double.
    pub fn coarsen(&mut self) {
        let (first, rest) = self.durations.split_at(1 + FIRST_COARSE);
        let merge = |all: &[(f64, u64)]| (all[all.len() - 1].0, all.iter().map(|it| it.1).sum());
        self.durations = [first].into_iter().chain(rest.chunks(STEPS)).map(merge).collect();
    }
}

impl NameMeter {
    pub(super) fn mean(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed) / self.runs.load(Relaxed).max(1))
    }
}

impl Tracer {
    /// Counts a durable run that has ended. `duration` is that of its last attempt.
    pub fn count_durable(&self, name: &str, duration: Duration, error: Option<Code>) {
        self.totals.count(&self.meter(name), duration, error);
    }

    pub(crate) fn meter(&self, name: &str) -> Arc<NameMeter> {
        let names = &mut *self.totals.names.lock();
        if let Some(meter) = names.get(name) {
            return meter.clone();
        } else if names.len() >= 2 * MAX_NAMES {
            names.retain(|_, meter| Arc::strong_count(meter) > 1);
        }
        names.entry(name.into()).or_default().clone()
    }

    pub(crate) fn counts(&self, in_flight: usize) -> Counts {
        let totals = &self.totals;
        let seconds = |nanoseconds: &AtomicU64| nanoseconds.load(Relaxed) as f64 / 1e9;
        let names = totals.names.lock();
        let names =
            names.iter().filter(|(_, meter)| meter.runs.load(Relaxed) > 0).map(|(name, meter)| {
                NameCounts {
                    name: name.into(),
                    runs: meter.runs.load(Relaxed),
                    failures: meter.failures.load(Relaxed),
                    seconds: seconds(&meter.nanoseconds),
                }
            });
        let buckets = totals.buckets.iter().enumerate();
        Counts {
            durations: buckets
                .map(|(bucket, count)| (bound_of(bucket), count.load(Relaxed)))
                .collect(),
            seconds: seconds(&totals.nanoseconds),
            errors: Code::ALL.map(|code| (code, totals.errors[code as usize].load(Relaxed))).into(),
            in_flight,
            attempts: totals.attempts.load(Relaxed),
            names: names.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_at_most_an_eighth_below_its_bound() {
        let times = std::iter::successors(Some(1001), |it| Some(it + it / 97))
            .take_while(|&it| it < 67_000_000_000);
        for nanoseconds in times.chain([2000, 2001, 8000, 555_000_000]) {
            let (bucket, seconds) = (bucket_of(nanoseconds), nanoseconds as f64 / 1e9);
            assert!(bound_of(bucket - 1) < seconds && seconds <= bound_of(bucket), "{nanoseconds}");
            assert!(bound_of(bucket) <= seconds * 1.125);
        }
        assert_eq!([0, 1000, u64::MAX].map(bucket_of), [0, 0, BUCKETS - 1]);
    }
}
