//! Bounds the requests in flight, and so the descriptors that they hold.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use super::per_key::PerKey;
use crate::request::Destination;

pub(super) struct Slots {
    all: Semaphore,
    each: PerKey<Destination, Semaphore>,
    /// One destination's limit: three quarters of the total, so that a stalled one leaves room for
    /// the others.
    share: usize,
}

/// The right to have one request in flight. Neither semaphore is ever closed, so both are `Some`.
pub(super) struct Slot<'a> {
    _destination: Option<OwnedSemaphorePermit>,
    _all: Option<SemaphorePermit<'a>>,
}

impl Slots {
    pub(super) fn new(limit: usize) -> Self {
        let limit = limit.clamp(1, Semaphore::MAX_PERMITS);
        Self { all: Semaphore::new(limit), each: PerKey::new(), share: limit - limit / 4 }
    }

    /// Waits for a slot. A destination's backlog waits in its own queue, not in the common one.
    pub(super) async fn take(&self, destination: &Destination) -> Slot<'_> {
        let own: Arc<Semaphore> = self.each.share(destination, || Semaphore::new(self.share));
        Slot { _destination: own.acquire_owned().await.ok(), _all: self.all.acquire().await.ok() }
    }
}
