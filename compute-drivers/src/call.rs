//! What goes into an engine, and what comes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_abi::program::Implicit;
use dandelion_data::{Bytes, Outputs, Set};
use dandelion_memory_domains::Diagnostics;
use smallvec::SmallVec;

use crate::asked::Asked;
use crate::continuation::{Continuation, Interruption, Resumed};
use crate::failure::Failure;
use crate::function::Function;
use crate::implicit::{Preset, new_seed};

/// Calls of which each but the first reads outputs of the one before. Only the last one's outputs
/// leave the engine.
pub type Chain = SmallVec<[Call; 1]>;

/// One call of a function.
#[derive(Clone, Debug)]
pub struct Call {
    /// What to run.
    pub function: Arc<Function>,
    /// One for each of its inputs.
    pub inputs: SmallVec<[Input; 2]>,
    /// Without it, a program gets the time at which it starts and a new seed.
    pub preset: Option<Box<Preset>>,
    /// Set if it goes on after a wait. It then has no inputs.
    pub resumed: Option<Box<Resumed>>,
}

impl Call {
    /// A call with new implicit inputs.
    pub fn new(function: Arc<Function>, inputs: impl IntoIterator<Item = Input>) -> Self {
        Self { function, inputs: inputs.into_iter().collect(), preset: None, resumed: None }
    }

    /// A call that goes on from `continuation` with a [`Resumption`](dandelion_abi::wait::Resumption). It has `used` this
    /// much of its timeout.
    pub fn resuming(continuation: Continuation, resumption: Bytes, used: Duration) -> Self {
        let call = Self::new(continuation.function.clone(), []);
        Self { resumed: Some(Box::new(Resumed { continuation, resumption, used })), ..call }
    }

    /// For how long it may run now.
    #[inline]
    pub(crate) fn time_left(&self) -> Duration {
        let used = self.resumed.as_ref().map_or(Duration::ZERO, |it| it.used);
        self.function.timeout().saturating_sub(used)
    }

    /// The first reading of its virtual clock, if it starts `now`.
    pub(crate) fn time(&self, now: u64) -> u64 {
        self.preset.as_ref().and_then(|preset| preset.time).unwrap_or(now)
    }

    /// Its implicit inputs, if it starts `now`.
    pub(crate) fn implicit(&self, now: u64) -> Implicit {
        let seed = self.preset.as_ref().map_or_else(new_seed, |preset| preset.seed);
        Implicit { time: self.time(now), seed }
    }
}

/// Where an input comes from.
#[derive(Clone, Debug)]
pub enum Input {
    /// A set that is in memory.
    Set(Set),
    /// An output of the previous call in the chain.
    Previous {
        /// The index of that output.
        output: usize,
        /// Whether the chain stops short of this call unless that is exactly one item.
        is_item: bool,
    },
}

impl Call {
    /// Whether these outputs of the previous call have the shapes that it needs.
    pub(crate) fn accepts(&self, previous: &[Set]) -> bool {
        let must_be_item = |input: &&Input| matches!(input, Input::Previous { is_item: true, .. });
        self.inputs.iter().filter(must_be_item).all(|input| input.set(previous).len() == 1)
    }
}

impl Input {
    pub(crate) fn set<'a>(&'a self, previous: &'a [Set]) -> &'a Set {
        match self {
            Self::Set(set) => set,
            Self::Previous { output, .. } => &previous[*output],
        }
    }
}

/// How far a chain got.
#[derive(Debug, Default)]
pub struct Report {
    /// One for each call that succeeded.
    pub records: SmallVec<[Record; 1]>,
    /// The outputs of the last of those.
    pub outputs: Outputs,
    /// Set if the last of those has not ended after all. Such a call is always alone in its chain.
    pub interruption: Option<Box<Interruption>>,
    /// Why the call after them failed, if it ran.
    pub failure: Option<Box<Failure>>,
    /// How long the failed call had the engine, if that is known.
    pub failed_after: Duration,
    /// The first reading of the failed call's virtual clock.
    pub failed_time: u64,
    /// When the chain ended. Whoever drives the engine sets it.
    pub ended: Option<Instant>,
}

/// What is kept of a call that succeeded.
#[derive(Debug, Default)]
pub struct Record {
    /// How long it had the engine, resetting and copying included.
    pub elapsed: Duration,
    /// The end of its standard error.
    pub stderr: Option<Box<str>>,
    /// What it asked of the outside world.
    pub asked: Asked,
    /// The first reading of its virtual clock.
    pub time: u64,
    /// The size of its outputs.
    pub bytes: usize,
}

impl Report {
    /// The report on a call that cannot be resumed.
    pub(crate) fn starting_over() -> Self {
        let interruption = Some(Box::new(Interruption::StartsOver));
        Self { records: [Record::default()].into(), interruption, ..Self::default() }
    }

    /// Adds the record of the call whose outputs it has just been given.
    pub fn add(&mut self, record: Record) {
        self.records.push(Record {
            bytes: self.outputs.iter().flatten().map(|item| item.size()).sum(),
            ..record
        });
    }

    /// How long the chain had the engine.
    pub fn elapsed(&self) -> Duration {
        self.failed_after + self.records.iter().map(|record| record.elapsed).sum::<Duration>()
    }
}

impl Record {
    #[inline]
    pub(crate) fn new(elapsed: Duration, time: u64, diagnostics: Diagnostics<'_>) -> Self {
        let Diagnostics { stderr, asked, .. } = diagnostics;
        let stderr = (!stderr.is_empty()).then(|| String::from_utf8_lossy(stderr).into());
        Self { elapsed, stderr, asked: Asked(asked), time, bytes: 0 }
    }
}
