//! What a tenant has used.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dandelion_data::Set;

/// What a tenant has used since its dispatcher was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// How many runs have begun.
    pub runs: u64,
    /// How long it has had engines for, loading and copying included.
    pub engine_time: Duration,
    /// The bytes of the items that its runs were given, and that I/O functions gave them.
    pub bytes_in: u64,
    /// The bytes of the items that its runs gave, to their callers and to I/O functions.
    pub bytes_out: u64,
    /// The bytes that it stores now: its objects, its shared state, its records, and each of their files once.
    pub stored: usize,
}

#[derive(Default)]
pub(crate) struct Meters {
    pub runs: AtomicU64,
    pub bytes_in: Meter,
    pub bytes_out: Meter,
}

#[derive(Default)]
pub(crate) struct Meter(AtomicU64);

impl Meter {
    pub fn total(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn count(&self, sets: &[Set]) {
        self.0.fetch_add(sets.iter().flatten().map(|item| item.size() as u64).sum(), Relaxed);
    }
}
