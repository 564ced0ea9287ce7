//! Accounts for what a tenant keeps on disk.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use dandelion_data::units::Size;

/// The least disk space that a file takes.
const BLOCK: usize = 4 << 10;

/// The bytes that a tenant's registrations, objects and shared state take, under one quota.
///
/// Each of the three updates its own counter, and reads the others to find how much room is left.
#[derive(Debug)]
pub struct Space {
    quota: Option<usize>,
    /// The bytes that the tenant's registrations take.
    pub registered: AtomicUsize,
    pub(crate) objects: AtomicUsize,
    pub(crate) state: AtomicU64,
}

impl Space {
    /// Starts with all counters at zero.
    pub fn new(quota: Option<usize>) -> Self {
        Self { quota, registered: 0.into(), objects: 0.into(), state: 0.into() }
    }

    /// The most bytes that may be stored.
    pub fn quota(&self) -> Option<usize> {
        self.quota
    }

    /// The bytes that objects and shared state take.
    pub fn data(&self) -> usize {
        self.objects.load(Relaxed) + Size(self.state.load(Relaxed)).bytes()
    }

    /// The bytes that are stored in all.
    pub fn used(&self) -> usize {
        self.registered.load(Relaxed) + self.data()
    }

    /// The size that the shared state may grow to.
    pub(crate) fn room_for_state(&self) -> u64 {
        let others = self.registered.load(Relaxed) + self.objects.load(Relaxed);
        self.quota.map_or(u64::MAX, |quota| quota.saturating_sub(others) as u64)
    }
}

/// The bytes that an object of this size is charged against the quota.
pub(crate) fn charge(size: usize) -> usize {
    size.max(BLOCK)
}
