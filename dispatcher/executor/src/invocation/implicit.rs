//! The implicit inputs of a run's calls, which are their start time and their random seed.

use dandelion_compute_drivers::{Asked, Chain, Report};
use dandelion_run::Ticket;

use super::Invocation;
use crate::peers::Reading;

impl Invocation<'_> {
    /// Fixes the implicit inputs of the calls that must be repeatable. The engine draws those of
    /// all others.
    pub(super) fn preset(&self, first: Ticket, chain: &mut Chain) {
        if let Some(journal) = self.journal {
            for (ticket, call) in self.run.tickets(first).zip(chain) {
                if self.run.site(ticket).callee.has_implicit_inputs() {
                    call.preset = Some(Box::new(journal.preset(self.run.call_id(ticket))));
                }
            }
        } else if let Some(preset) = self.preset {
            chain[0].preset = Some(Box::new(preset));
        }
    }

    /// Notes which calls of a chain have read them. This must come before the run gets the chain's
    /// result.
    pub(super) fn note_readings(&mut self, first: Ticket, report: &Report) {
        let failed = report.failure.iter().map(|failure| (failure.asked, report.failed_time));
        let calls = report.records.iter().map(|record| (record.asked, record.time)).chain(failed);
        let has_read = |&(asked, _): &(Asked, u64)| asked.implicit_inputs();
        if !calls.clone().any(|call| has_read(&call)) {
            return;
        }
        let readers = self.run.tickets(first).zip(calls).filter(|(_, call)| has_read(call));
        for (ticket, (asked, time)) in readers.collect::<Vec<_>>() {
            self.note_reading(ticket, Reading { time: asked.the_clock().then_some(time) });
        }
    }

    pub(super) fn note_reading(&mut self, ticket: Ticket, reading: Reading) {
        if self.run.site(ticket).callee.has_implicit_inputs() {
            self.run.mark_unrepeatable(ticket);
            self.tally.reading = Some(reading);
            self.journal.inspect(|it| it.note_reading(self.run.call_id(ticket), reading));
        }
    }
}
