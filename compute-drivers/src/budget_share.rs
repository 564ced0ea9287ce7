//! Divides the memory budget for idle contexts among the engines.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One engine's part of a budget: an even share among those that keep anything, and whatever the others
/// leave unused. An engine that has borrowed returns the excess at its next batch or trim.
#[derive(Debug)]
pub struct BudgetShare {
    budget: Arc<Budget>,
    used: usize,
}

#[derive(Debug)]
struct Budget {
    total: usize,
    used: AtomicUsize,
    holders: AtomicUsize,
}

impl BudgetShare {
    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// The most that this engine may keep just now.
    pub(crate) fn limit(&self) -> usize {
        let Budget { total, used, holders } = &*self.budget;
        let others = used.load(Relaxed).saturating_sub(self.used);
        total.saturating_sub(others).max(total / holders.load(Relaxed).max(1))
    }

    pub(crate) fn is_exceeded(&self) -> bool {
        self.used > self.limit()
    }

    /// Records that something of `before` bytes now takes `after`.
    pub(crate) fn change(&mut self, before: usize, after: usize) {
        // A hot call changes nothing, and so writes nothing that other engines read.
        if before != after {
            let held = usize::from(self.used > 0);
            self.used = self.used - before + after;
            self.budget.used.fetch_add(after.wrapping_sub(before), Relaxed);
            self.budget.holders.fetch_add(usize::from(self.used > 0).wrapping_sub(held), Relaxed);
        }
    }

    pub(crate) fn clear(&mut self) {
        self.change(self.used, 0);
    }
}

/// The first part of a budget of this many bytes.
impl From<usize> for BudgetShare {
    fn from(bytes: usize) -> Self {
        Self {
            budget: Arc::new(Budget { total: bytes, used: 0.into(), holders: 0.into() }),
            used: 0,
        }
    }
}

/// Another engine's part of the same budget.
impl Clone for BudgetShare {
    fn clone(&self) -> Self {
        Self { budget: self.budget.clone(), used: 0 }
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unused_share_can_be_borrowed_until_it_is_needed() {
        let mut borrower = BudgetShare::from(100);
        let mut lender = borrower.clone();
        borrower.change(0, 90);
        assert!(!borrower.is_exceeded());
        lender.change(0, 50);
        assert!(borrower.is_exceeded() && !lender.is_exceeded());
        drop(lender);
        assert!(!borrower.is_exceeded());
    }
}
