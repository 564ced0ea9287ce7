//! The calls of a run that is being traced.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use dandelion_compute_drivers::Record;
use dandelion_data::Error;
use dandelion_data::wording::end_of;
use dandelion_registry::Entry;
use dandelion_run::{Site, Ticket};

use super::{Call, Parent, Trace};

/// This many failed calls are kept beyond the limit.
const EXTRA_FAILURES: usize = 16;

/// So are this many of the slowest, if they took at least this long.
const EXTRA_SLOW: usize = 100;
const SLOW: Duration = Duration::from_millis(1);

/// The most waits of one call. The last of those takes in all that follows.
const MAX_WAITS: usize = 200;

/// The most bytes of standard error that are kept of all calls that succeeded.
const MAX_STDERR: usize = 256 << 10;

pub(crate) struct Timeline {
    pub(super) trace: Trace,
    begun: Instant,
    limit: usize,
    is_exported: bool,
    /// Where the calls that are under way are in the trace.
    open: BTreeMap<Ticket, usize>,
    /// The size of the inputs of those that are being looked up in the cache.
    lookups: BTreeMap<Ticket, usize>,
    /// The slowest calls beyond the limit.
    slowest: Vec<Call>,
    stderr: [usize; 2],
    /// When the last call ended, and what it gave: the next of its chain begins with those.
    last: (Duration, usize),
}

/// How a call has ended.
pub(crate) struct CallEnd<'a> {
    pub backend: Option<&'static str>,
    pub worker: Option<u64>,
    pub at: Instant,
    pub record: &'a Record,
    pub error: Option<&'a Error>,
}

impl Timeline {
    pub(super) fn new(trace: Trace, begun: Instant, limit: usize, is_exported: bool) -> Self {
        Self {
            trace,
            begun,
            limit,
            is_exported,
            open: BTreeMap::new(),
            lookups: BTreeMap::new(),
            slowest: Vec::new(),
            stderr: [0; 2],
            last: Default::default(),
        }
    }

    /// Whether it keeps no further call, unless that fails or is slow.
    pub fn is_full(&self) -> bool {
        self.trace.calls.len() >= self.limit
    }

    /// Counts `calls` that have succeeded, if there is nothing more to note of them. Says whether it has.
    pub fn only_count(&mut self, calls: &[Record]) -> bool {
        let is_over =
            self.is_full() && self.open.is_empty() && calls.iter().all(|it| it.elapsed < SLOW);
        self.trace.call_count += if is_over { calls.len() } else { 0 };
        is_over
    }

    /// Notes that a call is ready. If the run ends before it does, the trace shows it as cancelled.
    pub fn begin(
        &mut self,
        (ticket, requester): (Ticket, Option<Ticket>),
        site: &Site<'_, Entry>,
        backend: Option<&'static str>,
        bytes_in: usize,
    ) {
        if !self.is_full() && !self.open.contains_key(&ticket) {
            self.open.insert(ticket, self.trace.calls.len());
            let parent = requester.and_then(|it| self.open.get(&it).copied());
            self.trace.calls.push(Call {
                backend,
                parent,
                ..call(site, self.begun.elapsed(), bytes_in)
            });
        }
    }

    /// Notes that a function with `calls` has had an engine for `elapsed` until `at`, and whether it then `waits`.
    pub fn segment(&mut self, ticket: Ticket, at: Instant, elapsed: Duration, waits: bool) {
        let Some(call) = self.open.get(&ticket).map(|&index| &mut self.trace.calls[index]) else {
            return;
        };
        let end = at.saturating_duration_since(self.begun).max(call.ready);
        match call.waits.last_mut() {
            Some([from, to]) => *to = end.saturating_sub(elapsed).max(*from),
            None => call.start = end.saturating_sub(elapsed).max(call.ready),
        }
        if waits && call.waits.len() < MAX_WAITS {
            call.waits.push([end, Duration::MAX]);
        }
    }

    /// Notes that a call is being looked up.
    pub fn begin_lookup(&mut self, ticket: Ticket, bytes_in: usize) {
        if self.lookups.len() < self.limit {
            self.lookups.insert(ticket, bytes_in);
        }
    }

    /// Notes that a call has ended. Of the calls of a chain, only the first has a `ticket`.
    pub fn end(&mut self, ticket: Option<Ticket>, site: &Site<'_, Entry>, call_end: CallEnd<'_>) {
        let CallEnd { backend, worker, at, record, error } = call_end;
        let (calls, end) = (&mut self.trace.calls, at.saturating_duration_since(self.begun));
        let start = end.saturating_sub(record.elapsed);
        let before = std::mem::replace(&mut self.last, (end, record.bytes));
        self.trace.call_count += 1;
        let call = match ticket.and_then(|ticket| self.open.remove(&ticket)) {
            Some(index) => &mut calls[index],
            None => {
                let (ready, bytes_in) =
                    ticket.map_or(before, |it| (start, self.lookups.remove(&it).unwrap_or(0)));
                let has_room = calls.len() < self.limit + error.map_or(0, |_| EXTRA_FAILURES);
                let list = match has_room {
                    true => calls,
                    false if make_room(&mut self.slowest, record.elapsed) => &mut self.slowest,
                    false => return,
                };
                list.push_mut(call(site, ready, bytes_in))
            }
        };
        (call.backend, call.worker, call.bytes_out) = (backend, worker, record.bytes);
        call.end = end.max(call.ready);
        match call.waits.last_mut() {
            Some([from, to]) => *to = call.end.clamp(*from, *to),
            None => call.start = start.max(call.ready),
        }
        call.asked = record.asked.words().collect();
        call.error = error.map(|error| error.detail().into());
        let stderr = error.and_then(Error::stderr).or(record.stderr.as_deref()).map(end_of);
        // Failed calls have their own allowance, so that the output of others cannot crowd out a
        // cause.
        let kept = &mut self.stderr[usize::from(error.is_some())];
        call.stderr = stderr.filter(|_| *kept < MAX_STDERR).map(String::from);
        *kept += stderr.map_or(0, str::len);
    }

    /// The `traceparent` for the requests of the call with this ticket, if traces are exported.
    pub fn parent_for(&self, ticket: Ticket) -> Option<Parent> {
        let span_id =
            self.open.get(&ticket).map_or(self.trace.id, |&index| self.trace.span_of(index));
        self.is_exported.then(|| Parent {
            state: self.trace.parent.as_ref().and_then(|parent| parent.state.clone()),
            trace_id: self.trace.trace_id,
            span_id,
            is_sampled: true,
        })
    }

    pub(super) fn finish(mut self, duration: Duration, is_suspended: bool) -> Trace {
        self.trace.call_count += self.open.len();
        for index in self.open.into_values() {
            let call = &mut self.trace.calls[index];
            (call.end, call.is_unfinished) = (duration, true);
            match call.waits.last_mut() {
                Some([_, to]) => *to = duration.min(*to),
                // Only an I/O call is known to have begun.
                None => call.start = if call.backend.is_none() { call.ready } else { duration },
            }
            call.error =
                (!is_suspended).then(|| "it was called off, or the run ended first".into());
        }
        self.slowest.sort_by_key(|call| call.start);
        self.trace.calls.append(&mut self.slowest);
        self.trace
    }
}

/// Whether a call that took `elapsed` is among the `slowest`. If so, there is then room for it.
fn make_room(slowest: &mut Vec<Call>, elapsed: Duration) -> bool {
    if elapsed < SLOW || slowest.len() < EXTRA_SLOW {
        return elapsed >= SLOW;
    }
    let fastest =
        slowest.iter().map(|it| it.end - it.start).enumerate().min_by_key(|&(_, time)| time);
    fastest
        .filter(|&(_, time)| time < elapsed)
        .map(|(index, _)| slowest.swap_remove(index))
        .is_some()
}

fn call(site: &Site<'_, Entry>, ready: Duration, bytes_in: usize) -> Call {
    let caller = site.caller.map(|(plan, position)| (plan.name.clone(), position.line));
    Call { function: site.callee.name.clone(), caller, ready, bytes_in, ..Call::default() }
}
