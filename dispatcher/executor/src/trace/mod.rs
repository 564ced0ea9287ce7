//! Metrics for all runs, and traces of a sample of them.
//!
//! A `span` follows a run from its start to its end, and adds it to the `counts`. If the run is one
//! of the few in each second that are sampled for a `timeline`, or has failed, it leaves a
//! [`Trace`] among the `recent` ones.

mod counts;
mod parent;
mod recent;
mod span;
mod timeline;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use dandelion_data::Error;
use dandelion_store::state::RunId;

pub(crate) use counts::NameMeter;
use counts::Totals;
pub use counts::{Counts, NameCounts};
pub use parent::Parent;
use recent::Recent;
use span::RateLimit;
pub(crate) use span::RunSpan;
pub(crate) use timeline::{CallEnd, Timeline};

/// One run, or one attempt at a durable run.
#[derive(Clone, Debug)]
pub struct Trace {
    /// Its id, which is also its span's. The spans of its calls have the following numbers.
    pub id: u64,
    /// The id of the distributed trace that it is part of.
    pub trace_id: u128,
    /// The `traceparent` that the caller sent.
    pub parent: Option<Parent>,
    /// What was invoked.
    pub name: String,
    /// The durable run that it is an attempt at.
    pub run: Option<RunId>,
    /// When it began.
    pub started: SystemTime,
    /// How long it took.
    pub duration: Duration,
    /// Why it failed.
    pub error: Option<Error>,
    /// Whether its calls were recorded.
    pub has_timeline: bool,
    /// The first of its calls, and some that failed.
    pub calls: Vec<Call>,
    /// How many calls it made in all.
    pub call_count: usize,
}

/// One call of a traced run. Its times count from the start of the run.
#[derive(Clone, Debug, Default)]
pub struct Call {
    /// What was called.
    pub function: String,
    /// The composition and the line.
    pub caller: Option<(String, usize)>,
    /// `None` for an I/O function, and `cache` if it did not have to run.
    pub backend: Option<&'static str>,
    /// Set if another worker has made it.
    pub worker: Option<u64>,
    /// When its inputs were all there.
    pub ready: Duration,
    /// When it began.
    pub start: Duration,
    /// When it ended.
    pub end: Duration,
    /// The size of its inputs.
    pub bytes_in: usize,
    /// The size of its outputs.
    pub bytes_out: usize,
    /// The end of its standard error.
    pub stderr: Option<String>,
    /// Why it failed.
    pub error: Option<String>,
    /// What it asked for beyond its inputs, such as `the clock`.
    pub asked: Vec<String>,
}

/// How a run is to be traced.
#[derive(Clone, Copy, Default)]
pub struct Tracing {
    pub(crate) parent: Option<Parent>,
    is_whole: bool,
    /// The id for its trace, if that must be known beforehand.
    pub(crate) id: Option<u64>,
}

type Listener = Box<dyn Fn(&Arc<Trace>) + Send + Sync>;

/// One tenant's counts and recent traces.
pub struct Tracer {
    epoch: Instant,
    totals: Totals,
    /// Limits on timelines, and on reports of failed or slow runs that have none.
    limits: [RateLimit; 2],
    recent: Recent,
    /// The listener, and whether it exports traces.
    listener: OnceLock<(Listener, bool)>,
}

impl Tracing {
    /// Always records a timeline, with a far higher limit on its calls than a sampled one has.
    pub fn whole() -> Self {
        Self { parent: None, is_whole: true, id: None }
    }

    /// The id that its trace gets, if it leaves one.
    pub fn fix_id(&mut self) -> u64 {
        *self.id.get_or_insert_with(new_id)
    }

    /// As a part of its caller's trace.
    pub fn within(parent: Parent) -> Self {
        Self { parent: Some(parent), is_whole: false, id: None }
    }
}

fn new_id() -> u64 {
    fastrand::u64(1..u64::MAX / 2)
}

impl Trace {
    /// The span id of the call with this index.
    pub fn span_of(&self, index: usize) -> u64 {
        self.id.wrapping_add(1 + index as u64)
    }

    /// Whether the caller, if it said anything, wants this in its trace.
    pub fn is_sampled(&self) -> bool {
        self.parent.is_none_or(|parent| parent.is_sampled)
    }
}

impl Default for Tracer {
    fn default() -> Self {
        let (totals, limits, recent, listener) = Default::default();
        Self { epoch: Instant::now(), totals, limits, recent, listener }
    }
}

impl Tracer {
    /// The recent traces, newest first.
    pub fn traces(&self) -> Vec<Arc<Trace>> {
        self.recent.all()
    }

    /// The id of the trace of the last attempt at a durable run, if that is still kept.
    pub fn trace_of(&self, run: RunId) -> Option<u64> {
        self.traces().iter().find(|trace| trace.run == Some(run)).map(|trace| trace.id)
    }

    /// Calls `listener` with each new trace. It must not block. If it `exports` them, outgoing
    /// requests name their spans, and every run that its caller has sampled is traced.
    pub fn on_trace(&self, exports: bool, listener: impl Fn(&Arc<Trace>) + Send + Sync + 'static) {
        self.listener.get_or_init(|| (Box::new(listener), exports));
    }
}
