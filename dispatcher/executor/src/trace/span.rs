//! Follows one run from its start to its end, and decides whether it is sampled.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use dandelion_compute_drivers::wall_clock;
use dandelion_data::{Code, Error};
use dandelion_store::state::RunId;

use super::{NameMeter, Timeline, Trace, Tracer, Tracing, new_id};
use crate::logs::{Summary, TraceIds};

/// How many runs in a second get a timeline, of one name and of one tenant. As many more may be
/// logged and exported without one, because they failed or were slow.
const PER_NAME: u64 = 10;
const PER_TENANT: u64 = 200;

/// The most calls in a timeline, and in one that is to be whole.
const MAX_CALLS: usize = 1000;
const MAX_WHOLE: usize = 100_000;

/// A run is slow if it takes at least this long, and this many times its name's mean.
const SLOW: (Duration, u32) = (Duration::from_millis(50), 4);

/// A fixed-window rate limit: the current second, and in the low 16 bits the count within it.
#[derive(Default)]
pub(super) struct RateLimit(AtomicU64);

/// What a run's trace and its lines are known by.
pub(crate) struct Identity<'a> {
    /// What was invoked.
    pub name: &'a str,
    pub tracing: Option<&'a Tracing>,
    /// The durable run that it is an attempt at.
    run: Option<&'a RunId>,
    /// They are drawn on first use, since most runs need none.
    ids: OnceLock<TraceIds>,
    has_lines: AtomicBool,
}

/// A run whose span is dropped before it has [ended](Self::end) counts as one that was stopped.
pub(crate) struct RunSpan<'a> {
    tracer: &'a Tracer,
    meter: &'a NameMeter,
    begun: Instant,
    pub identity: Identity<'a>,
    pub timeline: Option<Box<Timeline>>,
    has_ended: bool,
}

/// How a run or an attempt has ended.
#[derive(Clone, Copy)]
pub(crate) enum Ending<'a> {
    Succeeded,
    /// It has nothing to do but sleep.
    Suspended,
    /// With the id of its recording, if it is a plain run that has one.
    Failed(&'a Error, Option<RunId>),
}

impl RateLimit {
    /// Once it is spent, this only reads, so that cores do not contend for it.
    fn take(&self, second: u64, limit: u64) -> bool {
        let next = |old: u64| Some(old.max(second << 16) + 1).filter(|new| new & 0xffff <= limit);
        self.0.fetch_update(Relaxed, Relaxed, next).is_ok()
    }
}

impl Tracer {
    /// Leaves a trace of a failure that is no run's own, such as an output of `name` that cannot be sent.
    /// Returns its id.
    pub fn record_failure(&self, name: &str, error: Error) -> u64 {
        let trace = Trace { error: Some(error), ..Identity::new(name, None, None).trace() };
        self.keep(trace, self.limits[1].take(self.epoch.elapsed().as_secs(), PER_TENANT), false)
    }

    fn keep(&self, trace: Trace, is_reported: bool, is_slow: bool) -> u64 {
        let (id, trace) = (trace.id, Arc::new(trace));
        if trace.error.is_some() {
            self.logs.note_failure(trace.ids(), trace.run, || trace.encode());
        }
        self.listener.get().filter(|_| is_reported).inspect(|(listener, _)| listener(&trace));
        self.recent.add(trace, is_slow);
        id
    }
}

impl<'a> Identity<'a> {
    pub fn new(name: &'a str, tracing: Option<&'a Tracing>, run: Option<&'a RunId>) -> Self {
        Self { name, tracing, run, ids: OnceLock::new(), has_lines: false.into() }
    }

    /// For a call that is made apart from its run, which has these `ids`.
    pub fn with_ids(name: &'a str, ids: TraceIds) -> Self {
        Self { ids: ids.into(), ..Self::new(name, None, None) }
    }

    /// The ids for a line. Its trace can then be looked up, whether or not it is sampled.
    pub fn ids_for_lines(&self) -> TraceIds {
        self.has_lines.store(true, Relaxed);
        self.ids()
    }

    fn ids(&self) -> TraceIds {
        *self.ids.get_or_init(|| {
            let inherited =
                self.tracing.and_then(|it| it.parent.as_ref()).map(|parent| parent.trace_id);
            let trace_id = inherited.or_else(|| self.run.copied().map(TraceIds::of_run));
            TraceIds {
                id: self.tracing.and_then(|tracing| tracing.id).unwrap_or_else(new_id),
                trace_id: trace_id.unwrap_or_else(|| fastrand::u128(1..)),
            }
        })
    }

    /// A trace that begins now.
    fn trace(&self) -> Trace {
        let parent = self.tracing.and_then(|tracing| tracing.parent.clone());
        Trace {
            parent,
            run: self.run.copied(),
            ..Trace::new(self.ids(), self.name.into(), SystemTime::now())
        }
    }
}

impl<'a> RunSpan<'a> {
    pub fn begin(tracer: &'a Tracer, meter: &'a NameMeter, identity: Identity<'a>) -> Self {
        let Identity { tracing, run, .. } = identity;
        let mut span = Self {
            tracer,
            meter,
            begun: Instant::now(),
            identity,
            timeline: None,
            has_ended: false,
        };
        let (parent, is_whole) =
            tracing.map_or((None, false), |it| (it.parent.as_ref(), it.is_whole));
        let is_exported =
            tracer.listener.get().is_some_and(|it| it.1) && parent.is_none_or(|it| it.is_sampled);
        if is_whole || is_exported && parent.is_some() || span.is_sampled(0, span.begun) {
            let limit = if is_whole { MAX_WHOLE } else { MAX_CALLS };
            span.timeline =
                Some(Box::new(Timeline::new(span.trace(true), span.begun, limit, is_exported)));
        }
        run.inspect(|_| _ = tracer.totals.attempts.fetch_add(1, Relaxed));
        span
    }

    /// Returns the id of its trace, if it leaves one or has printed. Every failure does, but those in a flood of
    /// `overloaded` share theirs.
    pub fn end(&mut self, ending: Ending<'_>) -> Option<u64> {
        let (now, meter, Identity { name, run, .. }) = (Instant::now(), self.meter, &self.identity);
        let (duration, is_suspended) = (now - self.begun, matches!(ending, Ending::Suspended));
        let (error, recording) =
            if let Ending::Failed(error, id) = ending { (Some(error), id) } else { (None, None) };
        let is_slow = duration >= SLOW.0 && duration >= SLOW.1 * meter.mean();
        self.has_ended = true;
        // A durable run is counted once, when it has ended.
        if run.is_none() {
            self.tracer.totals.count(meter, duration, error.map(Error::code));
        }
        let has_lines = self.identity.has_lines.load(Relaxed);
        if has_lines && error.is_none() {
            let started = wall_clock().saturating_sub(duration.as_nanos().try_into().unwrap_or(0));
            let (ids, run) = (self.identity.ids(), run.copied());
            self.tracer.logs.note_end(Summary { ids, name, run, duration, started, is_suspended });
        }
        let is_reported =
            self.timeline.is_some() || (error.is_some() || is_slow) && self.is_sampled(1, now);
        let is_overloaded = error.is_some_and(|error| error.code() == Code::Overloaded);
        if !is_reported && error.is_none() {
            return has_lines.then(|| self.identity.ids().id);
        } else if !is_reported
            && is_overloaded
            && !has_lines
            && let id @ 1.. = meter.overloaded.load(Relaxed)
        {
            return Some(id);
        }
        let timeline = self.timeline.take();
        let trace =
            timeline.map_or_else(|| self.trace(false), |it| it.finish(duration, is_suspended));
        let run = trace.run.or(recording);
        let trace = Trace { duration, error: error.cloned(), run, is_suspended, ..trace };
        if is_overloaded {
            meter.overloaded.store(trace.id, Relaxed);
        }
        Some(self.tracer.keep(trace, is_reported, is_slow))
    }

    fn is_sampled(&self, kind: usize, now: Instant) -> bool {
        let second = (now - self.tracer.epoch).as_secs();
        self.meter.limits[kind].take(second, PER_NAME)
            && self.tracer.limits[kind].take(second, PER_TENANT)
    }

    fn trace(&self, has_timeline: bool) -> Trace {
        let trace = self.identity.trace();
        Trace { started: trace.started - self.begun.elapsed(), has_timeline, ..trace }
    }
}

impl Drop for RunSpan<'_> {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let Identity { tracing, run, .. } = self.identity;
        let error = if tracing.and_then(|it| it.deadline).is_some_and(|it| it <= Instant::now()) {
            Error::new(
                Code::Timeout,
                "the run was stopped at its deadline; allow it more with `deadline`",
            )
        } else if run.is_some() {
            let detail = "the attempt was stopped: its run was cancelled or taken over, or the worker was stopping";
            Error::new(Code::Cancelled, detail)
        } else {
            Error::new(Code::Cancelled, "the run was stopped, as its caller stopped waiting for it")
        };
        self.end(Ending::Failed(&error, None));
    }
}
