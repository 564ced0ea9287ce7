//! One count of the bytes that requests, responses and runs hold at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::units::Size;

/// A limit on bytes held, shared by all its clones.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: usize,
    used: AtomicUsize,
}

/// A share of a [`Budget`], given back when dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

/// A [`Reservation`] could not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} of data do not fit in the worker's data budget of {}", Size::of(*.wanted), Size::of(*.limit))]
pub struct Exhausted {
    /// The size that the reservation would have had.
    pub wanted: usize,
    /// The size of the whole budget.
    pub limit: usize,
}

impl Exhausted {
    /// Whether trying again cannot help, because it would not fit in an idle worker either.
    pub fn is_final(&self) -> bool {
        self.wanted > self.limit
    }
}

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { limit, used: AtomicUsize::new(0) }))
    }

    /// A reservation of nothing yet.
    pub fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// The bytes reserved now.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }
}

impl Reservation {
    /// Adds `bytes`, or changes nothing.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Holds exactly `bytes` from now on, or changes nothing. Shrinking cannot fail.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        let Account { limit, used } = &*self.budget.0;
        if bytes != self.bytes {
            used.fetch_update(Relaxed, Relaxed, |used| {
                (used - self.bytes).checked_add(bytes).filter(|total| total <= limit)
            })
            .map_err(|_| Exhausted { wanted: bytes, limit: *limit })?;
            self.bytes = bytes;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 {
            self.budget.0.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reservations_share_the_limit_and_give_back() {
        let budget = Budget::new(100);
        let (mut first, mut second) = (budget.reservation(), budget.reservation());
        first.grow(70).unwrap();
        assert!(!second.grow(31).unwrap_err().is_final());
        assert!(first.grow(usize::MAX).unwrap_err().is_final());
        second.grow(30).unwrap();
        first.resize(10).unwrap();
        drop(second);
        assert_eq!(budget.used(), 10);
    }
}
