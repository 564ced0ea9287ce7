//! Counts of all runs, since the worker started.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dandelion_data::Code;

use super::{RateLimit, Tracer};

/// The bounds of the histogram double from this many microseconds, up to about a minute.
const FINEST: u64 = 8;
const BUCKETS: usize = 25;

#[derive(Default)]
pub(super) struct Totals {
    nanoseconds: AtomicU64,
    /// The last has no bound.
    buckets: [AtomicU64; BUCKETS],
    errors: [AtomicU64; Code::ALL.len()],
}

/// The counts of one name, since it was registered.
#[derive(Default)]
pub(crate) struct NameMeter {
    runs: AtomicU64,
    failures: AtomicU64,
    nanoseconds: AtomicU64,
    pub(super) limits: [RateLimit; 2],
}

/// A snapshot of one tenant's counts.
pub struct Counts {
    /// A histogram: each upper bound in seconds, and how many runs took between it and the one
    /// before.
    pub durations: Vec<(f64, u64)>,
    /// The sum of all runs' times.
    pub seconds: f64,
    /// How many runs have failed, by code.
    pub errors: Vec<(Code, u64)>,
    /// How many are under way.
    pub in_flight: usize,
    /// The counts of each name that has been invoked.
    pub names: Vec<NameCounts>,
}

/// The counts of one name, since it was registered.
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

impl Totals {
    pub fn count(&self, name: &NameMeter, duration: Duration, error: Option<Code>) {
        let nanoseconds = u64::try_from(duration.as_nanos()).unwrap_or(0);
        let bucket = nanoseconds.div_ceil(FINEST * 1000).next_power_of_two().ilog2() as usize;
        self.buckets[bucket.min(BUCKETS - 1)].fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
        name.runs.fetch_add(1, Relaxed);
        name.nanoseconds.fetch_add(nanoseconds, Relaxed);
        if let Some(code) = error {
            name.failures.fetch_add(1, Relaxed);
            self.errors[code as usize].fetch_add(1, Relaxed);
        }
    }
}

impl NameMeter {
    pub(super) fn mean(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds.load(Relaxed) / self.runs.load(Relaxed).max(1))
    }
}

impl Tracer {
    pub(crate) fn counts<'a>(
        &self,
        names: impl Iterator<Item = (&'a str, &'a NameMeter)>,
        in_flight: usize,
    ) -> Counts {
        let totals = &self.totals;
        let seconds = |nanoseconds: &AtomicU64| nanoseconds.load(Relaxed) as f64 / 1e9;
        let bound =
            |bucket| if bucket + 1 == BUCKETS { f64::MAX } else { (FINEST << bucket) as f64 / 1e6 };
        let names = names.filter(|(_, meter)| meter.runs.load(Relaxed) > 0).map(|(name, meter)| {
            NameCounts {
                name: name.into(),
                runs: meter.runs.load(Relaxed),
                failures: meter.failures.load(Relaxed),
                seconds: seconds(&meter.nanoseconds),
            }
        });
        Counts {
            durations: totals
                .buckets
                .iter()
                .enumerate()
                .map(|(bucket, count)| (bound(bucket), count.load(Relaxed)))
                .collect(),
            seconds: seconds(&totals.nanoseconds),
            errors: Code::ALL.map(|code| (code, totals.errors[code as usize].load(Relaxed))).into(),
            in_flight,
            names: names.collect(),
        }
    }
}
