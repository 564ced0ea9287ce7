//! Passes what a run's calls print to the log.
//!
//! A durable run makes its calls again each time that it is resumed. While logged steps lie ahead, the lines of a call that
//! ran alone are held back: whatever follows depends on that call. If a logged step follows, an earlier attempt has had
//! those lines. In any other case they are logged, perhaps twice.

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

impl Invocation<'_> {
    /// Logs what a chain has printed. `is_only_one` says that no other has ended with it.
    #[inline]
    pub(super) fn log_report(&mut self, first: Ticket, report: &Report, is_only_one: bool) {
        if report.failure.is_none() && report.records.iter().all(|it| it.stderr.is_none()) {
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
        let text = self.executor.registry.conceal_secrets(function, text);
        let Some(identity) = self.identity else { return Some(text.into()) };
        self.executor.tracer.logs.print(identity.ids_for_lines(), identity.name, function, &text);
        None
    }
}

impl HeldLines {
    fn push(&mut self, function: &str, text: &str) {
        self.size += size_of::<(String, String)>() + function.len() + text.len();
        self.texts.push((function.into(), text.into()));
    }
}
