//! Charges the responses of one call to the worker's budget.

use std::sync::Arc;

use dandelion_buffers::Buffers;
use dandelion_data::{Exhausted, Reservation};
use parking_lot::Mutex;

/// One reservation for all the small bodies and heads of a call, so that [`Exhausted::is_final`]
/// judges their total.
pub(crate) struct Meter {
    held: Mutex<Reservation>,
    /// Where large bodies are stored.
    pub(crate) buffers: Arc<Buffers>,
}

/// The bytes charged for one attempt. They are refunded on drop, unless they are kept.
pub(crate) struct Charge<'a> {
    meter: &'a Meter,
    bytes: usize,
}

impl Meter {
    pub(crate) fn new(buffers: Arc<Buffers>) -> Self {
        Self { held: Mutex::new(buffers.memory().reservation()), buffers }
    }

    pub(crate) fn charge(&self) -> Charge<'_> {
        Charge { meter: self, bytes: 0 }
    }
}

impl Charge<'_> {
    pub(crate) fn add(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.meter.held.lock().grow(bytes)?;
        self.bytes += bytes;
        Ok(())
    }

    pub(crate) fn remove(&mut self, count: usize) {
        let mut held = self.meter.held.lock();
        let left = held.bytes() - count;
        self.bytes -= count;
        // Shrinking cannot fail.
        let _ = held.resize(left);
    }

    /// Leaves the bytes charged for as long as the meter lives.
    pub(crate) fn keep(mut self) {
        self.bytes = 0;
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.remove(self.bytes);
    }
}
