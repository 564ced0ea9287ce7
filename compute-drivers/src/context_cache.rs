//! An LRU cache of the contexts that one engine keeps between calls.

use std::sync::{Arc, Weak};

use lru::LruCache;

use crate::{BudgetShare, Function};

/// A context, or a call's outputs, of up to this size can be reset or copied in about a millisecond.
pub(crate) const QUICK_BYTES: usize = 4 << 20;

pub(crate) struct ContextCache<T> {
    entries: LruCache<u64, Entry<T>>,
    budget: BudgetShare,
    capacity: usize,
}

struct Entry<T> {
    context: T,
    bytes: Bytes,
    function: Weak<Function>,
}

/// The memory that a context takes.
#[derive(Clone, Copy)]
struct Bytes {
    /// Its image, and what the kernel needs.
    fixed: usize,
    /// What its calls have touched.
    open: usize,
}

impl Bytes {
    fn total(self) -> usize {
        self.fixed + self.open
    }
}

impl<T> ContextCache<T> {
    /// Room for `capacity` contexts within `budget`.
    pub fn new(budget: BudgetShare, capacity: usize) -> Self {
        Self { entries: LruCache::unbounded(), budget, capacity }
    }

    pub fn bytes(&self) -> usize {
        self.budget.used()
    }

    pub fn contains(&self, function: &Function) -> bool {
        self.entries.contains(&function.id())
    }

    /// Whether `function` has a context, and one that is quick to reset.
    pub fn is_warm(&self, function: &Function) -> bool {
        self.entries.peek(&function.id()).is_some_and(|entry| entry.bytes.open <= QUICK_BYTES)
    }

    pub fn peek(&self, function: &Function) -> Option<&T> {
        self.entries.peek(&function.id()).map(|entry| &entry.context)
    }

    /// The context of `function`, which now counts as just used.
    pub fn get(&mut self, function: &Function) -> Option<&mut T> {
        match self.is_latest(function) {
            true => self.latest(),
            false => self.entries.get_mut(&function.id()).map(|entry| &mut entry.context),
        }
    }

    /// The context that was used last.
    pub fn latest(&mut self) -> Option<&mut T> {
        self.entries.iter_mut().next().map(|(_, entry)| &mut entry.context)
    }

    /// Calls of one function mostly come in a row, and this is quicker than a hash.
    fn is_latest(&self, function: &Function) -> bool {
        self.entries.peek_mru().is_some_and(|(&id, _)| id == function.id())
    }

    pub fn insert(&mut self, function: &Arc<Function>, context: T, fixed: usize) -> &mut T {
        self.remove(function);
        self.budget.change(0, fixed);
        let entry =
            Entry { context, bytes: Bytes { fixed, open: 0 }, function: Arc::downgrade(function) };
        &mut self.entries.get_or_insert_mut(function.id(), || entry).context
    }

    /// Records how much of the context of `function` is open now, and returns that context.
    pub fn resize(
        &mut self,
        function: &Function,
        open: impl FnOnce(&T) -> usize,
    ) -> Option<&mut T> {
        let entry = match self.is_latest(function) {
            true => self.entries.iter_mut().next()?.1,
            false => self.entries.peek_mut(&function.id())?,
        };
        let open = open(&entry.context);
        self.budget.change(std::mem::replace(&mut entry.bytes.open, open), open);
        Some(&mut entry.context)
    }

    pub fn remove(&mut self, function: &Function) {
        self.take(function.id());
    }

    /// Whether there are too many contexts, or they take too much. One alone never does, so that a
    /// function larger than the budget is not loaded anew for each call.
    pub fn is_over(&self) -> bool {
        self.entries.len() > self.capacity || self.budget.is_exceeded() && self.entries.len() > 1
    }

    /// Evicts the oldest context, if the cache is over its limits or nothing can call its function.
    pub fn pop_excess(&mut self) -> Option<T> {
        let (&oldest, entry) = self.entries.peek_lru()?;
        if self.is_over() || entry.function.strong_count() == 0 { self.take(oldest) } else { None }
    }

    /// Evicts the context used last, if nothing can call its function any more.
    pub fn pop_orphan(&mut self) -> Option<T> {
        let (&newest, entry) = self.entries.peek_mru()?;
        if entry.function.strong_count() == 0 { self.take(newest) } else { None }
    }

    /// Evicts all that an idle engine should not keep.
    pub fn trim(&mut self) -> Vec<T> {
        let limit = self.budget.limit();
        let is_needless = |entry: &Entry<T>| {
            entry.function.upgrade().is_none_or(|it| it.is_superseded())
                || entry.bytes.total() > limit
        };
        let ids: Vec<u64> = self
            .entries
            .iter()
            .filter(|(_, entry)| is_needless(entry))
            .map(|(&id, _)| id)
            .collect();
        let mut contexts: Vec<T> = ids.into_iter().filter_map(|id| self.take(id)).collect();
        contexts.extend(std::iter::from_fn(|| self.pop_excess()));
        contexts
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        let others = self.entries.iter().filter(|(_, entry)| !keep(&entry.context));
        Vec::from_iter(others.map(|(&id, _)| id)).into_iter().for_each(|id| _ = self.take(id));
    }

    #[cfg(target_os = "linux")]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[cfg(target_os = "linux")]
    pub fn pop_oldest(&mut self) -> Option<T> {
        self.take(*self.entries.peek_lru()?.0)
    }

    /// Evicts all but the `count` contexts that were used last.
    #[cfg(target_os = "linux")]
    pub fn truncate(&mut self, count: usize) {
        while self.len() > count && self.pop_oldest().is_some() {}
    }

    #[cfg(target_os = "linux")]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.budget.clear();
    }

    fn take(&mut self, id: u64) -> Option<T> {
        let entry = self.entries.pop(&id)?;
        self.budget.change(entry.bytes.total(), 0);
        Some(entry.context)
    }
}
