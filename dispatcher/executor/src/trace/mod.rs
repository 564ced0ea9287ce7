//! What runs did: counts of all of them, and timelines of some.
//!
//! A `watch` sees a run from start to end. It adds to the `counts`, and if the run is one of the few in
//! each second that get a `timeline`, or has failed, leaves a [`Trace`] among the `recent` ones.

mod counts;
mod parent;
mod recent;
mod timeline;
mod watch;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use dandelion_data::Error;
use dandelion_store::state::RunId;

pub(crate) use counts::NameMeter;
use counts::Totals;
pub use counts::{Counts, NameCounts};
pub use parent::Parent;
use recent::Recent;
pub(crate) use timeline::{Ending, Timeline};
use watch::Ration;
pub(crate) use watch::Watch;

/// One run, or one attempt at a durable run.
#[derive(Clone, Debug)]
pub struct Trace {
    /// Also its span's id. Those of its calls follow it.
    pub id: u64,
    pub trace_id: u128,
    /// What the caller has sent.
    pub parent: Option<Parent>,
    pub name: String,
    pub run: Option<RunId>,
    pub started: SystemTime,
    pub duration: Duration,
    pub error: Option<Error>,
    pub has_timeline: bool,
    /// The first of its calls, and some that failed.
    pub calls: Vec<Call>,
    pub call_count: usize,
}

/// Its times count from the start of the run.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub function: String,
    /// The composition and the line.
    pub caller: Option<(String, usize)>,
    /// `None` for an I/O function, and `cache` if it did not have to run.
    pub backend: Option<&'static str>,
    /// Set if another worker has made it.
    pub worker: Option<u64>,
    pub ready: Duration,
    pub start: Duration,
    pub end: Duration,
    pub bytes_in: usize,
    pub bytes_out: usize,
    pub stderr: Option<String>,
    pub error: Option<String>,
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

/// One tenant's.
pub struct Tracer {
    epoch: Instant,
    totals: Totals,
    /// Of timelines, and of failures without one.
    rations: [Ration; 2],
    recent: Recent,
    /// And whether it exports them.
    listener: OnceLock<(Listener, bool)>,
}

impl Tracing {
    /// With a timeline, of far more calls than usual.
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
        let (totals, rations, recent, listener) = Default::default();
        Self { epoch: Instant::now(), totals, rations, recent, listener }
    }
}

impl Tracer {
    /// The recent ones, newest first.
    pub fn traces(&self) -> Vec<Arc<Trace>> {
        self.recent.all()
    }

    /// The id of that of the last attempt at a durable run, if it is among them.
    pub fn trace_of(&self, run: RunId) -> Option<u64> {
        self.traces().iter().find(|trace| trace.run == Some(run)).map(|trace| trace.id)
    }

    /// Has `listener` given each new trace. It must not wait. If it `exports` them, outgoing requests
    /// name their spans, and every run that its caller has sampled is traced.
    pub fn on_trace(&self, exports: bool, listener: impl Fn(&Arc<Trace>) + Send + Sync + 'static) {
        self.listener.get_or_init(|| (Box::new(listener), exports));
    }
}
