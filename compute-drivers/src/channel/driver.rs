//! Drives an engine over its channel: turns replies into reports, and enforces deadlines.

use std::time::{Duration, Instant};

use dandelion_abi::Data;
use dandelion_abi::channel::{CHANNEL, REPLY_WORDS};
use dandelion_abi::fault::Fault;
use dandelion_abi::wire::Reader;
use dandelion_abi::{Sink, WORD};
use dandelion_memory_domains::Diagnostics;

use super::memory::Channel;
use super::request::{Contexts, StartTimes};
use super::{Launcher, Link};
use crate::collector::Collector;
use crate::driver::{Driver, Overhead, Status};
use crate::failure::Stop;
use crate::file_table::FileTable;
use crate::{
    BudgetShare, Call, Cause, Chain, Failure, FailureKind, Function, Interruption, Record, Report,
};

/// How long an engine may take to unload and reset contexts, or to write outputs to disk, before it is killed.
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(120);

/// How long it has to react to an interrupt.
const INTERRUPT_TIMEOUT: Duration = Duration::from_millis(100);

pub(crate) struct ChannelDriver<L: Launcher> {
    launcher: L,
    /// `None` until first needed, and after the process is lost.
    channel: Option<Channel<L::Link>>,
    contexts: Contexts,
    files: FileTable,
    batch: BatchState,
}

#[derive(Default)]
struct BatchState {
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
    was_interrupted: bool,
    /// When the running call was last paused, and for how long it has been in all.
    paused_at: Option<Instant>,
    paused: Duration,
}

impl<L: Launcher> ChannelDriver<L> {
    pub fn new(launcher: L, budget: BudgetShare) -> Self {
        let contexts = Contexts::new(budget, L::CAPACITY);
        Self {
            launcher,
            channel: None,
            contexts,
            files: FileTable::default(),
            batch: BatchState::default(),
        }
    }

    /// Reads the new replies. Returns `None` if one is malformed.
    fn read_replies(&mut self, chains: &[Chain], reports: &mut Vec<Report>) -> Option<()> {
        let (replies, batch) = (self.channel.as_ref()?.replies(), &mut self.batch);
        let mut unread = Reader(replies.get(batch.read..)?);
        while let Some(
            [cause, value, instruction, ticks, open_bytes, asked, stderr_len, outputs_len],
        ) = unread.words()
        {
            let outputs = unread.bytes(outputs_len)?;
            let diagnostics =
                Diagnostics { stderr: unread.bytes(stderr_len)?, printed: &[], asked };
            let chain = chains.get(batch.chain)?;
            let call = chain.get(batch.report.records.len())?;
            let (function, time) = (&call.function, call.time(batch.times.of(batch.replied)));
            let open_bytes = Some(open_bytes).filter(|&it| it <= CHANNEL)?;
            let image = self.contexts.resize(function, open_bytes)?;
            let elapsed =
                self.launcher.duration(ticks).saturating_sub(std::mem::take(&mut batch.paused));
            function.observe(elapsed);
            if cause == 0 {
                batch.report.records.reserve(chain.len() - batch.report.records.len());
                let bytes = size_of_sets(Reader(outputs));
                batch
                    .report
                    .records
                    .push(Record { bytes, ..Record::new(elapsed, time, diagnostics) });
                batch.outputs =
                    batch.read + REPLY_WORDS * WORD..batch.read + REPLY_WORDS * WORD + outputs_len;
            } else if cause == Cause::NeedsCopies.number() {
                // The batch has ended, and this call counts as not begun.
                function.disable_windows();
                (batch.calls, batch.is_recalled, batch.read) = (batch.replied, true, replies.len());
                break;
            } else {
                let failure = match (Cause::from_number(cause)?, batch.stopping) {
                    (Cause::Interrupted, Some((stop, _)))
                        if batch.seen.is_some_and(|(call, _)| call == batch.replied) =>
                    {
                        batch.was_interrupted = true;
                        Failure::stopped(stop, function.timeout())
                    }
                    (cause, _) => Failure::fault(Fault { cause, value, instruction }, image),
                };
                let failure =
                    failure.with_diagnostics(Diagnostics { printed: outputs, ..diagnostics });
                (batch.report.failure, batch.report.failed_after) = (Some(failure), elapsed);
                batch.report.failed_time = time;
            }
            batch.replied += 1;
            batch.read = replies.len() - unread.0.len();
            if cause != 0 || batch.report.records.len() == chain.len() {
                let mut report = batch.close_chain(replies, &mut self.files);
                report.interruption = Interruption::take(&mut report.outputs, function, image);
                let is_malformed =
                    report.failure.as_ref().is_some_and(|it| it.kind == FailureKind::Lost);
                reports.push(report);
                // The engine would go on, but the scheduler counts on a lost call to end its batch.
                if is_malformed {
                    return None;
                }
            }
        }
        Some(())
    }

    /// Ends the batch, and the chain that is under way with `failure`.
    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Status {
        let batch = &mut self.batch;
        batch.report.failure = batch.report.failure.take().or(failure);
        if batch.report.failure.is_some() || !batch.report.records.is_empty() {
            let replies = self.channel.as_ref().map_or(&[][..], Channel::replies);
            reports.push(batch.close_chain(replies, &mut self.files));
        }
        self.files.clear();
        Status::Ended
    }

    /// Ends the batch and the engine process. The call that was running, if any, is to blame.
    fn abandon(&mut self, chains: &[Chain], reason: &str, reports: &mut Vec<Report>) -> Status {
        let failure = self.running(chains).map(|Call { function, .. }| match self.batch.stopping {
            Some((stop, _))
                if self.batch.seen.is_some_and(|(call, _)| call == self.batch.replied) =>
            {
                Failure::stopped(stop, function.timeout())
            }
            _ => Failure::lost(reason),
        });
        self.end(failure, reports);
        self.lose_engine();
        Status::Ended
    }

    fn lose_engine(&mut self) {
        self.channel = None;
        self.contexts.clear();
    }

    /// The first call without a reply, if the engine may get to it.
    fn running<'a>(&self, chains: &'a [Chain]) -> Option<&'a Call> {
        let call = chains.get(self.batch.chain)?.get(self.batch.report.records.len())?;
        (self.batch.replied < self.batch.calls).then_some(call)
    }

    fn recall_calls(&mut self) {
        if let (Some(channel), false) = (&self.channel, self.batch.is_recalled) {
            // The first call counts even if the engine is too slow to start, so that it gets a report.
            self.batch.calls = channel.recall().max(1).min(self.batch.calls);
            self.batch.is_recalled = true;
        }
    }

    /// Interrupts the call that was last seen running, unless the engine has moved on.
    fn stop(&mut self, stop: Stop) {
        self.recall_calls();
        let batch = &mut self.batch;
        if let (Some(channel), Some((call, _)), None) =
            (&mut self.channel, batch.seen, batch.stopping)
            && batch.calls == call + 1
        {
            batch.stopping = Some((stop, Instant::now()));
            channel.link.interrupt();
        }
    }
}

/// The lengths come from the engine and are untrusted, so their sum saturates.
fn size_of_sets(mut sets: Reader<'_>) -> usize {
    let sizes = std::iter::from_fn(|| sets.set()).flatten().map(|item| match item.data {
        Data::Here(bytes) => bytes.len(),
        Data::Shared { len, .. } => len,
    });
    sizes.fold(0, usize::saturating_add)
}

impl BatchState {
    fn close_chain(&mut self, replies: &[u8], files: &mut FileTable) -> Report {
        let mut outputs =
            Reader(replies.get(std::mem::take(&mut self.outputs)).unwrap_or_default());
        let mut collector = Collector::new(files, usize::MAX);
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

impl<L: Launcher> Driver for ChannelDriver<L> {
    fn is_warm(&self, function: &Function) -> bool {
        self.contexts.is_warm(function)
    }

    fn overhead(&self, function: &Function) -> Overhead {
        if self.is_warm(function) {
            Overhead::Reset
        } else if L::LOADS_QUICKLY && self.channel.is_some() && function.is_small_and_cold() {
            Overhead::QuickLoad
        } else {
            Overhead::Slow
        }
    }

    fn start(&mut self, chains: &[Chain]) {
        self.batch = BatchState::default();
        let channel = match self
            .channel
            .take()
            .map_or_else(|| Channel::open(&self.launcher, self.contexts.pool(chains)), Ok)
        {
            Ok(channel) => self.channel.insert(channel),
            Err(error) => return self.batch.report.failure = Some(Failure::host(error)),
        };
        chains.iter().take(1).for_each(|chain| self.files.set_tenant(&chain[0].function));
        channel.send(|buffer, link| {
            let encoded =
                self.contexts.encode(chains, buffer, &self.launcher, link, &mut self.files);
            (self.batch.calls, self.batch.report.failure) = (encoded.calls, encoded.failure);
            self.batch.times = encoded.times;
            encoded.len
        });
    }

    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status {
        let Some(channel) = &mut self.channel else { return self.end(None, reports) };
        // This comes before the replies are read, so that none is missed once the batch has ended.
        let (has_ended, error) = match channel.wait(timeout, &mut self.files) {
            Ok(has_ended) => (has_ended, None),
            Err(error) => (false, Some(error.to_string())),
        };
        if self.read_replies(chains, reports).is_none() {
            return self.abandon(chains, "its replies made no sense", reports);
        }
        if let Some(error) = error {
            return self.abandon(chains, &error, reports);
        }
        match self.batch.stopping {
            // An interrupt that no call has taken could hit the next one.
            Some((_, since))
                if has_ended && !self.batch.was_interrupted
                    || !has_ended && since.elapsed() > INTERRUPT_TIMEOUT =>
            {
                return self.abandon(chains, "it did not answer", reports);
            }
            _ if has_ended => {
                if reports.last().is_some_and(|report| report.failure.is_some()) {
                    self.channel.iter_mut().for_each(Channel::trim_soon);
                }
                return self.end(None, reports);
            }
            _ => {}
        }

        // The engine does not read the clock for us, so a call's time counts from when it is first seen running.
        let (now, batch) = (Instant::now(), &mut self.batch);
        let is_inside =
            self.channel.as_ref().is_some_and(|channel| channel.is_inside(batch.replied));
        let is_same = |&(call, _): &(usize, Instant)| {
            batch.stopping.is_some() || (call, batch.is_inside) == (batch.replied, is_inside)
        };
        let seen = batch.seen.filter(is_same).unwrap_or((batch.replied, now));
        (batch.seen, batch.is_inside) = (Some(seen), is_inside);
        let elapsed = now - seen.1;
        match self.running(chains).filter(|_| is_inside) {
            Some(call) if elapsed >= call.time_left() => self.stop(Stop::Deadline),
            Some(call) => call.function.observe_running(elapsed),
            None if elapsed > HOUSEKEEPING_TIMEOUT => {
                return self.abandon(chains, "it did not answer", reports);
            }
            None => return Status::Running(Duration::ZERO),
        }
        Status::Running(elapsed)
    }

    fn recall(&mut self, chains: &[Chain]) -> usize {
        // A batch that is recalled before its first call would make no progress.
        if self.channel.as_ref().is_some_and(|channel| channel.claimed() > 0) {
            self.recall_calls();
        }
        let mut calls = 0;
        let begun = chains.iter().take_while(|chain| {
            calls += chain.len();
            calls - chain.len() < self.batch.calls
        });
        begun.count().max(1)
    }

    fn abort(&mut self) {
        self.stop(Stop::Cancel);
    }

    fn pause(&mut self) -> bool {
        let channel = self
            .channel
            .as_mut()
            .filter(|_| self.batch.is_recalled && self.batch.stopping.is_none());
        self.batch.paused_at =
            channel.map(|channel| channel.link.process().pause()).map(|()| Instant::now());
        self.batch.paused_at.is_some()
    }

    fn resume(&mut self) {
        if let (Some(channel), Some(paused_at)) = (&mut self.channel, self.batch.paused_at.take()) {
            let paused = paused_at.elapsed();
            self.batch.paused += paused;
            self.batch.seen.iter_mut().for_each(|(_, since)| *since += paused);
            channel.link.process().resume();
        }
    }

    fn trim(&mut self) {
        let (link, bytes) =
            (self.channel.as_mut().map(|channel| &mut channel.link), self.contexts.bytes());
        if link.is_some_and(|link| link.process().exit_reason().is_some() || link.is_bloated(bytes))
        {
            self.lose_engine();
        }
        if self.channel.is_some() && self.contexts.shrink() {
            self.run(&[]);
        }
        self.channel.iter_mut().for_each(Channel::trim);
    }
}
