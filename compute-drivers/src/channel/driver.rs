//! Drives an engine over its channel: hands each call to the process that has its context, and enforces deadlines.

use std::io;
use std::time::{Duration, Instant};

use super::contexts::Contexts;
use super::memory::Channel;
use super::replies::{BatchState, RequestState};
use super::request::Request;
use super::{Launcher, Link};
use crate::driver::{Driver, Overhead, Status};
use crate::failure::Stop;
use crate::file_table::FileTable;
use crate::{BudgetShare, Call, Chain, Failure, Function, Input, Report, host};

/// How long an engine may take to unload and reset contexts, or to write outputs to disk, before it is killed.
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(120);

/// How long it has to react to an interrupt.
const INTERRUPT_TIMEOUT: Duration = Duration::from_millis(100);

/// A batch ends rather than copy more outputs than this from one process to another.
const MAX_CARRIED: usize = 128 << 10;

pub(crate) struct ChannelDriver<L: Launcher> {
    launcher: L,
    /// `None` while the engine has no process.
    channel: Option<Channel<L::Link>>,
    contexts: Contexts,
    files: FileTable,
    batch: BatchState,
    /// Whether a process has been sent the batch's request.
    is_sent: bool,
}

impl<L: Launcher> ChannelDriver<L> {
    pub fn new(launcher: L, budget: BudgetShare) -> Self {
        let (contexts, (files, batch)) = (Contexts::new(budget, L::CAPACITY), Default::default());
        Self { launcher, channel: None, contexts, files, batch, is_sent: false }
    }

    /// The channel, while a process has a request.
    fn busy(&mut self) -> Option<&mut Channel<L::Link>> {
        self.channel.as_mut().filter(|_| self.is_sent)
    }

    /// The process that has the context of `function`, or has room for it.
    #[inline]
    fn process_for(&mut self, function: &Function) -> Option<usize> {
        let resident = self.contexts.get(function).map(|it| it.process);
        resident.or_else(|| self.contexts.place::<L>(self.channel.as_ref()?.current()))
    }

    /// Starts a process. Where the host allows no more, those that it has take more contexts.
    #[cold]
    fn add_process(&mut self, function: &Function) -> io::Result<usize> {
        let permit = match self.contexts.emptiest().map(|it| (it, host::optional_process())) {
            Some((emptiest, None)) => return Ok(emptiest),
            other => other.and_then(|(_, permit)| permit),
        };
        let channel = self.channel.take().map_or_else(Channel::new, Ok)?;
        match self.channel.insert(channel).launch(&self.launcher, self.contexts.pool(function)) {
            Ok(process) => {
                self.contexts.add_process(process, permit);
                Ok(process)
            }
            Err(error) => {
                self.contexts.emptiest().ok_or(error).inspect_err(|_| self.channel = None)
            }
        }
    }

    /// Sends `process` the evictions that are due, and as many of `calls` as it is to run.
    #[inline]
    fn send<'a>(&mut self, process: usize, calls: impl Iterator<Item = &'a Call>) {
        let Self { channel: Some(channel), launcher, contexts, files, batch, .. } = self else {
            return;
        };
        channel.send(process, |buffer, link| {
            let request = Request::new(buffer, process, (&*launcher, link), (contexts, files));
            batch.request = RequestState::new(request.encode(calls));
            batch.request.sent.len
        });
        self.is_sent = true;
    }

    /// Goes on in another process, if the request has ended only because that has the next call's context.
    fn cross(&mut self, chains: &[Chain]) -> Option<()> {
        let RequestState { sent, replied, is_recalled, outputs, .. } = &self.batch.request;
        let is_small = outputs.as_ref().is_none_or(|it| it.len() <= MAX_CARRIED);
        (sent.goes_on && *replied == sent.calls && !is_recalled && is_small).then_some(())?;
        let call = self.batch.next_call(chains)?;
        // Only `start` may start a process.
        let process = self.process_for(&call.function)?;
        self.batch.collect(self.channel.as_ref()?.replies(), &mut self.files);
        let Report { records, outputs, failure, .. } = &self.batch.report;
        let is_missing =
            |it: &Input| matches!(it, &Input::Previous { output, .. } if output >= outputs.len());
        (failure.is_none() && !call.inputs.iter().any(is_missing) && call.accepts(outputs))
            .then_some(())?;
        let inputs = call.inputs.iter().map(|input| Input::Set(input.set(outputs).clone()));
        let first = Call { inputs: inputs.collect(), ..call.clone() };
        let rest = chains[self.batch.chain..].iter().flatten().skip(records.len() + 1);
        self.batch.earlier += self.batch.request.replied;
        self.files.clear();
        self.send(process, [&first].into_iter().chain(rest));
        Some(())
    }

    /// Has the processes unload their evicted contexts now, since their next requests may be long in coming.
    #[cold]
    fn unload(&mut self) {
        for process in self.contexts.with_evictions() {
            self.send(process, std::iter::empty());
            let (started, Some(channel)) = (Instant::now(), &mut self.channel) else { break };
            let mut has_ended = Ok(false);
            while matches!(has_ended, Ok(false)) && started.elapsed() < HOUSEKEEPING_TIMEOUT {
                has_ended = channel.wait(INTERRUPT_TIMEOUT, &mut self.files);
            }
            if !matches!(has_ended, Ok(true)) {
                self.remove_process(process);
            }
        }
        (self.batch, self.is_sent) = Default::default();
    }

    /// Ends the batch, and the chain that is under way with `failure`.
    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Status {
        let batch = &mut self.batch;
        let unsent = batch.request.sent.failure.take().filter(|_| batch.earlier == 0);
        batch.report.failure = batch.report.failure.take().or(unsent).or(failure);
        if batch.report.failure.is_some() || !batch.report.records.is_empty() {
            let replies = self.channel.as_ref().map_or(&[][..], Channel::replies);
            reports.push(batch.close_chain(replies, &mut self.files));
        }
        self.files.clear();
        self.is_sent = false;
        Status::Ended
    }

    /// Ends the batch and the process that has it. The call that was running, if any, is to blame.
    fn abandon(&mut self, chains: &[Chain], reason: &str, reports: &mut Vec<Report>) -> Status {
        let failure = self.running(chains).map(|call| match self.batch.request.stop() {
            Some(stop) => Failure::stopped(stop, call.function.timeout()),
            None => Failure::lost(reason),
        });
        self.end(failure, reports);
        if let Some(process) = self.channel.as_ref().map(Channel::current) {
            self.remove_process(process);
        }
        // Whatever has killed it may have killed others, and the call must not lose its retries to those.
        self.remove_processes(|link, _| link.process().exit_reason().is_some());
        Status::Ended
    }

    /// Removes those for which `is_unwanted` holds, given each with its number of contexts.
    fn remove_processes(&mut self, mut is_unwanted: impl FnMut(&mut L::Link, usize) -> bool) {
        for (process, residents) in Vec::from_iter(self.contexts.loads()) {
            let link = self.channel.as_mut().and_then(|channel| channel.link_of(process));
            if link.is_none_or(|link| is_unwanted(link, residents)) {
                self.remove_process(process);
            }
        }
    }

    fn remove_process(&mut self, process: usize) {
        self.channel.iter_mut().for_each(|channel| channel.remove(process));
        self.contexts.remove_process(process);
        self.channel.take_if(|_| self.contexts.emptiest().is_none());
    }

    /// The first call without a reply, if the engine may get to it.
    fn running<'a>(&self, chains: &'a [Chain]) -> Option<&'a Call> {
        let request = &self.batch.request;
        self.batch.next_call(chains).filter(|_| request.replied < request.sent.calls)
    }

    fn recall_calls(&mut self) {
        let request = &mut self.batch.request;
        if let (Some(channel), true, false) = (&self.channel, self.is_sent, request.is_recalled) {
            // The first call counts even if the engine is too slow to start, so that it gets a report.
            request.sent.calls = channel.recall().max(1).min(request.sent.calls);
            request.is_recalled = true;
        }
    }

    /// Interrupts the call that was last seen running, unless the engine has moved on.
    fn stop(&mut self, stop: Stop) {
        self.recall_calls();
        let RequestState { seen, stopping, ref sent, .. } = self.batch.request;
        let is_current = stopping.is_none() && seen.is_some_and(|(call, _)| sent.calls == call + 1);
        if let Some(link) = self.busy().and_then(Channel::link).filter(|_| is_current) {
            link.interrupt();
            self.batch.request.stopping = Some((stop, Instant::now()));
        }
    }

    /// Waits up to `timeout` for the request to end, and says whether it has. An error is why its process is lost.
    #[inline]
    fn wait_for_request(
        &mut self,
        chains: &[Chain],
        timeout: Duration,
        reports: &mut Vec<Report>,
    ) -> Result<bool, String> {
        let Self { channel: Some(channel), is_sent: true, launcher, contexts, files, batch } = self
        else {
            return Ok(true);
        };
        // This comes before the replies are read, so that none is missed once the request has ended.
        let has_ended = channel.wait(timeout, files);
        let read =
            batch.read_replies((channel.replies(), &*launcher), (contexts, files), chains, reports);
        read.ok_or("its replies made no sense")?;
        let has_ended = has_ended.map_err(|error| error.to_string())?;
        // An interrupt that no call has taken could hit the next one.
        let is_ignored = |(_, since): (Stop, Instant)| match has_ended {
            true => !batch.request.was_interrupted,
            false => since.elapsed() > INTERRUPT_TIMEOUT,
        };
        if batch.request.stopping.is_some_and(is_ignored) {
            return Err("it did not answer".into());
        }
        if has_ended && reports.last().is_some_and(|report| report.failure.is_some()) {
            channel.trim_soon();
        }
        Ok(has_ended)
    }

    /// Checks the deadline of a request that is still under way.
    fn watch(&mut self, chains: &[Chain], reports: &mut Vec<Report>) -> Status {
        // The engine does not read the clock for us, so a call's time counts from when it is first seen running.
        let (now, request) = (Instant::now(), &mut self.batch.request);
        let is_inside =
            self.channel.as_ref().is_some_and(|channel| channel.is_inside(request.replied));
        let is_same = |&(call, _): &(usize, Instant)| {
            request.stopping.is_some() || (call, request.is_inside) == (request.replied, is_inside)
        };
        let seen = request.seen.filter(is_same).unwrap_or((request.replied, now));
        (request.seen, request.is_inside) = (Some(seen), is_inside);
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
}

impl<L: Launcher> Driver for ChannelDriver<L> {
    fn has_context(&self, function: &Function) -> bool {
        self.contexts.contains(function)
    }

    fn is_warm(&self, function: &Function) -> bool {
        self.contexts.is_warm(function)
    }

    fn overhead(&self, function: &Function) -> Overhead {
        let has_room = || self.contexts.needs_no_process::<L>();
        if self.contexts.must_unload() {
            Overhead::Slow
        } else if self.is_warm(function) {
            Overhead::Reset
        } else if L::LOADS_QUICKLY && function.is_small_and_cold() && has_room() {
            Overhead::QuickLoad
        } else {
            Overhead::Slow
        }
    }

    fn process_of(&self, function: &Function) -> Option<usize> {
        self.contexts.one_of_several(function)
    }

    fn start(&mut self, chains: &[Chain]) {
        (self.batch, self.is_sent) = Default::default();
        let Some(function) = chains.first().map(|chain| &*chain[0].function) else { return };
        // This is asked first, since only then has `overhead` kept the batch from running inline.
        let must_unload = self.contexts.must_unload();
        self.contexts.evict_for(chains);
        if must_unload {
            self.unload();
        }
        self.files.set_tenant(function);
        match self.process_for(function).map_or_else(|| self.add_process(function), Ok) {
            Ok(process) => self.send(process, chains.iter().flatten()),
            Err(error) => self.batch.report.failure = Some(Failure::host(error)),
        }
    }

    /// Each request gets all of `timeout`, since a short one is dear to set up. None is waited for once that has passed.
    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status {
        let until = self.batch.request.sent.goes_on.then(|| Instant::now() + timeout);
        loop {
            match self.wait_for_request(chains, timeout, reports) {
                Ok(true) if self.cross(chains).is_none() => return self.end(None, reports),
                Ok(true) if until.is_some_and(|it| Instant::now() < it) => {}
                Ok(_) => return self.watch(chains, reports),
                Err(reason) => return self.abandon(chains, &reason, reports),
            }
        }
    }

    fn recall(&mut self, chains: &[Chain]) -> usize {
        // A request that is recalled before its first call would make no progress.
        if self.busy().is_some_and(|channel| channel.claimed() > 0) {
            self.recall_calls();
        }
        self.batch.request.sent.goes_on = false;
        let (mut calls, most) = (0, self.batch.earlier + self.batch.request.sent.calls);
        let begun = chains.iter().take_while(|chain| {
            calls += chain.len();
            calls - chain.len() < most
        });
        begun.count().max(1)
    }

    fn abort(&mut self) {
        self.stop(Stop::Cancel);
    }

    fn pause(&mut self) -> bool {
        let may_pause = self.batch.request.is_recalled && self.batch.request.stopping.is_none();
        let link = self.busy().and_then(Channel::link).filter(|_| may_pause);
        let paused_at = link.map(|link| link.process().pause()).map(|()| Instant::now());
        self.batch.request.paused_at = paused_at;
        paused_at.is_some()
    }

    fn resume(&mut self) {
        let request = &mut self.batch.request;
        if let Some(paused) = request.paused_at.take().map(|it| it.elapsed()) {
            request.paused += paused;
            request.seen.iter_mut().for_each(|(_, since)| *since += paused);
            self.busy().and_then(Channel::link).into_iter().for_each(|it| it.process().resume());
        }
    }

    fn trim(&mut self) {
        self.contexts.shrink();
        let (bytes, mut left) = (self.contexts.bytes(), self.contexts.loads().count());
        self.remove_processes(|link, residents| {
            // One process stays, so that a first call is quick.
            let is_spare = residents == 0 && left > 1;
            let goes = is_spare || link.process().exit_reason().is_some() || link.is_bloated(bytes);
            left -= usize::from(goes);
            goes
        });
        self.unload();
        self.channel.iter_mut().for_each(Channel::trim);
    }
}
