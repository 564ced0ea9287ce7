//! An engine, and the states of the batch that it runs.
//!
//! Each state is a type that owns the engine, so only the steps in this diagram compile:
//!
//! ```text
//! Engine --start--> Batch --wait--> Progress::Ended, which gives the Engine back
//!                     |
//!                     +-----wait--> Progress::Running
//!
//! Running --proceed or abort--> Batch
//! Running --pause--> Paused --resume--> Batch
//! ```
//!
//! Dropping any of them ends the engine, and with it the call that it is running.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Item;

use crate::call::{Call, Chain, Input, Report};
use crate::context_cache::QUICK_BYTES;
use crate::continuation::Resumed;
use crate::driver::{Driver, Overhead, Status};
use crate::function::Function;

/// An input set of up to this weight is copied in a few microseconds.
const SMALL_SET: usize = 128 << 10;

/// An idle engine. It runs calls on one core, in order, and keeps their contexts for later calls.
pub struct Engine(Box<dyn Driver>);

/// An engine that has started a batch of chains.
///
/// A batch runs a prefix of its calls. It may end early, even inside a chain, and always does after
/// a failure.
///
/// A batch cannot be paused until a wait has found it running:
///
/// ```compile_fail,E0599
/// fn misuse(engine: dandelion_compute_drivers::Engine) {
///     let _ = engine.start(Vec::new()).pause();
/// }
/// ```
#[must_use = "dropping a batch ends its engine"]
pub struct Batch {
    engine: Engine,
    chains: Vec<Chain>,
    /// How many of the chains have been reported.
    reported: usize,
}

/// How far a batch got during one [`Batch::wait`].
#[must_use = "dropping a batch ends its engine"]
pub enum Progress {
    /// The batch is over.
    Ended {
        /// The engine, which is idle again.
        engine: Engine,
        /// The batch's chains. Those without a report did not begin, and may be started again.
        chains: Vec<Chain>,
    },
    /// The wait timed out. The batch has been recalled, so it starts no further call.
    Running {
        /// The batch, with the chains that have begun.
        batch: Running,
        /// The chains after those, which another engine may take.
        released: Vec<Chain>,
    },
}

/// A batch that outlasted its last wait. The running call belongs to its first chain without a report.
#[must_use = "dropping a batch ends its engine"]
pub struct Running {
    batch: Batch,
    elapsed: Duration,
}

/// A batch whose running call is off the core. That call's deadline stands still.
#[must_use = "dropping a batch ends its engine"]
pub struct Paused(Batch);

impl Engine {
    pub(crate) fn new(driver: impl Driver + 'static) -> Self {
        Self(Box::new(driver))
    }

    /// Whether the first call of `chain` would find a context here, of any size.
    pub fn has_context(&self, chain: &Chain) -> bool {
        self.0.has_context(chain[0].function.latest())
    }

    /// Whether `function` has a context here that is quick to reset.
    pub fn is_warm(&self, function: &Function) -> bool {
        self.0.is_warm(function)
    }

    /// What this engine would have to do for `chain` besides running its calls.
    pub fn overhead(&self, chain: &Chain) -> Overhead {
        let repeats = chain.chunk_by(|a, b| Arc::ptr_eq(&a.function, &b.function));
        match repeats.map(|calls| self.0.overhead(calls[0].function.latest())).max() {
            None | Some(Overhead::Slow) => Overhead::Slow,
            Some(Overhead::QuickLoad) if chain.len() > 1 => Overhead::Slow,
            Some(overhead) if chain.iter().all(has_small_inputs) => overhead,
            Some(_) => Overhead::Slow,
        }
    }

    /// The order in which it runs `chains` soonest, as a rank for each, if that may differ from theirs. The first stays first,
    /// so that none waits for ever.
    pub fn ranks(&self, chains: &[Chain]) -> Option<Vec<usize>> {
        let process = |chain: &Chain| self.0.process_of(&chain[0].function);
        let first = process(chains.first().filter(|_| chains.len() > 2)?)?;
        let rank =
            |chain| process(chain).map_or(usize::MAX, |it| if it == first { 0 } else { it + 1 });
        Some(Vec::from_iter(chains.iter().map(rank))).filter(|ranks| !ranks.is_sorted())
    }

    /// Starts a batch.
    ///
    /// An engine's processes die with the thread that spawned them, so that thread must outlive the
    /// engine. A batch with no [`Overhead::Slow`] chain spawns none: any thread may start it and wait
    /// once, and is not blocked for much longer than its timeout.
    pub fn start(mut self, mut chains: Vec<Chain>) -> Batch {
        update(&mut chains);
        self.0.start(&chains);
        Batch { engine: self, chains, reported: 0 }
    }

    /// Runs a batch to its end without recalling it.
    pub fn run(&mut self, chains: &[Chain]) -> Vec<Report> {
        let mut reports = self.0.run(chains);
        // A first call that has found its function lacking has not been reported, and goes to the successor.
        let mut chains = Cow::Borrowed(chains);
        while reports.is_empty() && chains.iter().flatten().any(is_outdated) {
            update(chains.to_mut());
            reports = self.0.run(&chains);
        }
        reports
    }

    /// Resets the context of the batch that has just ended, if the next call would notice the wait. It takes a few
    /// milliseconds at most, and no time after a batch with no [`Overhead::Slow`] chain.
    pub fn prepare(&mut self) {
        self.0.prepare();
    }

    /// Frees the memory that an idle engine has no use for.
    pub fn trim(&mut self) {
        self.0.trim();
    }
}

/// A continuation fits only the version that gave it.
fn is_outdated(call: &Call) -> bool {
    call.function.is_superseded() && call.resumed.is_none()
}

/// Sends each call to the latest version of its function.
fn update(chains: &mut [Chain]) {
    for call in chains.iter_mut().flatten().filter(|call| is_outdated(call)) {
        call.function = call.function.latest().clone();
    }
}

fn has_small_inputs(call: &Call) -> bool {
    let is_quick = |it: &Resumed| {
        it.parts().iter().all(|it| it.len() <= QUICK_BYTES) && !call.function.is_superseded()
    };
    call.inputs.iter().all(is_small) && call.resumed.as_deref().is_none_or(is_quick)
}

fn is_small(input: &Input) -> bool {
    let Input::Set(set) = input else { return true };
    let weight = |item: &Item| Item::OVERHEAD + item.name().len() + item.size();
    set.len() <= SMALL_SET / Item::OVERHEAD && set.iter().map(weight).sum::<usize>() <= SMALL_SET
}

impl Batch {
    /// Waits up to `timeout` for the batch to end, and adds a report for each chain that has stopped.
    /// Stops a call that is past its deadline.
    pub fn wait(mut self, timeout: Duration, reports: &mut Vec<Report>) -> Progress {
        let before = reports.len();
        let status = self.engine.0.wait(&self.chains, timeout, reports);
        self.reported += reports.len() - before;
        match status {
            Status::Ended => Progress::Ended { engine: self.engine, chains: self.chains },
            Status::Running(elapsed) => {
                let begun = self.engine.0.recall(&self.chains).max(self.reported);
                let released = self.chains.split_off(begun.min(self.chains.len()));
                Progress::Running { batch: Running { batch: self, elapsed }, released }
            }
        }
    }
}

impl Progress {
    /// The chains that the batch has not released.
    pub fn chains(&self) -> &[Chain] {
        match self {
            Self::Ended { chains, .. } => chains,
            Self::Running { batch, .. } => &batch.batch.chains,
        }
    }
}

impl Running {
    /// How long the call had been running when the wait timed out.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Lets the call go on.
    pub fn proceed(self) -> Batch {
        self.batch
    }

    /// Cancels the call, unless it has finished meanwhile. A later wait reports it either way.
    pub fn abort(mut self) -> Batch {
        self.batch.engine.0.abort();
        self.batch
    }

    /// Takes the call off its core. If the engine cannot do that just now, the call goes on.
    pub fn pause(mut self) -> Result<Paused, Batch> {
        if self.batch.engine.0.pause() { Ok(Paused(self.batch)) } else { Err(self.batch) }
    }
}

impl Paused {
    /// Lets the call go on. Another thread may do this.
    pub fn resume(mut self) -> Batch {
        self.0.engine.0.resume();
        self.0
    }
}
