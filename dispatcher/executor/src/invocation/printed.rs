//! Passes what a run's calls print to the log.
//!
//! A durable run makes its calls again each time that it is resumed. Their lines are left out where it is certain that an
//! earlier attempt has had them. In doubt they are logged twice.

use dandelion_compute_drivers::Report;
use dandelion_run::Ticket;

use super::Invocation;

/// What each call of a chain has printed, the failed one last.
pub(super) fn printed_in(report: &Report) -> impl Iterator<Item = &str> {
    let succeeded =
        report.records.iter().map(|record| record.stderr.as_deref().unwrap_or_default());
    succeeded.chain(report.failure.iter().map(|failure| &*failure.stderr))
}

impl Invocation<'_> {
    /// Logs what a chain has printed. `is_only_one` says that no other has ended with it.
    #[inline]
    pub(super) fn log_report(&mut self, first: Ticket, report: &Report, is_only_one: bool) {
        if report.failure.is_none() && report.records.iter().all(|it| it.stderr.is_none()) {
            return;
        }
        // A logged step lies ahead, and can only be waiting for this.
        let is_repeated =
            self.journal.is_some_and(|it| is_only_one && self.is_idle() && it.is_behind());
        if is_repeated && report.failure.is_none() {
            return;
        }
        let mut last = None;
        for (site, text) in self.run.sites(first).zip(printed_in(report)) {
            last = self.write_lines(&site.callee.name, text).or(last);
        }
        self.tally.printed = last;
    }

    /// Logs what one call has printed.
    pub(super) fn log(&mut self, ticket: Ticket, text: &str) {
        self.tally.printed = self.write_lines(&self.run.callee(ticket).name, text);
    }

    /// Gives the text back if the run is another worker's.
    fn write_lines(&self, function: &str, text: &str) -> Option<Box<str>> {
        if text.is_empty() {
            return None;
        }
        let text = self.executor.registry.conceal_secrets(function, text);
        let Some(identity) = self.identity else { return Some(text.into()) };
        self.executor.tracer.logs.print(identity.ids_for_lines(), identity.name, function, &text);
        None
    }
}
