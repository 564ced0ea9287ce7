//! The position within a batch, for the drivers that run its calls one at a time.

use dandelion_data::Set;

use crate::driver::Status;
use crate::{Call, Chain, Failure, Report};

#[derive(Default)]
pub(crate) struct Cursor {
    /// The chain that is under way, and its report so far.
    chain: usize,
    pub report: Report,
    is_recalled: bool,
    is_aborted: bool,
}

impl Cursor {
    /// The first call without a record. Chains that are complete are reported first.
    pub fn next<'a>(&mut self, chains: &'a [Chain], reports: &mut Vec<Report>) -> Option<&'a Call> {
        if self.report.records.len() == chains.get(self.chain)?.len() {
            self.close_chain(reports);
        }
        chains.get(self.chain)?.get(self.report.records.len())
    }

    /// Whether the batch goes on to `call`, which has not begun.
    pub fn admits(&self, call: &Call) -> bool {
        !self.is_recalled && call.accepts(&self.report.outputs)
    }

    pub fn inputs<'a>(&'a self, call: &'a Call) -> impl ExactSizeIterator<Item = &'a Set> + Clone {
        call.inputs.iter().map(|input| input.set(&self.report.outputs))
    }

    /// Ends the batch, and the chain that is under way with `failure`.
    pub fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Status {
        self.report.failure = failure;
        if self.report.failure.is_some() || !self.report.records.is_empty() {
            self.close_chain(reports);
        }
        self.is_recalled = true;
        Status::Ended
    }

    /// Lets no further call start, and returns how many chains the batch still needs.
    pub fn recall(&mut self) -> usize {
        self.is_recalled = true;
        self.chain + 1
    }

    pub fn abort(&mut self) {
        (self.is_aborted, self.is_recalled) = (true, true);
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    fn close_chain(&mut self, reports: &mut Vec<Report>) {
        reports.push(std::mem::take(&mut self.report));
        self.chain += 1;
    }
}
