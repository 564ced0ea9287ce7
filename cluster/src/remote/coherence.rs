//! Cache coherence for a worker's local copy of the names and objects, with no message on a call's
//! path.
//!
//! A change to them is answered once every other worker has caught up, or has lost its lease. So a
//! worker is current if it has caught up at some time in the present term of its lease.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use dandelion_data::Error;
use dandelion_executor::Executor;

use super::Remote;

#[derive(Default)]
pub(super) struct Freshness {
    /// How often this worker was told to catch up, and could not.
    misses: AtomicU64,
    /// The epoch in which it last began to catch up, and succeeded.
    confirmed: AtomicU64,
}

impl Remote {
    /// Catches up when another worker reports a change. If that fails, this worker is no longer
    /// current.
    pub(super) async fn on_change(&self, executor: &Executor) {
        if self.confirm(executor).await.is_err() {
            self.freshness.misses.fetch_add(1, SeqCst);
        }
    }

    /// Rises whenever this worker may have missed a change. `None` while it may be missing one.
    fn epoch(&self) -> Option<u64> {
        Some(self.tenant.lease()? + self.freshness.misses.load(SeqCst))
    }

    /// Whether this worker has caught up in the present epoch.
    pub(super) fn is_confirmed(&self) -> bool {
        self.epoch() == Some(self.freshness.confirmed.load(SeqCst))
    }

    /// Catches up with the replicated state, and with the names in it.
    pub(super) async fn confirm(&self, executor: &Executor) -> Result<(), Error> {
        let (epoch, registry) = (self.epoch(), executor.registry.clone());
        executor.state.catch_up().await?;
        blocking::unblock(move || registry.refresh()).await?;
        self.freshness.confirmed.fetch_max(epoch.unwrap_or(0), SeqCst);
        Ok(())
    }
}
