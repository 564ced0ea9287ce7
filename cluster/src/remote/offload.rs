//! Places one run's heavy calls on the cluster's workers, and sends them there.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::Chain;
use dandelion_data::{Bytes, Code, Error, LARGE};
use dandelion_executor::{Executor, Offload, Placement, ReadyCall, Worker, first_inputs};
use dandelion_registry::{Catalog, ELSEWHERE, Entry, PinnedVersion};
use dandelion_run::Ticket;

use super::Remote;
use super::plan::{Candidate, Decision, Demand, Part, plan};
use super::wire::MAX_MESSAGE;

/// A call that is likely to take less is not worth a message.
const HEAVY: Duration = Duration::from_micros(500);

/// The seconds that a function is taken to need before it has run.
const UNKNOWN: f64 = 0.002;

/// The most calls that wait here.
const MAX_UNPLACED: usize = 256;

pub(super) struct Placer<'a> {
    remote: Arc<Remote>,
    executor: Arc<Executor>,
    catalog: &'a Catalog,
    unplaced: Vec<Unplaced<'a>>,
    /// The worker that has each call, and the seconds that it is expected to take.
    placed: BTreeMap<Ticket, (u64, f64)>,
    /// Workers that were lost, or refused a call.
    excluded: HashSet<u64>,
    /// By the function's name: the records of its pinned version, and the seconds that it last took elsewhere.
    records: HashMap<String, Bytes>,
    times: HashMap<String, f64>,
}

struct Unplaced<'a> {
    call: ReadyCall<'a>,
    /// Where its inputs are.
    parts: Vec<Part>,
    /// Whether its small items fit in a message.
    can_travel: bool,
}

/// Whether the first call of `chain` is a slow step of a composition, or reads a large object.
pub(super) fn is_worth_moving(chain: &Chain, is_step: bool) -> bool {
    let mut items = first_inputs(chain).flatten();
    is_step && chain[0].function.estimate().is_none_or(|it| it >= HEAVY)
        || items.any(|item| item.size() >= LARGE && item.reference().is_some())
}

impl<'a> Placer<'a> {
    pub fn new(remote: Arc<Remote>, executor: Arc<Executor>, catalog: &'a Catalog) -> Self {
        let (unplaced, placed, excluded, records, times) = Default::default();
        Self { remote, executor, catalog, unplaced, placed, excluded, records, times }
    }

    /// Finds out which workers have the inputs of `call`.
    fn locate(&self, call: ReadyCall<'a>) -> Unplaced<'a> {
        let (mut parts, mut local, mut small) = (Vec::new(), 0, 0);
        for item in first_inputs(&call.chain).flatten() {
            small += 64
                + item.name().len()
                + Some(item.data().len()).filter(|&it| it < LARGE).unwrap_or(0);
            local += item.data().len();
            // A worker fetches all of an object, for any part of it.
            if let Some(object) =
                item.reference().map(|it| &it.object).filter(|it| it.size() >= LARGE)
            {
                let stored = || {
                    self.executor.state.read_local(|view| view.object(object.id())).ok().flatten()
                };
                let holders =
                    object.remote_holder().map(|it| vec![it]).or_else(|| Some(stored()?.holders));
                parts.push((object.size(), holders.unwrap_or_default().into()));
            }
        }
        parts.push((local, [self.remote.me][..].into()));
        Unplaced { call, parts, can_travel: small <= MAX_MESSAGE }
    }

    /// A decision for each of `calls`. The first of the `workers` is this one.
    fn decide(&self, calls: &[Unplaced<'a>], workers: &[&Worker]) -> Vec<Decision> {
        let candidate = |&&Worker { id, engines, wait_seconds: wait, .. }: &&Worker| {
            let own = self.placed.values().filter(|it| it.0 == id);
            let (calls, seconds) =
                own.fold((0, 0.0), |(calls, seconds), it| (calls + 1, seconds + it.1));
            Candidate { worker: id, is_here: id == self.remote.me, engines, wait, calls, seconds }
        };
        let mut candidates: Vec<_> = workers.iter().map(candidate).collect();
        let demands = calls.iter().map(|Unplaced { call, parts, .. }| {
            let estimate = || Some(call.chain[0].function.estimate()?.as_secs_f64());
            let seconds = self.times.get(&call.callee.name).copied().or_else(estimate);
            Demand { seconds: seconds.unwrap_or(UNKNOWN), parts }
        });
        let is_able = |call: usize, candidate: usize| {
            let Unplaced { call, can_travel, .. } = &calls[call];
            match candidate {
                0 => call.backend != ELSEWHERE,
                _ => *can_travel && call.callee.could_run_on(&workers[candidate].backends),
            }
        };
        plan(
            &mut candidates,
            &demands.collect::<Vec<_>>(),
            is_able,
            self.remote.tenant.places_at_random(),
        )
    }

    fn send(&mut self, worker: u64, call: ReadyCall<'a>) -> Result<Placement<'a>, Error> {
        let (catalog, name) = (self.catalog, &call.callee.name);
        if !self.records.contains_key(name) {
            let entry = catalog.get(name).ok_or_else(|| catalog.not_found("function", name))?;
            self.records.insert(name.clone(), PinnedVersion::of(catalog, entry)?.records);
        }
        let (remote, executor) = (self.remote.clone(), self.executor.clone());
        let records = self.records[name].clone();
        Ok(Placement::Remote(Box::pin(async move {
            let inputs = first_inputs(&call.chain).cloned().collect();
            let preset = call.chain[0].preset.as_deref().copied();
            let made = remote.call(&executor, worker, records, name, inputs, preset).await;
            made.ok_or_else(|| Box::new(call))
        })))
    }
}

impl<'a> Offload<'a> for Placer<'a> {
    fn push(&mut self, call: ReadyCall<'a>) {
        self.unplaced.push(self.locate(call));
    }

    fn retry(&mut self, call: ReadyCall<'a>) {
        self.excluded.extend(self.placed.remove(&call.ticket).map(|(worker, _)| worker));
        self.unplaced.insert(0, self.locate(call));
    }

    fn is_empty(&self) -> bool {
        self.unplaced.is_empty()
    }

    fn is_full(&self) -> bool {
        self.unplaced.len() >= MAX_UNPLACED
    }

    fn place(&mut self, is_wanted: &dyn Fn(Ticket) -> bool) -> Vec<(Ticket, Placement<'a>)> {
        let (live, scheduler) = (self.remote.tenant.workers(), &self.executor.scheduler);
        let me = Worker {
            id: self.remote.me,
            engines: scheduler.slots(),
            wait_seconds: scheduler.expected_wait().as_secs_f64(),
            ..Worker::default()
        };
        let others = live
            .iter()
            .filter(|it| it.id != me.id && !it.is_leaving && !self.excluded.contains(&it.id));
        let workers: Vec<_> = [&me].into_iter().chain(others).collect();

        let mut calls = std::mem::take(&mut self.unplaced);
        let unwanted = calls.extract_if(.., |it| !is_wanted(it.call.ticket));
        let mut placements: Vec<_> =
            unwanted.map(|it| (it.call.ticket, Placement::Dropped)).collect();
        // Those with data go first: they have the least choice, and free memory when they end.
        calls.sort_by_key(|call| call.parts.iter().all(|&(size, _)| size < LARGE));
        let decisions = self.decide(&calls, &workers);
        for (unplaced, decision) in calls.into_iter().zip(decisions) {
            let ticket = unplaced.call.ticket;
            let placement = match decision {
                Decision::Wait => {
                    self.unplaced.push(unplaced);
                    continue;
                }
                Decision::Nowhere => Placement::Failed(nowhere(&unplaced, &live)),
                Decision::Go(candidate, seconds) => {
                    self.placed.insert(ticket, (workers[candidate].id, seconds));
                    match candidate {
                        0 => Placement::Here(unplaced.call),
                        _ => self
                            .send(workers[candidate].id, unplaced.call)
                            .unwrap_or_else(Placement::Failed),
                    }
                }
            };
            placements.push((ticket, placement));
        }
        placements
    }

    fn end(&mut self, ticket: Ticket) {
        self.placed.remove(&ticket);
    }

    fn observe(&mut self, function: &Entry, elapsed: Duration) {
        self.times.insert(function.name.clone(), elapsed.as_secs_f64());
    }
}

fn nowhere(unplaced: &Unplaced<'_>, workers: &[Worker]) -> Error {
    let entry = unplaced.call.callee;
    let (code, cause) = match workers.iter().any(|it| entry.could_run_on(&it.backends)) {
        false => {
            (Code::InvalidFunction, "no other worker has a backend for it; start one that has")
        }
        true if !unplaced.can_travel => {
            (Code::LimitExceeded, "over 32MiB of small items cannot go to another; pass fewer")
        }
        true => (
            Code::Overloaded,
            "the workers that might have been lost, or refused it; try again shortly",
        ),
    };
    Error::new(code, format!("`{}` cannot run on this worker, and {cause}", entry.name))
        .of_function(&entry.name)
}
