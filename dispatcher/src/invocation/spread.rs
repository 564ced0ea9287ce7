//! Spreads a run's heavy calls over a cluster.
//!
//! A call waits here until the worker that the `plan` names has room, so that late news still counts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::task::Context;
use std::time::Duration;

use dandelion_compute_drivers::{Chain, Input};
use dandelion_data::{Bytes, LARGE, Set};

use super::Invocation;
use super::waits::{Waits, count, next, wait};
use crate::registry::{ELSEWHERE, Edition, Entry};
use crate::remote::plan::{Need, Part, Seat, Verdict, plan};
use crate::remote::{self, Called, MAX_MESSAGE, Worker};
use crate::run::Ticket;
use crate::{Code, Error};

/// A call that is likely to take less is not worth a message.
const HEAVY: Duration = Duration::from_micros(500);

/// The seconds that a function is taken to need before it has run.
const UNKNOWN: f64 = 0.002;

/// The most calls that wait here.
const MAX_UNPLACED: usize = 256;

/// Where a run's calls may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Anywhere,
    /// Elsewhere only if this worker has no backend for them.
    HereIfAble,
    Here,
}

#[derive(Default)]
pub(super) struct Spread<'a> {
    unplaced: Vec<Ready>,
    /// The worker that has each call, and the seconds that it is to take.
    placed: BTreeMap<Ticket, (u64, f64)>,
    away: Waits<'a, (Ready, Option<Called>)>,
    /// Workers that were lost, or refused.
    shunned: HashSet<u64>,
    /// By the function's name: its edition, and the seconds that it last took elsewhere.
    editions: HashMap<String, Bytes>,
    times: HashMap<String, f64>,
}

struct Ready {
    ticket: Ticket,
    backend: usize,
    chain: Chain,
    parts: Vec<Part>,
    /// Whether its small items fit in a message.
    can_travel: bool,
}

impl Spread<'_> {
    pub fn is_idle(&self) -> bool {
        self.unplaced.is_empty() && count(&self.away) == 0
    }

    pub fn is_full(&self) -> bool {
        self.unplaced.len() >= MAX_UNPLACED
    }

    pub fn end(&mut self, ticket: Ticket) {
        self.placed.remove(&ticket);
    }
}

pub(super) fn inputs(chain: &Chain) -> impl Iterator<Item = &Set> {
    let first = chain.first().into_iter().flat_map(|call| &call.inputs);
    first.filter_map(|input| if let Input::Set(set) = input { Some(set) } else { None })
}

impl<'a> Invocation<'a> {
    /// Takes a chain whose first call may be better made elsewhere, and gives any other back.
    pub(super) fn offer(
        &mut self,
        ticket: Ticket,
        backend: usize,
        mut chain: Chain,
    ) -> Option<Chain> {
        let Some(remote) = &self.shared.remote else { return Some(chain) };
        let items = || inputs(&chain).flatten();
        let is_heavy = || {
            chain[0].function.estimate().is_none_or(|it| it >= HEAVY)
                && self.run.site(ticket).caller.is_some()
        };
        let has_data = || items().any(|item| item.size() >= LARGE && item.reference().is_some());
        let may_go = || {
            self.reach == Reach::Anywhere
                && (is_heavy() || has_data())
                && remote.peers.workers().len() > 1
        };
        if backend != ELSEWHERE && !may_go() {
            return Some(chain);
        }
        let (mut parts, mut loose, mut small) = (Vec::new(), 0, 0);
        for item in items() {
            small += 64
                + item.name().len()
                + Some(item.data().len()).filter(|&it| it < LARGE).unwrap_or(0);
            loose += item.data().len();
            // A worker fetches all of an object, for any part of it.
            if let Some(object) =
                item.reference().map(|it| &it.object).filter(|it| it.size() >= LARGE)
            {
                let stored =
                    || self.shared.state.read_now(|view| view.object(object.id())).ok().flatten();
                let holders =
                    object.lender().map(|it| vec![it]).or_else(|| Some(stored()?.holders));
                parts.push((object.size(), holders.unwrap_or_default().into()));
            }
        }
        parts.push((loose, [remote.me][..].into()));
        chain.truncate(1);
        let ready = Ready { ticket, backend, chain, parts, can_travel: small <= MAX_MESSAGE };
        self.spread.get_or_insert_default().unplaced.push(ready);
        None
    }

    /// Starts each call whose best worker has room. Says whether any were no longer wanted, which may
    /// leave the run with nothing to wait for.
    pub(super) fn place(&mut self) -> Result<bool, Error> {
        let Some((remote, mut spread)) = self.shared.remote.as_ref().zip(self.spread.take()) else {
            return Ok(false);
        };
        let (workers, scheduler) = (remote.peers.workers(), &self.shared.scheduler);
        let me = Worker {
            id: remote.me,
            engines: scheduler.seats(),
            wait_seconds: scheduler.expected_wait().as_secs_f64(),
            ..Worker::default()
        };
        let others = workers
            .iter()
            .filter(|it| it.id != me.id && !it.is_leaving && !spread.shunned.contains(&it.id));
        let all: Vec<_> = [&me].into_iter().chain(others).collect();
        let seat = |&&Worker { id, engines, wait_seconds: wait, .. }: &&Worker| {
            let own = spread.placed.values().filter(|it| it.0 == id);
            let (calls, seconds) =
                own.fold((0, 0.0), |(calls, seconds), it| (calls + 1, seconds + it.1));
            Seat { worker: id, is_here: id == me.id, engines, wait, calls, seconds }
        };
        let mut seats: Vec<_> = all.iter().map(seat).collect();

        let mut calls = std::mem::take(&mut spread.unplaced);
        let unwanted = calls.extract_if(.., |ready| !self.run.wants(ready.ticket)).count();
        // Those with data have the least choice, and free memory when they end.
        calls.sort_by_key(|ready| ready.parts.iter().all(|&(size, _)| size < LARGE));
        let callee = |ready: &Ready| self.run.site(ready.ticket).callee;
        let needs = calls.iter().map(|ready| {
            let estimate = || Some(ready.chain[0].function.estimate()?.as_secs_f64());
            let seconds = spread.times.get(&callee(ready).name).copied().or_else(estimate);
            Need { seconds: seconds.unwrap_or(UNKNOWN), parts: &ready.parts }
        });
        let is_able = |call: usize, seat: usize| match seat {
            0 => calls[call].backend != ELSEWHERE,
            _ => calls[call].can_travel && callee(&calls[call]).could_run_on(&all[seat].backends),
        };
        let verdicts =
            plan(&mut seats, &needs.collect::<Vec<_>>(), is_able, remote.peers.places_at_random());

        for (ready, verdict) in calls.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Wait => spread.unplaced.push(ready),
                Verdict::Nowhere => {
                    let site = self.run.site(ready.ticket);
                    return Err(site.blame(nowhere(site.callee, &ready, &workers)));
                }
                Verdict::Go(seat, seconds) => {
                    spread.placed.insert(ready.ticket, (all[seat].id, seconds));
                    match seat {
                        0 => self.start_here(ready.ticket, ready.backend, ready.chain),
                        _ => self.send(&mut spread, all[seat].id, ready)?,
                    }
                }
            }
        }
        self.spread = Some(spread);
        Ok(unwanted > 0)
    }

    fn send(&self, spread: &mut Spread<'a>, worker: u64, ready: Ready) -> Result<(), Error> {
        let (catalog, name) = (self.run.catalog(), self.run.site(ready.ticket).callee.name.clone());
        if !spread.editions.contains_key(&name) {
            let entry = catalog.get(&name).ok_or_else(|| catalog.not_found("function", &name))?;
            spread.editions.insert(name.clone(), Edition::of(catalog, entry)?.records);
        }
        let (shared, records, ticket) = (self.shared, spread.editions[&name].clone(), ready.ticket);
        self.client.never_shed();
        spread.away.get_or_insert_default().push(wait(&self.run, ticket, async move {
            let called = remote::call(
                shared,
                worker,
                records,
                &name,
                inputs(&ready.chain).cloned().collect(),
                ready.chain[0].preset.as_deref().copied(),
            );
            let called = called.await;
            (ready, called)
        }));
        Ok(())
    }

    /// Takes what other workers have answered, and says whether there was any. A call that was not made
    /// is placed again.
    pub(super) fn take_answers(&mut self, context: &mut Context<'_>) -> Result<bool, Error> {
        let mut any = false;
        while let Some(spread) = &mut self.spread
            && let Some((ticket, answer)) = next(&mut spread.away, context)
        {
            any = true;
            let worker = spread.placed.remove(&ticket).map(|(worker, _)| worker);
            let Some((ready, called)) = answer.filter(|_| self.run.wants(ticket)) else { continue };
            let Some(Called { result, backend, elapsed, reading }) = called else {
                spread.shunned.extend(worker);
                spread.unplaced.insert(0, ready);
                continue;
            };
            if result.is_ok() {
                spread
                    .times
                    .insert(self.run.site(ticket).callee.name.clone(), elapsed.as_secs_f64());
            }
            self.tally.note_backend(backend);
            reading.inspect(|&reading| self.note_reading(ticket, reading));
            self.note_end(
                ticket,
                (backend.or(Some("elsewhere")), worker),
                elapsed,
                result.as_deref(),
            );
            match result {
                Ok(outputs) => self.run.complete(ticket, 1, outputs.into())?,
                Err(error) => {
                    self.take_failure(ticket, self.run.site(ticket).blame(error.clone()), &error)?
                }
            }
        }
        Ok(any)
    }
}

fn nowhere(entry: &Entry, ready: &Ready, workers: &[Worker]) -> Error {
    let (code, cause) = match workers.iter().any(|it| entry.could_run_on(&it.backends)) {
        false => {
            (Code::InvalidFunction, "no other worker has a backend for it; start one that has")
        }
        true if !ready.can_travel => {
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
