//! Records a run's calls in its tally and its timeline.

use std::time::{Duration, Instant};

use dandelion_compute_drivers::{Record, Report};
use dandelion_data::{Error, Item, Set};
use dandelion_run::Ticket;

use super::Invocation;
use crate::trace::{CallEnd, Identity, Parent, Timeline};

pub(super) fn size_of<'s>(sets: impl IntoIterator<Item = &'s Set>) -> usize {
    sets.into_iter().flatten().map(Item::size).sum()
}

impl<'a> Invocation<'a> {
    pub fn trace(&mut self, timeline: Option<&'a mut Timeline>, identity: &'a Identity<'a>) {
        (self.timeline, self.identity) = (timeline, Some(identity));
    }

    pub(super) fn note_ready(&mut self, ticket: Ticket, bytes: impl Fn() -> usize) {
        if self.timeline.as_ref().is_some_and(|timeline| !timeline.is_full()) {
            let (backend, site) = (self.backend_of(ticket), self.run.site(ticket));
            let tickets = (ticket, self.run.requester(ticket));
            self.timeline.iter_mut().for_each(|it| it.begin(tickets, &site, backend, bytes()));
        }
    }

    /// Records the end of a call that did not run on one of this worker's engines.
    pub(super) fn note_end(
        &mut self,
        ticket: Ticket,
        (backend, worker): (Option<&'static str>, Option<u64>),
        elapsed: Duration,
        result: Result<&[Set], &Error>,
    ) {
        if self.timeline.is_none() && !self.tally.is_timed() {
            return;
        }
        let (site, record) = (
            self.run.site(ticket),
            Record { elapsed, bytes: result.map_or(0, size_of), ..Record::default() },
        );
        if let Some(timeline) = &mut self.timeline {
            timeline.end(
                Some(ticket),
                &site,
                CallEnd {
                    backend,
                    worker,
                    at: Instant::now(),
                    record: &record,
                    error: result.err(),
                },
            );
        }
        if result.is_ok() {
            self.tally.note(&site, backend, &record);
        }
    }

    /// Records the end of a chain. If there is an `error`, its last call has failed with that.
    pub(super) fn note_report(&mut self, ticket: Ticket, report: &Report, error: Option<&Error>) {
        let backend = self.backend_of(ticket);
        if error.is_none() {
            self.tally.note_backend(backend);
        }
        if self.tally.is_timed() {
            self.run
                .sites(ticket)
                .zip(&report.records)
                .for_each(|(site, record)| self.tally.note(&site, backend, record));
        }
        let Some(timeline) = &mut self.timeline else { return };
        if error.is_none() && timeline.only_count(&report.records) {
            return;
        }
        let failed = Record { elapsed: report.failed_after, ..Record::default() };
        let calls = report
            .records
            .iter()
            .map(|record| (record, None))
            .chain(error.map(|it| (&failed, Some(it))));
        let (ended, mut first) = (report.ended.unwrap_or_else(Instant::now), Some(ticket));
        let mut at = ended.checked_sub(report.elapsed()).unwrap_or(ended);
        for (site, (record, error)) in self.run.sites(ticket).zip(calls) {
            at += record.elapsed;
            timeline.end(first.take(), &site, CallEnd { backend, worker: None, at, record, error });
        }
    }

    /// The trace context for the requests of an I/O call.
    pub(super) fn parent_for(&self, ticket: Ticket) -> Option<Parent> {
        let own = self.timeline.as_ref().and_then(|timeline| timeline.parent_for(ticket));
        own.or_else(|| self.identity?.tracing?.parent.clone())
    }

    /// `None` for an I/O function.
    fn backend_of(&self, ticket: Ticket) -> Option<&'static str> {
        Some(self.run.site(ticket).callee.function()?.backend()?.1)
    }
}
