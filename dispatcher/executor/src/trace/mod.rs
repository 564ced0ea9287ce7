//! Metrics for all runs, and traces of a sample of them.
//!
//! A `span` follows a run from its start to its end, and adds it to the `counts`. If the run is one
//! of the few in each second that are sampled for a `timeline`, or has failed, it leaves a
//! [`Trace`] among the `recent` ones. That of a failure is also `stored` in the logs.

mod counts;
mod parent;
mod recent;
mod span;
mod stored;
mod timeline;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use dandelion_data::Error;
use dandelion_store::state::RunId;
use serde::{Deserialize, Serialize};

use crate::logs::{Logs, TraceIds};
pub(crate) use counts::NameMeter;
use counts::Totals;
pub use counts::{Counts, NameCounts};
pub use parent::Parent;
use recent::Recent;
use span::RateLimit;
pub(crate) use span::{Ending, Identity, RunSpan};
pub(crate) use timeline::{CallEnd, Timeline};

/// What stands for the backend of a call that was answered from the cache.
pub const CACHE: &str = "cache";

/// What stands for a backend that this release does not know.
pub(crate) const ELSEWHERE: &str = "elsewhere";

/// An alias, since serde would try to borrow a plain `&str` from its input.
type BackendName = &'static str;

/// One run, or one attempt at a durable run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    /// Its id, which is also its span's. The spans of its calls have the following numbers.
    pub id: u64,
    /// The id of the distributed trace that it is part of.
    pub trace_id: u128,
    /// The `traceparent` that the caller sent.
    pub parent: Option<Parent>,
    /// What was invoked.
    pub name: String,
    /// The durable run that it is an attempt at, or as which its failure is recorded.
    pub run: Option<RunId>,
    /// When it began.
    pub started: SystemTime,
    /// How long it took.
    pub duration: Duration,
    /// Why it failed.
    #[serde(serialize_with = "stored::write_error", deserialize_with = "stored::read_error")]
    pub error: Option<Error>,
    /// Whether it has ended only because its durable run has nothing to do but sleep.
    pub is_suspended: bool,
    /// Whether its calls were recorded.
    pub has_timeline: bool,
    /// The first of its calls, and of the later ones the slowest and some that failed.
    pub calls: Vec<Call>,
    /// How many calls it made in all.
    pub call_count: usize,
}

/// One call of a traced run. Its times count from the start of the run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// What was called.
    pub function: String,
    /// The composition and the line.
    pub caller: Option<(String, usize)>,
    /// `None` for an I/O function, and `cache` if it did not have to run.
    #[serde(deserialize_with = "stored::read_backend")]
    pub backend: Option<BackendName>,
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
    /// The index of the call whose code has asked for it.
    pub parent: Option<usize>,
    /// When each of its own waits began and ended.
    pub waits: Vec<[Duration; 2]>,
    /// Whether the trace ended before it did.
    pub is_unfinished: bool,
}

/// How a run is to be traced.
#[derive(Clone, Default)]
pub struct Tracing {
    pub(crate) parent: Option<Parent>,
    is_whole: bool,
    /// The id for its trace, if that must be known beforehand.
    id: Option<u64>,
    /// When its caller will stop it.
    deadline: Option<Instant>,
}

type Listener = Box<dyn Fn(&Arc<Trace>) + Send + Sync>;

/// One tenant's counts and recent traces.
pub struct Tracer {
    epoch: Instant,
    totals: Totals,
    /// Limits on timelines, and on reports of failed or slow runs that have none.
    limits: [RateLimit; 2],
    recent: Recent,
    /// Its logs on this worker.
    pub logs: Logs,
    /// The listener, and whether it exports traces.
    listener: OnceLock<(Listener, bool)>,
}

impl Tracing {
    /// Always records a timeline, with a far higher limit on its calls than a sampled one has.
    pub fn whole() -> Self {
        Self { is_whole: true, ..Self::default() }
    }

    /// Says that the run is stopped after `time`, and returns the id that its trace then has.
    pub fn stop_after(&mut self, time: Duration) -> u64 {
        self.deadline = Instant::now().checked_add(time);
        *self.id.get_or_insert_with(new_id)
    }

    /// As a part of its caller's trace.
    pub fn within(parent: Parent) -> Self {
        Self { parent: Some(parent), ..Self::default() }
    }
}

fn new_id() -> u64 {
    fastrand::u64(1..u64::MAX / 2)
}

impl Trace {
    fn new(TraceIds { id, trace_id }: TraceIds, name: String, started: SystemTime) -> Self {
        let (parent, run, duration, error, is_suspended, has_timeline, calls, call_count) =
            Default::default();
        Self {
            id,
            trace_id,
            parent,
            name,
            run,
            started,
            duration,
            error,
            is_suspended,
            has_timeline,
            calls,
            call_count,
        }
    }

    /// Its two ids.
    pub fn ids(&self) -> TraceIds {
        TraceIds { id: self.id, trace_id: self.trace_id }
    }

    /// The span id of the call with this index.
    pub fn span_of(&self, index: usize) -> u64 {
        self.id.wrapping_add(1 + index as u64)
    }

    /// Whether the caller, if it said anything, wants this in its trace.
    pub fn is_sampled(&self) -> bool {
        self.parent.as_ref().is_none_or(|parent| parent.is_sampled)
    }
}

impl Tracer {
    pub(crate) fn new(logs: Logs) -> Self {
        let (totals, limits, recent, listener) = Default::default();
        Self { epoch: Instant::now(), totals, limits, recent, logs, listener }
    }

    /// The recent traces, newest first.
    pub fn traces(&self) -> Vec<Arc<Trace>> {
        self.recent.all()
    }

    /// The id of the trace of the last attempt at a durable run, if that is still in memory.
    pub fn trace_of(&self, run: RunId) -> Option<u64> {
        self.traces().iter().find(|trace| trace.run == Some(run)).map(|trace| trace.id)
    }

    /// Calls `listener` with each new trace. It must not block. If it `exports` them, outgoing
    /// requests name their spans, and every run that its caller has sampled is traced.
    pub fn on_trace(&self, exports: bool, listener: impl Fn(&Arc<Trace>) + Send + Sync + 'static) {
        self.listener.get_or_init(|| (Box::new(listener), exports));
    }
}
