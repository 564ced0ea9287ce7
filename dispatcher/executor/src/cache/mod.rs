//! One tenant's cache of results, with single-flight: identical calls that run at the same time are
//! made once.
//!
//! The first run to want a result *claims* it, and the others wait for that run. The claim on a
//! composition may itself wait for other claims, which could deadlock. So a run never waits for a
//! run that is waiting for it, and computes the result a second time instead.

mod format;
mod key;
mod storage;

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use blake3::Hash;
use dandelion_buffers::Buffers;
use dandelion_data::{Error, Outputs};
use dandelion_store::state::Replication;
use event_listener::Event;
use parking_lot::Mutex;
use storage::ResultStore;

pub use key::key;

pub(crate) struct Cache {
    pub limit: usize,
    results: Arc<ResultStore>,
    flights: Mutex<Flights>,
    next_run: AtomicU64,
}

/// Identifies a run in the wait-for graph.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Requester(u64);

#[derive(Default)]
struct Flights {
    by_key: HashMap<Hash, Arc<Flight>>,
    /// The wait-for graph: for each run, how many of each other run's compositions it is waiting
    /// for.
    waits: HashMap<Requester, HashMap<Requester, usize>>,
}

/// A call that is under way.
struct Flight {
    run: Requester,
    /// Holds `None` if the claim was dropped.
    result: OnceLock<Option<Result<Outputs, Error>>>,
    has_ended: Event,
}

pub(crate) enum Found<'a> {
    /// It was cached, or an identical call has just ended with this.
    Result(Result<Outputs, Error>),
    Nothing(Claim<'a>),
}

/// The duty to compute a result. If it is dropped, one of the waiting runs takes it over.
pub(crate) struct Claim<'a> {
    cache: &'a Cache,
    key: Hash,
    /// `None` if another run has the same claim.
    flight: Option<Arc<Flight>>,
}

/// An edge of the wait-for graph, which is removed when this is dropped.
struct Wait<'a>(&'a Cache, Requester, Requester);

impl Cache {
    /// A cache of up to `limit` bytes, which are kept in the data folder if there is one.
    pub fn new(
        folder: Option<&Path>,
        limit: usize,
        buffers: Arc<Buffers>,
        replication: Option<Arc<dyn Replication>>,
    ) -> Self {
        let results = Arc::new(ResultStore::new(folder, limit, buffers, replication));
        Self { limit, results, flights: Mutex::default(), next_run: AtomicU64::new(0) }
    }

    /// Gives `take` the bytes of each result that is kept here. This blocks.
    pub fn each_result(&self, take: impl FnMut(&mut dyn Read)) {
        self.results.each(take);
    }

    pub fn new_requester(&self) -> Requester {
        Requester(self.next_run.fetch_add(1, Relaxed))
    }

    /// The result for `key`, or else the claim to it. `may_wait` says whether computing it can
    /// involve other claims. A run must not look up a key that it has claimed.
    pub async fn find(&self, key: Hash, run: Requester, may_wait: bool) -> Found<'_> {
        let claim = loop {
            if let Some(outputs) = self.results.in_memory(&key) {
                return Found::Result(Ok(outputs));
            }
            let (flight, _wait) = match self.claim(key, run, may_wait) {
                Ok(claim) => break claim,
                Err(other) => other,
            };
            let has_ended = flight.has_ended.listen();
            if flight.result.get().is_none() {
                has_ended.await;
            }
            if let Some(Some(result)) = flight.result.get() {
                return Found::Result(result.clone());
            }
        };
        // Another run may have stored it between the lookup and the claim.
        let kept = match self.results.in_memory(&key) {
            None => self.results.on_disk(key).await,
            kept => kept,
        };
        let Some(outputs) = kept else { return Found::Nothing(claim) };
        claim.share(Ok(outputs.clone()));
        Found::Result(Ok(outputs))
    }

    /// Claims `key`, or returns the flight to wait for.
    fn claim(
        &self,
        key: Hash,
        run: Requester,
        may_wait: bool,
    ) -> Result<Claim<'_>, (Arc<Flight>, Option<Wait<'_>>)> {
        let flights = &mut *self.flights.lock();
        let flight = match flights.by_key.entry(key) {
            Entry::Occupied(flight) => flight.get().clone(),
            Entry::Vacant(slot) => {
                let flight = Flight { run, result: OnceLock::new(), has_ended: Event::new() };
                return Ok(Claim {
                    cache: self,
                    key,
                    flight: Some(slot.insert(flight.into()).clone()),
                });
            }
        };
        if may_wait && flights.is_waiting_for(flight.run, run) {
            return Ok(Claim { cache: self, key, flight: None });
        }
        let wait = may_wait.then(|| {
            *flights.waits.entry(run).or_default().entry(flight.run).or_default() += 1;
            Wait(self, run, flight.run)
        });
        Err((flight, wait))
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.results.flush();
    }
}

impl Flights {
    /// Whether `run` is `other`, or waits for it through any number of runs.
    fn is_waiting_for(&self, run: Requester, other: Requester) -> bool {
        let (mut seen, mut next) = (HashSet::from([run]), vec![run]);
        while let Some(run) = next.pop() {
            let awaited = self.waits.get(&run).into_iter().flat_map(HashMap::keys);
            next.extend(awaited.filter(|&&run| seen.insert(run)));
        }
        seen.contains(&other)
    }
}

impl Claim<'_> {
    /// Caches the outputs, and gives them to those who wait.
    pub fn keep(self, outputs: &Outputs) {
        self.cache.results.put(self.key, outputs);
        self.share(Ok(outputs.clone()));
    }

    /// Gives those who wait a result that is not to be cached.
    pub fn share(self, result: Result<Outputs, Error>) {
        if let Some(flight) = &self.flight {
            flight.result.get_or_init(|| Some(result));
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some(flight) = &self.flight {
            self.cache.flights.lock().by_key.remove(&self.key);
            flight.result.get_or_init(|| None);
            flight.has_ended.notify(usize::MAX);
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Self(cache, run, other) = self;
        let waits = &mut cache.flights.lock().waits;
        let Some(awaited) = waits.get_mut(run) else { return };
        match awaited.get_mut(other) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = awaited.remove(other),
        }
        if awaited.is_empty() {
            waits.remove(run);
        }
    }
}
