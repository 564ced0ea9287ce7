//! One count of the bytes that requests, responses and runs hold at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::units::Size;

/// By this part of its limit, a budget that has others within it can be exceeded for those that hold little.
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
    parts: Mutex<Vec<Weak<Account>>>,
}

/// A share of a [`Budget`], given back when dropped.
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

    /// A budget of `limit` bytes, each of which also counts in `parent`.
    ///
    /// However much the others hold, it can always have an equal share of a quarter of the parent's limit, and
    /// so can the parent itself. So the parent may be exceeded by that quarter.
    #[doc(hidden)]
    pub fn within(parent: &Self, limit: usize) -> Self {
        let part = Self::with_parent(limit, Some(parent.clone()));
        parent.parts().push(Arc::downgrade(&part.0));
        part
    }

    fn with_parent(limit: usize, parent: Option<Self>) -> Self {
        Self(Arc::new(Account { limit, used: 0.into(), parent, parts: Mutex::default() }))
    }

    fn parts(&self) -> MutexGuard<'_, Vec<Weak<Account>>> {
        let mut parts = self.0.parts.lock().unwrap_or_else(PoisonError::into_inner);
        parts.retain(|part| part.strong_count() > 0);
        parts
    }

    /// The most bytes that can be reserved.
    #[doc(hidden)]
    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// Makes a reservation of `before` bytes one of `after`, or changes nothing. If it is a `part`'s, that
    /// has counted it already.
    fn change(&self, before: usize, after: usize, part: Option<&Self>) -> Result<(), Exhausted> {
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
            || self.is_assured(more, part) && add(limit.saturating_add(limit / OVERDRAFT)))
        {
            return Err(Exhausted { wanted: after, limit: *limit });
        }
        parent().inspect_err(|_| _ = used.fetch_sub(more, Relaxed))
    }

    /// Whether `part`, or else this budget's own user, keeps to its share of the overdraft with `more`.
    #[cold]
    fn is_assured(&self, more: usize, part: Option<&Self>) -> bool {
        let parts = self.parts();
        let own = || {
            let theirs = parts.iter().filter_map(Weak::upgrade).map(|part| part.used.load(Relaxed));
            theirs.fold(self.used(), usize::saturating_sub).saturating_add(more)
        };
        let share = self.limit() / OVERDRAFT / (parts.len() + 1);
        !parts.is_empty() && part.map_or_else(own, Self::used) <= share
    }

    /// Whether a quarter of it would still be free with `bytes` more.
    #[doc(hidden)]
    pub fn can_spare(&self, bytes: usize) -> bool {
        let Account { limit, parent, .. } = &*self.0;
        self.used().saturating_add(bytes) <= limit - limit / 4
            && parent.as_ref().is_none_or(|parent| parent.can_spare(bytes))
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
    /// The bytes that it holds.
    #[doc(hidden)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Adds `bytes`, or changes nothing.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Exhausted> {
        self.resize(self.bytes.saturating_add(bytes))
    }

    /// Holds exactly `bytes` from now on, or changes nothing. Shrinking cannot fail.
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

        let part = Budget::within(&budget, 95);
        let mut third = part.reservation();
        assert_eq!([96, 91].map(|bytes| third.resize(bytes).unwrap_err().limit), [95, 100]);
        third.resize(90).unwrap();
        assert_eq!((part.used(), budget.used()), (90, 100));
    }

    #[test]
    fn parts_that_fill_a_budget_leave_the_others_a_share() {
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
