//! Counts the memory mappings that contexts take in the worker.
//!
//! At `vm.max_map_count` every `mmap` fails, and the allocator then aborts the worker. Large items may take
//! half of that, so contexts stop at a quarter.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The worker maps a context's image, its memory and its table of open pages.
const PER_CONTEXT: usize = 3;

/// Linux's default for `vm.max_map_count`.
const DEFAULT_LIMIT: usize = 65_530;

static USED: AtomicUsize = AtomicUsize::new(0);

/// Counts one context's mappings for as long as it lives.
pub(super) struct Mappings(());

impl Mappings {
    pub fn new() -> Self {
        USED.fetch_add(PER_CONTEXT, Relaxed);
        Self(())
    }

    /// Whether the contexts of all engines and tenants together take over a quarter of `vm.max_map_count`.
    pub fn are_scarce() -> bool {
        static LIMIT: LazyLock<usize> = LazyLock::new(|| {
            let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
            text.trim().parse().unwrap_or(DEFAULT_LIMIT)
        });
        USED.load(Relaxed) > *LIMIT / 4
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        USED.fetch_sub(PER_CONTEXT, Relaxed);
    }
}
