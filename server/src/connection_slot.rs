//! Divides `--max-connections` between tenants.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dandelion_data::{Budget, Reservation};

/// A connection's status under `--max-connections`.
pub(crate) struct ConnectionSlot {
    /// Whether it was accepted while the server was full, and has not been admitted since.
    is_over_limit: AtomicBool,
    /// The connection counts against the first tenant that is served on it.
    reservation: OnceLock<Reservation>,
}

impl ConnectionSlot {
    pub fn new(is_over_limit: bool) -> Self {
        Self { is_over_limit: is_over_limit.into(), reservation: OnceLock::new() }
    }

    pub fn is_over_limit(&self) -> bool {
        self.is_over_limit.load(Relaxed)
    }

    /// Whether a tenant with these `connections` may use this one. Even a full server lets each tenant
    /// have `guaranteed` connections, so that none can shut the others out by taking them all first.
    pub fn admits(&self, connections: &Budget, guaranteed: usize) -> bool {
        if self.reservation.get().is_none() {
            let mut reservation = connections.reservation();
            if reservation.grow(1).is_err()
                || (self.is_over_limit() && connections.used() > guaranteed)
            {
                return false;
            }
            self.reservation.get_or_init(|| reservation);
            self.is_over_limit.store(false, Relaxed);
        }
        true
    }
}
