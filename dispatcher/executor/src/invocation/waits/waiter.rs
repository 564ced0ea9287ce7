//! One call of a function that has `calls`: its requests, and the choice of when to resume it and with what.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use dandelion_abi::wait::{MAX_PENDING, Records, Resumption, Wait};
use dandelion_compute_drivers::{Call, Continuation, wall_clock};
use dandelion_data::{Bytes, Cancel};

use super::history::History;
use super::messages::digest;
use crate::invocation::journal::Delivery;

/// Roughly the memory of a waiter, and of each of its requests beyond their bytes.
const WEIGHT: usize = 1024;

pub(super) struct Waiter {
    /// The call as it first went to an engine.
    pub first: Call,
    pub backend: usize,
    pub history: History,
    /// For how long it has had engines.
    pub used: Duration,
    /// The end of what it has printed before its last wait.
    pub stderr: String,
    /// Whether the time at which it started has been passed to the journal.
    pub has_noted_start: bool,
    /// Its last delivery with the id of that wait, until it is known whether the journal needs that, and whether the
    /// journal does in any case.
    pub unlogged: Option<(u128, Delivery, bool)>,
    /// Set unless it is with an engine.
    pub waiting: Option<Waiting>,
    /// How many times it has waited.
    pub waits: usize,
    pub next_number: usize,
    /// A request is in one of these until the function has its reply.
    pub unstarted: BTreeMap<usize, Bytes>,
    pub started: BTreeMap<usize, Started>,
    replies: BTreeMap<usize, Bytes>,
    /// The id of each call of `system_Await` whose reply it has not been given, by its number. Only in a durable run.
    pub awaits: BTreeMap<usize, u128>,
    /// How many of those that have started are [brief](Started::is_brief).
    pub brief: usize,
    /// The bytes of the requests that have not started, and of the replies.
    bytes: usize,
    /// When it was last resumed, and for how long it had waited by then.
    resumed: Option<u64>,
    waited: u64,
    /// Whether a run that resumes could not tell how its last wait ended without a record of that.
    was_open: bool,
    /// A hash of all that has decided its course: which replies came when, and the times that it has used.
    pub course: u128,
}

/// What is kept of a request that is under way.
#[derive(Clone, Copy)]
pub(super) struct Started {
    /// Whether it is an I/O call that ends within seconds. Any other may last for days.
    pub is_brief: bool,
    /// Whether it may change something.
    pub is_effect: bool,
}

pub(super) struct Waiting {
    continuation: Continuation,
    pub id: u128,
    pub timeout: Option<u64>,
    pub is_ending: bool,
    since: Instant,
    /// Whether it is a wait of a durable run with no [brief](Started::is_brief) request.
    pub is_long: bool,
    /// Whether a run that resumes could tell how this wait ended with no record of that.
    is_implied: bool,
    /// How it ended in an earlier attempt, and which of those replies are not here yet.
    pub logged: Option<(Delivery, BTreeSet<usize>)>,
    /// For how long it has lasted, once it is over.
    pub lasted: Option<u64>,
    pub timer: Option<Cancel>,
}

impl Waiter {
    pub fn new(first: Call, backend: usize) -> Self {
        let (history, used, unstarted, started, replies, awaits) = Default::default();
        Self {
            first,
            backend,
            history,
            used,
            stderr: String::new(),
            has_noted_start: false,
            unlogged: None,
            waiting: None,
            waits: 0,
            next_number: 0,
            unstarted,
            started,
            replies,
            awaits,
            brief: 0,
            bytes: 0,
            resumed: None,
            waited: 0,
            was_open: false,
            course: 0,
        }
    }

    pub fn memory(&self) -> usize {
        self.first.function.interface().memory
    }

    pub fn weight(&self) -> usize {
        let continuation = self.waiting.as_ref().map_or(0, |it| it.continuation.weight());
        continuation
            + self.history.weight()
            + self.bytes
            + self.stderr.len()
            + WEIGHT * (1 + self.outstanding())
    }

    pub fn outstanding(&self) -> usize {
        self.unstarted.len() + self.started.len() + self.replies.len()
    }

    /// The number of the request that is the timer of the present wait. The function's own count up from 0.
    pub fn timer_number(&self) -> usize {
        usize::MAX - self.waits
    }

    /// The numbers of the first request and of the timer of its next wait.
    pub fn next_numbers(&self) -> [usize; 2] {
        [self.next_number, self.timer_number() - 1]
    }

    /// Takes a wait, and returns the requests that it cancels. Returns `None` if it is forged.
    pub fn begin_wait(
        &mut self,
        id: u128,
        wait: Wait<'_>,
        continuation: Continuation,
    ) -> Option<Vec<usize>> {
        let (Wait { timeout, is_ending, mut records }, mut cancelled) = (wait, Vec::new());
        for (number, request) in records.by_ref() {
            if request.is_empty() {
                cancelled.extend(self.forget(number).then_some(number));
            } else if number == self.next_number && self.outstanding() < MAX_PENDING {
                self.next_number += 1;
                // A copy, since an item that outlives the others must not keep all of them in memory.
                self.add_request(number, Bytes::copy_from_slice(request));
            } else {
                return None;
            }
        }
        self.waits += 1;
        let (since, is_implied) = (Instant::now(), timeout.is_none() && self.outstanding() == 1);
        let (is_long, logged, lasted, timer) = Default::default();
        self.waiting = Some(Waiting {
            continuation,
            id,
            timeout,
            is_ending,
            since,
            is_long,
            is_implied,
            logged,
            lasted,
            timer,
        });
        (records.0.is_empty() && (is_ending || timeout.is_some() || self.outstanding() > 0))
            .then_some(cancelled)
    }

    fn extend_course(&mut self, numbers: impl Iterator<Item = u64>) {
        let bytes = self.course.to_le_bytes().into_iter().chain(numbers.flat_map(u64::to_le_bytes));
        self.course = digest(&Vec::from_iter(bytes));
    }

    /// Adds to its course the time at which it started and that of its last resuming, as far as those are logged.
    pub fn note_times(&mut self, has_used_start: bool, has_used_resuming: bool) {
        let start = self.first.preset.as_ref().and_then(|it| it.time).filter(|_| has_used_start);
        let last = self.resumed.filter(|_| has_used_resuming || self.was_open);
        let waited = last.map(|_| self.waited);
        self.extend_course([start, last, waited].into_iter().flatten());
    }

    pub fn add_request(&mut self, number: usize, request: Bytes) {
        self.bytes += request.len();
        self.unstarted.insert(number, request);
    }

    pub fn take_request(&mut self, number: usize) -> Option<Bytes> {
        self.unstarted.remove(&number).inspect(|request| self.bytes -= request.len())
    }

    pub fn note_started(&mut self, number: usize, started: Started) {
        self.brief += usize::from(started.is_brief);
        self.started.insert(number, started);
    }

    /// Forgets a request, and returns whether it was under way.
    pub fn forget(&mut self, number: usize) -> bool {
        self.take_request(number);
        self.bytes -= self.replies.remove(&number).map_or(0, |reply| reply.len());
        self.started.remove(&number).inspect(|it| self.brief -= usize::from(it.is_brief)).is_some()
    }

    pub fn has_reply(&self, number: usize) -> bool {
        self.replies.contains_key(&number)
    }

    pub fn add_reply(&mut self, number: usize, reply: Bytes) {
        self.forget(number);
        self.bytes += reply.len();
        self.replies.insert(number, reply);
        if let Some(Waiting { logged: Some((_, missing)), .. }) = &mut self.waiting {
            missing.remove(&number);
        }
    }

    /// Ends the wait if what it waits for has come, or if its time `is_up`. Returns whether it has just ended.
    pub fn end_wait_if_over(&mut self, is_up: bool) -> bool {
        let is_up = is_up || self.has_reply(self.timer_number());
        let Some(waiting) = self.waiting.as_mut().filter(|it| it.lasted.is_none()) else {
            return false;
        };
        let is_over = match &waiting.logged {
            Some((_, missing)) => missing.is_empty(),
            None if waiting.is_ending => self.started.is_empty(),
            None => is_up || !self.replies.is_empty(),
        };
        if !is_over {
            return false;
        }
        // A wait that may last for days may have begun before a restart, so it counts from the last logged time.
        let last = self.resumed.or(self.first.preset.as_ref().and_then(|it| it.time));
        let since_last =
            last.filter(|_| waiting.is_long).map(|time| wall_clock().saturating_sub(time));
        let elapsed = since_last
            .unwrap_or_else(|| waiting.since.elapsed().as_nanos().try_into().unwrap_or(u64::MAX));
        // A reply that has come first must not find its time-out expired.
        let lasted = waiting
            .timeout
            .map_or(elapsed, |it| if is_up { it } else { elapsed.min(it.saturating_sub(1)) });
        waiting.lasted = Some(lasted);
        waiting.timer.take().inspect(Cancel::set);
        true
    }

    /// The call that goes on after a wait that has ended.
    pub fn resume(&mut self) -> Option<Call> {
        let timer = self.timer_number();
        let Waiting { continuation, id, timeout, is_ending, is_implied, logged, lasted, .. } =
            self.waiting.take()?;
        let delivery = logged.map(|(delivery, _)| delivery).unwrap_or_else(|| {
            let waited = self.waited.saturating_add(lasted.unwrap_or(0));
            let delivery = Delivery {
                time: wall_clock(),
                waited,
                replies: self.choose_replies(is_ending, timeout.is_some() && lasted == timeout),
            };
            self.unlogged = (!is_ending).then(|| (id, delivery.clone(), !is_implied));
            delivery
        });
        (self.resumed, self.waited) = (Some(delivery.time), delivery.waited);
        self.was_open = !is_implied;
        // Only the waits of a durable run have ids.
        if id != 0 {
            self.extend_course(delivery.replies.iter().map(|&it| it as u64));
        }
        let mut bytes = Vec::from(Resumption::header(delivery.time, delivery.waited));
        for (number, reply) in
            delivery.replies.iter().filter_map(|it| self.replies.remove_entry(it))
        {
            self.bytes -= reply.len();
            self.awaits.remove(&number);
            if number != timer {
                Records::write(number, &reply, |piece| bytes.extend_from_slice(piece));
            }
        }
        self.forget(timer);
        let resumption = Bytes::from(bytes.into_boxed_slice());
        self.history.end_wait(&resumption);
        Some(Call::resuming(continuation, resumption, self.used))
    }

    /// The replies to deliver now: the first, and as many more as leave the function room to read them.
    /// If its time `is_up`, it may be about to give up on a signal, so that is held back until its next wait.
    fn choose_replies(&self, is_ending: bool, is_up: bool) -> Vec<usize> {
        let mut total = 0;
        let fits = |(index, (_, reply)): &(usize, (_, &Bytes))| {
            total += reply.len();
            !is_ending && (*index == 0 || total <= self.memory() / 8)
        };
        let replies = self.replies.iter().filter(|(it, _)| !is_up || !self.awaits.contains_key(it));
        replies.enumerate().take_while(fits).map(|(_, (&number, _))| number).collect()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.waiting.iter().flat_map(|it| &it.timer).for_each(Cancel::set);
    }
}
