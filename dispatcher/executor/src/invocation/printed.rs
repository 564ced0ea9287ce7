//! Passes what a run's calls print to the log.
//!
//! A durable run makes its calls again each time that it is resumed. While logged steps lie ahead, the lines of a call that
//! ran alone are held back: whatever follows depends on that call. If a logged step follows, an earlier attempt has had
//! those lines. In any other case they are logged, perhaps twice.

use std::borrow::Cow;

use dandelion_compute_drivers::Report;
use dandelion_run::Ticket;

use super::Invocation;

/// The most bytes that a run holds back.
const MAX_HELD: usize = 1 << 20;

/// Text that an earlier attempt may have logged, each with the name of its function.
#[derive(Default)]
pub(super) struct HeldLines {
    texts: Vec<(String, String)>,
    size: usize,
}

/// What each call of a chain has printed, the failed one last.
pub(super) fn printed_in(report: &Report) -> impl Iterator<Item = &str> {
    let succeeded =
        report.records.iter().map(|record| record.stderr.as_deref().unwrap_or_default());
    succeeded.chain(report.failure.iter().map(|failure| &*failure.stderr))
}

#[inline]
fn is_silent(report: &Report) -> bool {
    report.failure.is_none() && report.records.iter().all(|it| it.stderr.is_none())
}

impl Invocation<'_> {
    /// Replaces the values of secrets in what a chain has printed, before that goes to the log, a trace or an error.
    #[inline]
    pub(super) fn conceal_secrets(&self, first: Ticket, report: &mut Report) {
        if is_silent(report) {
            return;
        }
        let mut sites = self.run.sites(first);
        let mut conceal = |text: &str| {
            let site = sites.next().unwrap_or_else(|| self.run.site(first));
            match self.executor.registry.conceal_secrets(&site.callee.name, text) {
                Cow::Owned(changed) => Some(changed),
                Cow::Borrowed(_) => None,
            }
        };
        for record in &mut report.records {
            if let Some(text) = conceal(record.stderr.as_deref().unwrap_or_default()) {
                record.stderr = Some(text.into());
            }
        }
        if let Some(failure) = &mut report.failure
            && let Some(text) = conceal(&failure.stderr)
        {
            failure.stderr = text;
        }
    }

    /// Logs what a chain has printed. `is_only_one` says that no other has ended with it.
    #[inline]
    pub(super) fn log_report(&mut self, first: Ticket, report: &Report, is_only_one: bool) {
        if is_silent(report) {
            return;
        }
        let may_repeat = self.may_repeat(is_only_one);
        if !may_repeat {
            self.release_held_lines();
        }
        let texts = self.run.sites(first).map(|site| &*site.callee.name).zip(printed_in(report));
        let texts = texts.filter(|(_, text)| !text.is_empty());
        if may_repeat {
            texts.for_each(|(function, text)| self.held_lines.push(function, text));
            return self.limit_held_lines();
        }
        self.tally.printed =
            texts.fold(None, |_, (function, text)| self.write_lines(function, text));
    }

    /// Logs what one call has printed.
    pub(super) fn log(&mut self, ticket: Ticket, text: &str, is_only_one: bool) {
        if self.may_repeat(is_only_one) {
            self.held_lines.push(&self.run.callee(ticket).name, text);
            return self.limit_held_lines();
        }
        self.release_held_lines();
        self.tally.printed = self.write_lines(&self.run.callee(ticket).name, text);
    }

    /// Drops or logs what is held back, as the run starts the I/O call `ticket`.
    #[inline]
    pub(super) fn settle_held_lines(&mut self, ticket: Ticket) {
        if self.held_lines.texts.is_empty() {
            return;
        }
        if self.journal.is_some_and(|journal| journal.has_started(self.run.call_id(ticket))) {
            self.held_lines = HeldLines::default();
        }
        self.release_held_lines();
    }

    #[inline]
    pub(super) fn release_held_lines(&mut self) {
        for (function, text) in std::mem::take(&mut self.held_lines).texts {
            self.write_lines(&function, &text);
        }
    }

    fn limit_held_lines(&mut self) {
        if self.held_lines.size > MAX_HELD {
            self.release_held_lines();
        }
    }

    fn may_repeat(&self, is_only_one: bool) -> bool {
        self.journal.is_some_and(|it| is_only_one && self.is_idle() && it.has_steps_ahead())
    }

    /// Gives the text back if the run is another worker's.
    fn write_lines(&self, function: &str, text: &str) -> Option<Box<str>> {
        if text.is_empty() {
            return None;
        }
        let Some(identity) = self.identity else { return Some(text.into()) };
        self.executor.tracer.logs.print(identity.ids_for_lines(), identity.name, function, text);
        None
    }
}

impl HeldLines {
    fn push(&mut self, function: &str, text: &str) {
        self.size += size_of::<(String, String)>() + function.len() + text.len();
        self.texts.push((function.into(), text.into()));
    }
}
