//! Sees one trip through: replies become reports, and a call that overstays is stopped.

use std::time::{Duration, Instant};

use dandelion_abi::Data;
use dandelion_abi::channel::{CHANNEL, REPLY_WORDS};
use dandelion_abi::fault::Fault;
use dandelion_abi::wire::Reader;
use dandelion_abi::{Sink, WORD};
use dandelion_memory_domains::Remarks;

use super::memory::Channel;
use super::request::{Contexts, StartTimes};
use super::{Launcher, Link};
use crate::collector::Collector;
use crate::failure::Stop;
use crate::shelf::Shelf;
use crate::{
    Allowance, Cause, Chain, Engine, Failure, FailureKind, Function, Record, Report, Trip,
};

/// How long an engine may take to unload and reset contexts, or to write outputs to disk, before it is killed.
const HOUSEKEEPING: Duration = Duration::from_secs(120);

/// How long it has to heed an interrupt.
const GRACE: Duration = Duration::from_millis(100);

pub(crate) struct Driver<L: Launcher> {
    launcher: L,
    /// `None` until first needed, and after the process is lost.
    channel: Option<Channel<L::Link>>,
    contexts: Contexts,
    shelf: Shelf,
    trip: Progress,
}

#[derive(Default)]
struct Progress {
    /// How many calls the engine may still get to, those that have replied included.
    calls: usize,
    is_recalled: bool,
    times: StartTimes,
    /// How many calls have replied, and how long their replies are.
    replied: usize,
    read: usize,
    /// The chain that is under way, its report so far, and where its latest outputs lie.
    chain: usize,
    report: Report,
    outputs: std::ops::Range<usize>,
    /// Which call was last seen running, and when first.
    seen: Option<(usize, Instant)>,
    /// Whether that was in its function, rather than before or after.
    is_inside: bool,
    /// Why the running call has been interrupted, and when.
    stopping: Option<(Stop, Instant)>,
    has_heeded: bool,
    /// When the running call was last paused, and for how long it has been in all.
    paused_at: Option<Instant>,
    paused: Duration,
}

impl<L: Launcher> Driver<L> {
    pub fn new(launcher: L, budget: Allowance) -> Self {
        let contexts = Contexts::new(budget, L::CAPACITY);
        Self {
            launcher,
            channel: None,
            contexts,
            shelf: Shelf::default(),
            trip: Progress::default(),
        }
    }

    /// Reads the new replies. Gives `None` if one makes no sense.
    fn harvest(&mut self, chains: &[Chain], reports: &mut Vec<Report>) -> Option<()> {
        let (replies, trip) = (self.channel.as_ref()?.replies(), &mut self.trip);
        let mut unread = Reader(replies.get(trip.read..)?);
        while let Some(
            [cause, value, instruction, ticks, open_bytes, asked, stderr_len, outputs_len],
        ) = unread.words()
        {
            let outputs = unread.bytes(outputs_len)?;
            let remarks = Remarks { stderr: unread.bytes(stderr_len)?, printed: &[], asked };
            let chain = chains.get(trip.chain)?;
            let call = chain.get(trip.report.records.len())?;
            let (function, time) = (&call.function, call.time(trip.times.of(trip.replied)));
            let open_bytes = Some(open_bytes).filter(|&it| it <= CHANNEL)?;
            let image = self.contexts.resize(function, open_bytes)?;
            let elapsed =
                self.launcher.duration(ticks).saturating_sub(std::mem::take(&mut trip.paused));
            function.observe(elapsed);
            if cause == 0 {
                trip.report.records.reserve(chain.len() - trip.report.records.len());
                let bytes = size_of_sets(Reader(outputs));
                trip.report.records.push(Record { bytes, ..Record::new(elapsed, time, remarks) });
                trip.outputs =
                    trip.read + REPLY_WORDS * WORD..trip.read + REPLY_WORDS * WORD + outputs_len;
            } else if cause == Cause::NeedsCopies.number() {
                // The trip has ended, and this call counts as not begun.
                function.give_copies();
                (trip.calls, trip.is_recalled, trip.read) = (trip.replied, true, replies.len());
                break;
            } else {
                let failure = match (Cause::from_number(cause)?, trip.stopping) {
                    (Cause::Interrupted, Some((stop, _)))
                        if trip.seen.is_some_and(|(call, _)| call == trip.replied) =>
                    {
                        trip.has_heeded = true;
                        Failure::stopped(stop, function)
                    }
                    (cause, _) => Failure::fault(Fault { cause, value, instruction }, image),
                };
                let failure = failure.with_remarks(Remarks { printed: outputs, ..remarks });
                (trip.report.failure, trip.report.failed_after) = (Some(failure), elapsed);
                trip.report.failed_time = time;
            }
            trip.replied += 1;
            trip.read = replies.len() - unread.0.len();
            if cause != 0 || trip.report.records.len() == chain.len() {
                reports.push(trip.close_chain(replies, &mut self.shelf));
            }
        }
        Some(())
    }

    /// Ends the trip, and the chain that is under way with `failure`.
    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Trip {
        let trip = &mut self.trip;
        trip.report.failure = trip.report.failure.take().or(failure);
        if trip.report.failure.is_some() || !trip.report.records.is_empty() {
            let replies = self.channel.as_ref().map_or(&[][..], Channel::replies);
            reports.push(trip.close_chain(replies, &mut self.shelf));
        }
        self.shelf.clear();
        Trip::Ended
    }

    /// Ends the trip and the engine process. The call that was running, if any, is to blame.
    fn give_up(&mut self, chains: &[Chain], reason: &str, reports: &mut Vec<Report>) -> Trip {
        let failure = self.running(chains).map(|function| match self.trip.stopping {
            Some((stop, _))
                if self.trip.seen.is_some_and(|(call, _)| call == self.trip.replied) =>
            {
                Failure::stopped(stop, function)
            }
            _ => Failure::lost(reason),
        });
        self.end(failure, reports);
        self.lose_engine();
        Trip::Ended
    }

    fn lose_engine(&mut self) {
        self.channel = None;
        self.contexts.clear();
    }

    /// The function of the first call without a reply, if the engine may get to it.
    fn running<'a>(&self, chains: &'a [Chain]) -> Option<&'a Function> {
        let call = chains.get(self.trip.chain)?.get(self.trip.report.records.len())?;
        (self.trip.replied < self.trip.calls).then_some(&call.function)
    }

    fn close_trip(&mut self) {
        if let (Some(channel), false) = (&self.channel, self.trip.is_recalled) {
            // Counting the first call even if the engine is too slow to start, so that it gets a report.
            self.trip.calls = channel.recall().max(1).min(self.trip.calls);
            self.trip.is_recalled = true;
        }
    }

    /// Interrupts the call that was last seen running, unless the engine has moved on.
    fn stop(&mut self, stop: Stop) {
        self.close_trip();
        let trip = &mut self.trip;
        if let (Some(channel), Some((call, _)), None) =
            (&mut self.channel, trip.seen, trip.stopping)
            && trip.calls == call + 1
        {
            trip.stopping = Some((stop, Instant::now()));
            channel.link.interrupt();
        }
    }
}

/// The lengths are an engine's word, so their sum may be nonsense.
fn size_of_sets(mut sets: Reader<'_>) -> usize {
    let sizes = std::iter::from_fn(|| sets.set()).flatten().map(|item| match item.data {
        Data::Here(bytes) => bytes.len(),
        Data::Shared { len, .. } => len,
    });
    sizes.fold(0, usize::saturating_add)
}

impl Progress {
    fn close_chain(&mut self, replies: &[u8], shelf: &mut Shelf) -> Report {
        let mut outputs =
            Reader(replies.get(std::mem::take(&mut self.outputs)).unwrap_or_default());
        let mut collector = Collector::new(shelf, usize::MAX);
        while let Some(items) = outputs.set() {
            items.for_each(|item| collector.item(item));
            collector.end_set();
        }
        self.chain += 1;
        let mut report = std::mem::take(&mut self.report);
        match collector.finish() {
            Ok(outputs) => report.outputs = outputs,
            Err(_) if report.failure.as_ref().is_some_and(|it| it.kind != FailureKind::Lost) => {}
            Err(failure) => {
                report.records.pop();
                report.failure = failure;
            }
        }
        report
    }
}

impl<L: Launcher> Engine for Driver<L> {
    fn is_ready(&self, function: &Function) -> bool {
        self.contexts.is_light(function)
    }

    fn loads_in_passing(&self) -> bool {
        L::LOADS_QUICKLY && self.channel.is_some()
    }

    fn start(&mut self, chains: &[Chain]) {
        self.trip = Progress::default();
        let channel = match self
            .channel
            .take()
            .map_or_else(|| Channel::open(&self.launcher, self.contexts.pool(chains)), Ok)
        {
            Ok(channel) => self.channel.insert(channel),
            Err(error) => return self.trip.report.failure = Some(Failure::host(error)),
        };
        chains.iter().take(1).for_each(|chain| self.shelf.serve(&chain[0].function));
        channel.send(|buffer, link| {
            let encoded =
                self.contexts.encode(chains, buffer, &self.launcher, link, &mut self.shelf);
            (self.trip.calls, self.trip.report.failure) = (encoded.calls, encoded.failure);
            self.trip.times = encoded.times;
            encoded.len
        });
    }

    fn wait(&mut self, chains: &[Chain], patience: Duration, reports: &mut Vec<Report>) -> Trip {
        let Some(channel) = &mut self.channel else { return self.end(None, reports) };
        // Before the harvest, so that no reply comes after it.
        let (has_ended, ending) = match channel.listen(patience, &mut self.shelf) {
            Ok(has_ended) => (has_ended, None),
            Err(error) => (false, Some(error.to_string())),
        };
        if self.harvest(chains, reports).is_none() {
            return self.give_up(chains, "its replies made no sense", reports);
        }
        if let Some(ending) = ending {
            return self.give_up(chains, &ending, reports);
        }
        match self.trip.stopping {
            // An interrupt that no call has taken could hit the next one.
            Some((_, since))
                if has_ended && !self.trip.has_heeded || !has_ended && since.elapsed() > GRACE =>
            {
                return self.give_up(chains, "it did not answer", reports);
            }
            _ if has_ended => {
                if reports.last().is_some_and(|report| report.failure.is_some()) {
                    self.channel.iter_mut().for_each(Channel::trim_soon);
                }
                return self.end(None, reports);
            }
            _ => {}
        }

        // The engine does not read the clock for us, so a call's time counts from its first sighting.
        let (now, trip) = (Instant::now(), &mut self.trip);
        let is_inside =
            self.channel.as_ref().is_some_and(|channel| channel.is_inside(trip.replied));
        let is_same = |&(call, _): &(usize, Instant)| {
            trip.stopping.is_some() || (call, trip.is_inside) == (trip.replied, is_inside)
        };
        let seen = trip.seen.filter(is_same).unwrap_or((trip.replied, now));
        (trip.seen, trip.is_inside) = (Some(seen), is_inside);
        let elapsed = now - seen.1;
        match self.running(chains).filter(|_| is_inside) {
            Some(function) if elapsed >= function.timeout() => self.stop(Stop::Deadline),
            Some(function) => function.observe_running(elapsed),
            None if elapsed > HOUSEKEEPING => {
                return self.give_up(chains, "it did not answer", reports);
            }
            None => return Trip::Running(Duration::ZERO),
        }
        Trip::Running(elapsed)
    }

    fn recall(&mut self, chains: &[Chain]) -> usize {
        // Recalled before its first call, a trip would get nowhere.
        if self.channel.as_ref().is_some_and(|channel| channel.claimed() > 0) {
            self.close_trip();
        }
        let mut calls = 0;
        let begun = chains.iter().take_while(|chain| {
            calls += chain.len();
            calls - chain.len() < self.trip.calls
        });
        begun.count().max(1)
    }

    fn abort(&mut self) {
        self.stop(Stop::Cancel);
    }

    fn pause(&mut self) -> bool {
        let channel =
            self.channel.as_mut().filter(|_| self.trip.is_recalled && self.trip.stopping.is_none());
        self.trip.paused_at =
            channel.map(|channel| channel.link.process().pause()).map(|()| Instant::now());
        self.trip.paused_at.is_some()
    }

    fn resume(&mut self) {
        if let (Some(channel), Some(paused_at)) = (&mut self.channel, self.trip.paused_at.take()) {
            let paused = paused_at.elapsed();
            self.trip.paused += paused;
            self.trip.seen.iter_mut().for_each(|(_, since)| *since += paused);
            channel.link.process().resume();
        }
    }

    fn rest(&mut self) {
        let (link, bytes) =
            (self.channel.as_mut().map(|channel| &mut channel.link), self.contexts.bytes());
        if link.is_some_and(|link| link.process().ending().is_some() || link.is_bloated(bytes)) {
            self.lose_engine();
        }
        if self.channel.is_some() && self.contexts.shrink() {
            self.run(&[]);
        }
        self.channel.iter_mut().for_each(Channel::rest);
    }
}
