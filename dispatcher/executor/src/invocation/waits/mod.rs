//! The calls of functions that have `calls`. Each is a series of pure calls on an engine: one from its inputs, and one
//! from each continuation. Between them, the run makes its requests like any other calls.
//!
//! A durable run stores no continuation. It makes the call again, and gives it the logged replies in the logged
//! [deliveries](super::Delivery). A request is then started only once a delivery needs it or the log has ended, so one
//! that the function has given up on is not sent again.

mod history;
mod messages;
mod requests;
mod signals;
mod waiter;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use dandelion_abi::wait::Wait;
use dandelion_compute_drivers::{
    Call, Chain, Continuation, Interruption, Preset, Report, new_seed,
};
use dandelion_data::limits::MAX_WAITS;
use dandelion_data::units::{Size, Span};
use dandelion_data::wording::end_of;
use dandelion_data::{Code, Error, Outputs};
use dandelion_registry::ELSEWHERE;
use dandelion_run::{Callable, Ticket};
use smallvec::smallvec;

use super::Invocation;
use super::completions::Kind;
use super::journal::diverged;
use super::printed::printed_in;
use crate::peers::Reading;
use history::{Diverged, MAX_HISTORY};
use waiter::Waiter;

#[derive(Default)]
pub(super) struct Waits {
    waiters: BTreeMap<Ticket, Box<Waiter>>,
    /// The waiters whose waits have ended.
    ready: VecDeque<Ticket>,
    /// How many waits there have been.
    count: usize,
}

/// What has ended for a waiter, beside a request.
pub(super) enum Event {
    /// The timer of its wait with this number.
    Timer(usize),
    /// The loading of the outputs of its request with this number.
    Loaded(usize, Result<Outputs, Error>),
}

impl Waits {
    #[inline]
    pub fn has(&self, ticket: Ticket) -> bool {
        self.waiters.contains_key(&ticket)
    }

    #[inline]
    pub fn has_none_ready(&self) -> bool {
        self.ready.is_empty()
    }
}

impl Invocation<'_> {
    /// Takes note of the first call of a waiter, which is alone in its `chain`.
    pub(super) fn begin_waiter(
        &mut self,
        ticket: Ticket,
        backend: usize,
        chain: &mut Chain,
    ) -> Result<(), Error> {
        // Its continuations are this worker's, and so are its requests.
        if backend == ELSEWHERE {
            let site = self.run.site(ticket);
            let detail = format!(
                "`{}` has `calls`, so it runs on the worker that has its run, and this one has no backend for it; \
                 give it an implementation for this machine",
                site.callee.name
            );
            return Err(site.locate(Error::new(Code::InvalidFunction, detail)));
        }
        // So that it can start over.
        chain[0].preset.get_or_insert_with(|| Box::new(Preset { seed: new_seed(), time: None }));
        self.waits.waiters.insert(ticket, Box::new(Waiter::new(chain[0].clone(), backend)));
        Ok(())
    }

    /// Takes an engine's report on a waiter. Returns it if the call has ended, as the report on the whole call.
    pub(super) fn take_waiter_report(
        &mut self,
        ticket: Ticket,
        mut report: Report,
        is_only_one: bool,
    ) -> Result<Option<Report>, Error> {
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return Ok(None) };
        waiter.used += report.elapsed();
        let interruption = report.interruption.take().map(|it| *it);
        if let Some(Interruption::StartsOver) = interruption {
            return self.start_over(ticket).map(|()| None);
        }
        let was_repeating = waiter.history.is_repeating();
        if !was_repeating {
            self.note_segment(ticket, &report);
            self.observe_segment(ticket, &report, interruption.is_some(), is_only_one);
        }
        if let Some(Interruption::Waits(wait, continuation)) = interruption {
            return self.take_wait(ticket, &wait, continuation).map(|()| None);
        }
        let is_repeatable = report.failure.is_none();
        let Some(waiter) = self.remove_waiter(ticket, is_repeatable) else { return Ok(None) };
        let next = self.run.request_id(ticket, waiter.next_number);
        if report.failure.is_none()
            && (was_repeating || self.journal.is_some_and(|it| it.has_step(next)))
        {
            return Err(self.divergence(ticket, "ends where it first made another request"));
        }
        let stderr = end_of(&waiter.stderr);
        for record in &mut report.records {
            (record.elapsed, record.stderr) =
                (waiter.used, (!stderr.is_empty()).then(|| stderr.into()));
        }
        report
            .failure
            .iter_mut()
            .filter(|_| !was_repeating)
            .for_each(|it| it.stderr = stderr.into());
        report.failed_after =
            if report.records.is_empty() { waiter.used } else { report.failed_after };
        Ok(Some(report))
    }

    /// Passes what a waiter has done since it was last resumed to the timeline and to the log.
    fn observe_segment(&mut self, ticket: Ticket, report: &Report, waits: bool, is_only_one: bool) {
        if let Some(timeline) = &mut self.timeline {
            timeline.segment(
                ticket,
                report.ended.unwrap_or_else(Instant::now),
                report.elapsed(),
                waits,
            );
        }
        let text = printed_in(report).next().filter(|text| !text.is_empty());
        let Some((waiter, text)) = self.waits.waiters.get_mut(&ticket).zip(text) else { return };
        waiter.stderr = [end_of(&waiter.stderr), end_of(text)].concat();
        let mut ids = waiter.next_numbers().into_iter().map(|it| self.run.request_id(ticket, it));
        if !self.journal.is_some_and(|journal| waits && ids.any(|id| journal.has_started(id))) {
            self.log(ticket, text, is_only_one);
        }
    }

    /// Notes what a waiter has read of its implicit inputs since it was last resumed.
    fn note_segment(&mut self, ticket: Ticket, report: &Report) {
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return };
        let record = report.records.first().map(|record| (record.asked, record.time));
        let failure = report.failure.as_ref().map(|failure| (failure.asked, report.failed_time));
        let (asked, time) = failure.or(record).unwrap_or_default();
        waiter.first.preset.iter_mut().for_each(|preset| _ = preset.time.get_or_insert(time));
        if self.journal.is_some() {
            waiter.note_times(asked.the_clock(), asked.the_time_of_resuming());
        }
        if asked.implicit_inputs() && self.run.callee(ticket).has_implicit_inputs() {
            self.run.mark_unrepeatable(ticket);
            self.tally.reading = Some(Reading { time: None });
        }
        self.log_implicit(
            ticket,
            asked.the_clock(),
            asked.the_time_of_resuming() || failure.is_some(),
        );
    }

    /// Passes a waiter's seed to the journal, and its start time and its last delivery if they are needed.
    fn log_implicit(&mut self, ticket: Ticket, needs_start: bool, needs_delivery: bool) {
        let (Some(journal), Some(waiter)) = (self.journal, self.waits.waiters.get_mut(&ticket))
        else {
            return;
        };
        let is_new = needs_start && !std::mem::replace(&mut waiter.has_noted_start, true);
        let time = waiter.first.preset.as_ref().and_then(|preset| preset.time).filter(|_| is_new);
        // The seed is logged even if it has not been read, since the order of a hash map may follow from it.
        journal.note_reading(self.run.call_id(ticket), Reading { time });
        if let Some((id, delivery, _)) =
            waiter.unlogged.take_if(|(.., is_needed)| *is_needed || needs_delivery)
        {
            journal.note_delivery(id, &delivery);
        }
    }

    fn take_wait(
        &mut self,
        ticket: Ticket,
        wait: &[u8],
        continuation: Continuation,
    ) -> Result<(), Error> {
        let (Some(waiter), Some(wait)) = (self.waits.waiters.get_mut(&ticket), Wait::parse(wait))
        else {
            return self.refuse_wait(ticket);
        };
        match waiter.history.begin_wait(wait.records.0) {
            Ok(None) => {}
            Ok(Some(resumption)) => {
                let (call, backend) =
                    (Call::resuming(continuation, resumption, waiter.used), waiter.backend);
                self.start_here(ticket, backend, smallvec![call]);
                return Ok(());
            }
            Err(Diverged) => {
                return Err(self.divergence(ticket, "makes another request than it first did"));
            }
        }
        // An engine checks the time only in a call that lasts for a while.
        let timeout = waiter.first.function.timeout();
        if waiter.used >= timeout {
            let name = &self.run.callee(ticket).name;
            let detail = format!(
                "`{name}` ran for over {} between its waits; look for an endless loop, or raise its `timeout`",
                Span(timeout)
            );
            return self.fail_waiter(ticket, Error::new(Code::Timeout, detail).of_function(name));
        }
        self.waits.count += 1;
        if self.waits.count > MAX_WAITS {
            let detail = format!(
                "the run's functions would wait more than {MAX_WAITS} times; have each request do more, or hand over to a new run"
            );
            return Err(self.run.site(ticket).locate(Error::new(Code::LimitExceeded, detail)));
        }
        // A later delivery of a message may run other code, whose waits are not these. Nor are those of an attempt that
        // went another way, and whose last write to the log came after the next attempt had read that.
        let deployed = waiter.first.function.interface().deployment.time;
        let id = self.journal.map_or(0, |_| {
            let seed = waiter.first.preset.as_ref().map_or(0, |it| messages::digest(&it.seed));
            let parts = [self.run.call_id(ticket), deployed.into(), seed, waiter.course];
            messages::digest(parts.map(u128::to_le_bytes).as_flattened())
        });
        let Some(cancelled) = waiter.begin_wait(id, wait, continuation) else {
            return self.refuse_wait(ticket);
        };
        self.follow_awaits(ticket, wait);
        cancelled.into_iter().for_each(|number| self.run.cancel_request(ticket, number));
        self.serve_wait(ticket)?;
        self.update_waiter(ticket, false);
        Ok(())
    }

    /// Fails a call whose wait the library OS cannot have made.
    fn refuse_wait(&mut self, ticket: Ticket) -> Result<(), Error> {
        let name = &self.run.callee(ticket).name;
        let detail = format!(
            "`{name}` has overwritten the library OS, and waits for nothing that makes sense"
        );
        self.fail_waiter(ticket, Error::new(Code::FunctionFault, detail).of_function(name))
    }

    fn fail_waiter(&mut self, ticket: Ticket, error: Error) -> Result<(), Error> {
        let waiter = self.remove_waiter(ticket, false);
        let (used, stderr) =
            waiter.as_ref().map(|it| (it.used, end_of(&it.stderr))).unwrap_or_default();
        let stderr = self.executor.registry.conceal_secrets(&self.run.callee(ticket).name, stderr);
        let error = error.with_stderr(stderr.into());
        self.note_report(ticket, &Report { failed_after: used, ..Report::default() }, Some(&error));
        self.take_failure(ticket, self.run.site(ticket).locate(error.clone()), &error)
    }

    fn divergence(&self, ticket: Ticket, how: &str) -> Error {
        let site = self.run.site(ticket);
        site.locate(
            diverged(format_args!("`{}` {how}", site.callee.name)).of_function(&site.callee.name),
        )
    }

    /// Makes a call again from its inputs, on the latest version of its function.
    fn start_over(&mut self, ticket: Ticket) -> Result<(), Error> {
        let (callee, Some(waiter)) = (self.run.callee(ticket), self.waits.waiters.get_mut(&ticket))
        else {
            return Ok(());
        };
        if !waiter.history.start_over() {
            // A durable run is retried after this, from its log.
            let detail = format!(
                "`{}` had to start over, but had received more than the {} of replies that are kept for that; call it again, or invoke it with --async",
                callee.name,
                Size::of(MAX_HISTORY)
            );
            return Err(self.run.site(ticket).locate(Error::new(Code::Internal, detail)));
        }
        waiter.first.function = waiter.first.function.latest().clone();
        (waiter.backend, waiter.used) =
            (callee.backend().unwrap_or(waiter.backend), Default::default());
        let (backend, call) = (waiter.backend, waiter.first.clone());
        self.start_here(ticket, backend, smallvec![call]);
        Ok(())
    }

    /// Queues a waiter whose wait is over, and charges the run for what it holds.
    fn update_waiter(&mut self, ticket: Ticket, is_up: bool) {
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return };
        if waiter.end_wait_if_over(is_up) {
            self.waits.ready.push_back(ticket);
            self.run.cancel_request(ticket, waiter.timer_number());
        }
        self.run.set_waiter_weight(ticket, waiter.weight());
    }

    /// Hands the scheduler the waiters whose waits are over. A failure that one is given must be logged first.
    #[inline]
    pub(super) fn resume_waiters(&mut self) {
        while !self.waits.ready.is_empty()
            && self.client.has_room()
            && self.completions.count(Kind::Log) == 0
            && let Some(ticket) = self.waits.ready.pop_front()
        {
            let waiter = self.waits.waiters.get_mut(&ticket).filter(|_| self.run.wants(ticket));
            if let Some((call, backend)) = waiter.and_then(|it| Some((it.resume()?, it.backend))) {
                self.start_here(ticket, backend, smallvec![call]);
            }
        }
    }
}
