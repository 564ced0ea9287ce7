//! Memory accounting for the bytes that requests, responses and runs hold at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::units::Size;

/// A parent budget may exceed its limit by the limit divided by this, on behalf of children that hold little.
const OVERDRAFT: usize = 4;

/// A limit on bytes held, shared by all its clones.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

#[derive(Debug)]
struct Account {
    limit: usize,
    used: AtomicUsize,
    parent: Option<Budget>,
    /// The budgets within this one.
    children: Mutex<Vec<Weak<Account>>>,
}

/// A share of a [`Budget`], released when dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

/// A [`Reservation`] could not grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} of data do not fit in the data budget of {}", Size::of(*.wanted), Size::of(*.limit))]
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
        Self::with_parent(limit, None)
    }

    /// A child budget of `limit` bytes, each of which also counts in `parent`.
    ///
    /// However much the others hold, each child and the parent itself can always reserve an equal share of a
    /// quarter of the parent's limit. So the parent may be exceeded by that quarter.
    pub fn within(parent: &Self, limit: usize) -> Self {
        let child = Self::with_parent(limit, Some(parent.clone()));
        parent.children().push(Arc::downgrade(&child.0));
        child
    }

    fn with_parent(limit: usize, parent: Option<Self>) -> Self {
        Self(Arc::new(Account { limit, used: 0.into(), parent, children: Mutex::default() }))
    }

    fn children(&self) -> MutexGuard<'_, Vec<Weak<Account>>> {
        let mut children = self.0.children.lock().unwrap_or_else(PoisonError::into_inner);
        children.retain(|child| child.strong_count() > 0);
        children
    }

    /// The most bytes that can be reserved.
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// Resizes a reservation from `before` bytes to `after`, or fails and changes nothing. `child` is the
    /// budget that the reservation belongs to, if that is not this one. It has counted the change already.
    fn change(&self, before: usize, after: usize, child: Option<&Self>) -> Result<(), Exhausted> {
        let Account { limit, used, parent, .. } = &*self.0;
        let parent = || parent.as_ref().map_or(Ok(()), |it| it.change(before, after, Some(self)));
        if after <= before {
            used.fetch_sub(before - after, Relaxed);
            return parent();
        }
        let more = after - before;
        let add = |most: usize| {
            used.fetch_update(Relaxed, Relaxed, |used| {
                used.checked_add(more).filter(|&sum| sum <= most)
            })
            .is_ok()
        };
        if !(add(*limit)
            || self.fits_overdraft(more, child) && add(limit.saturating_add(limit / OVERDRAFT)))
        {
            return Err(Exhausted { wanted: after, limit: *limit });
        }
        parent().inspect_err(|_| _ = used.fetch_sub(more, Relaxed))
    }

    /// Whether `child`, or else this budget's own reservations, would stay within one share of the overdraft
    /// with `more` bytes.
    #[cold]
    fn fits_overdraft(&self, more: usize, child: Option<&Self>) -> bool {
        let children = self.children();
        let own = || {
            let theirs =
                children.iter().filter_map(Weak::upgrade).map(|child| child.used.load(Relaxed));
            theirs.fold(self.used(), usize::saturating_sub).saturating_add(more)
        };
        let share = self.limit() / OVERDRAFT / (children.len() + 1);
        !children.is_empty() && child.map_or_else(own, Self::used) <= share
    }

    /// Whether a quarter of it would still be free with `bytes` more.
    pub fn can_spare(&self, bytes: usize) -> bool {
        let Account { limit, parent, .. } = &*self.0;
        self.used().saturating_add(bytes) <= limit - limit / 4
            && parent.as_ref().is_none_or(|parent| parent.can_spare(bytes))
    }

    /// An empty reservation, which can grow.
    pub fn reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    /// The bytes reserved now.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }
}

impl Reservation {
    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `bytes`, or fails and changes nothing.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Holds exactly `bytes` from now on, or fails and changes nothing. Shrinking cannot fail.
    pub fn resize(&mut self, bytes: usize) -> Result<(), Exhausted> {
        if bytes != self.bytes {
            self.budget.change(self.bytes, bytes, None)?;
            self.bytes = bytes;
        }
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = self.resize(0);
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

        let child = Budget::within(&budget, 95);
        let mut third = child.reservation();
        assert_eq!([96, 91].map(|bytes| third.resize(bytes).unwrap_err().limit), [95, 100]);
        third.resize(90).unwrap();
        assert_eq!((child.used(), budget.used()), (90, 100));
    }

    #[test]
    fn children_that_fill_a_budget_leave_the_others_a_share() {
        let whole = Budget::new(120);
        let [greedy, modest] = [120, 30].map(|limit| Budget::within(&whole, limit));
        let [mut all, mut some, mut own] = [&greedy, &modest, &whole].map(Budget::reservation);
        all.grow(120).unwrap();
        for other in [&mut some, &mut own] {
            other.grow(10).unwrap();
            assert!(!other.grow(1).unwrap_err().is_final());
        }
        all.resize(110).unwrap();
        assert!(all.grow(1).is_err());
        assert_eq!(whole.used(), 130);
    }
}
