//! The part of an engine that each backend implements.

use std::time::Duration;

use crate::call::{Chain, Report};
use crate::function::Function;

/// What an engine has to do for a call besides running it, from the cheapest to the dearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Overhead {
    /// It resets a small context and copies small inputs, which takes microseconds.
    Reset,
    /// It also loads a small function. That spawns no process, and is quicker than waking two threads.
    QuickLoad,
    /// It may spawn a process, copy a lot, or block the waiting thread far beyond its timeout.
    Slow,
}

/// Whether a batch is still under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// A call of the first chain without a report has been running for this long.
    Running(Duration),
    Ended,
}

/// Controls one engine of a backend.
///
/// A driver need not check the order of these calls, since [`Engine`](crate::Engine) and its states
/// enforce it. They also pass the same chains throughout a batch, less those that `recall` released.
pub(crate) trait Driver: Send {
    /// Whether `function` has a context, of any size.
    fn has_context(&self, function: &Function) -> bool;

    /// Whether `function` has a context that is quick to reset.
    fn is_warm(&self, function: &Function) -> bool;

    fn overhead(&self, function: &Function) -> Overhead;

    /// Which of several processes has the context of `function`, if a batch pays for each change between them.
    fn process_of(&self, _function: &Function) -> Option<usize> {
        None
    }

    fn start(&mut self, chains: &[Chain]);

    /// Waits up to `timeout` for the batch to end, adds a report for each chain that has stopped, and
    /// stops a call that is past its deadline.
    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status;

    /// Lets no further call start, and returns how many chains the batch still needs.
    fn recall(&mut self, chains: &[Chain]) -> usize;

    /// Cancels the call that the last `wait` found running, if it still is.
    fn abort(&mut self);

    /// Stops that call and its deadline until `resume`. Returns `false` if it cannot.
    fn pause(&mut self) -> bool;

    fn resume(&mut self);

    /// Does now, after a batch has been answered, what the next call would otherwise wait for.
    fn prepare(&mut self) {}

    /// Frees the memory that an idle engine has no use for.
    fn trim(&mut self);

    /// Runs a whole batch.
    fn run(&mut self, chains: &[Chain]) -> Vec<Report> {
        let mut reports = Vec::new();
        self.start(chains);
        while self.wait(chains, Duration::from_millis(5), &mut reports) != Status::Ended {}
        reports
    }
}
