//! The worker's view of an engine's contexts, and of which of its processes has each.
//!
//! A process loads a context when it is first called. Processes are filled in the order of first use, so that
//! functions which run together mostly share one.

use std::sync::Arc;

use dandelion_data::Reservation;
use dandelion_memory_domains::{Image, Pool};

use super::Launcher;
use crate::context_cache::ContextCache;
use crate::{BudgetShare, Chain, Function, host};

/// A process is told of its evictions with its next request, until they add up to this much memory for the engine.
const MAX_UNTOLD: usize = 16 << 20;

pub(super) struct Resident {
    pub process: usize,
    /// Its number in that process.
    pub number: usize,
    pub image: Arc<Image>,
}

pub(super) struct Contexts {
    cache: ContextCache<Resident>,
    /// One for each process that is running, by its index in the channel.
    processes: Vec<Option<Numbers>>,
    /// One for each of those but the first.
    permits: Vec<Reservation>,
    /// The memory of the contexts that have been evicted and not yet unloaded.
    untold: usize,
    /// The pool of the first function that the engine was given. It never holds another tenant's.
    pool: Option<Arc<Pool>>,
}

/// The context numbers of one process.
#[derive(Default)]
struct Numbers {
    /// Those that have been used and are free again; none from `next` on has been used.
    free: Vec<usize>,
    next: usize,
    /// Those that the process has yet to be told to unload.
    evicted: Vec<usize>,
    /// Its part of [`Contexts::untold`].
    untold: usize,
}

impl Numbers {
    fn residents(&self) -> usize {
        self.next - self.free.len() - self.evicted.len()
    }
}

impl Contexts {
    pub fn new(budget: BudgetShare, capacity: usize) -> Self {
        let (cache, (processes, permits)) =
            (ContextCache::new(budget, capacity), Default::default());
        Self { cache, processes, permits, untold: 0, pool: None }
    }

    pub fn contains(&self, function: &Function) -> bool {
        self.cache.contains(function)
    }

    pub fn is_warm(&self, function: &Function) -> bool {
        self.cache.is_warm(function)
    }

    pub fn pool(&mut self, function: &Function) -> &Arc<Pool> {
        self.pool.get_or_insert_with(|| function.pool().clone())
    }

    pub fn bytes(&self) -> usize {
        self.cache.bytes()
    }

    /// The context of `function`, which now counts as just used.
    #[inline]
    pub fn get(&mut self, function: &Function) -> Option<&Resident> {
        self.cache.get(function).map(|it| &*it)
    }

    /// The process that has the context of `function`, if there is more than one.
    pub fn one_of_several(&self, function: &Function) -> Option<usize> {
        (!self.permits.is_empty()).then(|| self.cache.peek(function))?.map(|it| it.process)
    }

    /// Records what a context takes after a call, and returns its image.
    #[inline]
    pub fn resize(&mut self, function: &Function, open_bytes: usize) -> Option<&Arc<Image>> {
        let resident = self.cache.resize(function, |_| open_bytes)?;
        Some(&resident.image)
    }

    /// Gives `function` a number in `process`.
    pub fn insert<L: Launcher>(
        &mut self,
        function: &Arc<Function>,
        process: usize,
        image: Arc<Image>,
    ) -> &Resident {
        let (numbers, bytes) = (self.processes[process].get_or_insert_default(), L::cost(&image));
        let number = numbers.free.pop().unwrap_or_else(|| {
            numbers.next += 1;
            numbers.next - 1
        });
        self.cache.insert(function, Resident { process, number, image }, bytes)
    }

    /// The running processes, each with how many contexts it has.
    pub fn loads(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let numbered = self.processes.iter().enumerate();
        numbered.filter_map(|(process, numbers)| Some((process, numbers.as_ref()?.residents())))
    }

    pub fn residents(&self, process: usize) -> usize {
        self.processes.get(process).and_then(Option::as_ref).map_or(0, Numbers::residents)
    }

    /// The process for a new context: `latest` or another that has room, or else the emptiest if there can be no
    /// more. `None` if one should be started.
    pub fn place<L: Launcher>(&self, latest: usize) -> Option<usize> {
        let has_room = self.loads().filter(|&(_, count)| count < L::PER_PROCESS);
        let with_room = has_room.map(|(process, _)| process).min_by_key(|&it| it != latest);
        let is_at_limit = || self.loads().count() >= L::PROCESSES || !host::has_optional_process();
        with_room.or_else(|| self.emptiest().filter(|_| is_at_limit()))
    }

    /// Whether [`Self::place`] is sure to find one, whatever other engines do meanwhile.
    pub fn needs_no_process<L: Launcher>(&self) -> bool {
        self.loads().any(|(_, count)| count < L::PER_PROCESS)
            || self.loads().count() >= L::PROCESSES
    }

    pub fn emptiest(&self) -> Option<usize> {
        self.loads().min_by_key(|&(_, count)| count).map(|(process, _)| process)
    }

    /// Notes that a process has been started. Any but the first needs a `permit`.
    pub fn add_process(&mut self, process: usize, permit: Option<Reservation>) {
        self.permits.extend(permit);
        self.processes.resize_with(self.processes.len().max(process + 1), || None);
        self.processes[process] = Some(Numbers::default());
    }

    /// Forgets a process that is gone, and its contexts.
    pub fn remove_process(&mut self, process: usize) {
        self.untold -= self.processes[process].take().map_or(0, |it| it.untold);
        self.permits.pop();
        self.cache.retain(|resident| resident.process != process);
    }

    /// Makes room before a batch. Nothing is evicted during one, so no context goes once it is in a request.
    /// An image may be freed at once, since its process unloads before it runs anything.
    #[inline]
    pub fn evict_for(&mut self, chains: &[Chain]) {
        self.evict(ContextCache::pop_orphan);
        if self.cache.is_over() {
            chains.iter().flatten().for_each(|call| _ = self.cache.get(&call.function));
        }
        self.evict(ContextCache::pop_excess);
    }

    #[inline]
    fn evict(&mut self, pop: impl Fn(&mut ContextCache<Resident>) -> Option<Resident>) {
        while let (before, Some(resident)) = (self.cache.bytes(), pop(&mut self.cache)) {
            self.note_eviction(resident, before - self.cache.bytes());
        }
    }

    /// Whether evicted contexts take too much memory to wait for their processes' next requests.
    pub fn must_unload(&self) -> bool {
        self.untold > MAX_UNTOLD
    }

    /// Evicts what an idle engine should not keep.
    pub fn shrink(&mut self) {
        self.cache.trim().into_iter().for_each(|resident| self.note_eviction(resident, 0));
    }

    fn note_eviction(&mut self, Resident { process, number, .. }: Resident, bytes: usize) {
        let numbers = self.processes[process].get_or_insert_default();
        numbers.evicted.push(number);
        numbers.untold += bytes;
        self.untold += bytes;
    }

    /// The processes that have contexts to unload.
    pub fn with_evictions(&self) -> Vec<usize> {
        let has_any = |it: &usize| self.processes[*it].iter().any(|it| !it.evicted.is_empty());
        (0..self.processes.len()).filter(has_any).collect()
    }

    /// The numbers that `process` is now told to unload.
    #[inline]
    pub fn take_evictions(&mut self, process: usize) -> &[usize] {
        let Numbers { free, evicted, untold, .. } = self.processes[process].get_or_insert_default();
        self.untold -= std::mem::take(untold);
        let before = free.len();
        free.append(evicted);
        &free[before..]
    }
}
