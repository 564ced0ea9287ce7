//! Counts the worker's mappings of contexts. Its allocator aborts if the kernel refuses one more.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Its image, its memory and its table of runs.
const PER_CONTEXT: usize = 3;

/// Linux's default for `vm.max_map_count`.
const DEFAULT_LIMIT: usize = 65_530;

static USED: AtomicUsize = AtomicUsize::new(0);

/// Those of one context.
pub(super) struct Mappings(());

impl Mappings {
    pub fn new() -> Self {
        USED.fetch_add(PER_CONTEXT, Relaxed);
        Self(())
    }

    /// Whether the contexts of all engines and tenants have half of the worker's.
    pub fn are_scarce() -> bool {
        static LIMIT: LazyLock<usize> = LazyLock::new(|| {
            let text = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
            text.trim().parse().unwrap_or(DEFAULT_LIMIT)
        });
        USED.load(Relaxed) > *LIMIT / 2
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        USED.fetch_sub(PER_CONTEXT, Relaxed);
    }
}
