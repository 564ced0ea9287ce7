//! Follows one run from its start to its end, and decides whether it is sampled.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use dandelion_data::{Code, Error};
use dandelion_store::state::RunId;

use super::{NameMeter, Timeline, Trace, Tracer, Tracing, new_id};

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

/// A run whose span is dropped before it has [ended](Self::end) counts as one that was stopped.
pub(crate) struct RunSpan<'a> {
    tracer: &'a Tracer,
    name: &'a str,
    meter: &'a NameMeter,
    tracing: Option<&'a Tracing>,
    run: Option<&'a RunId>,
    begun: Instant,
    pub timeline: Option<Box<Timeline>>,
    has_ended: bool,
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
        let trace = Arc::new(Trace { error: Some(error), ..Trace::new(name, None, None) });
        if self.limits[1].take(self.epoch.elapsed().as_secs(), PER_TENANT) {
            self.listener.get().inspect(|(listener, _)| listener(&trace));
        }
        self.recent.add(trace.clone(), false);
        trace.id
    }
}

impl Trace {
    /// A trace that begins now.
    fn new(name: &str, tracing: Option<&Tracing>, run: Option<RunId>) -> Self {
        let parent = tracing.and_then(|tracing| tracing.parent);
        Self {
            id: tracing.and_then(|tracing| tracing.id).unwrap_or_else(new_id),
            trace_id: parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace_id),
            parent,
            name: name.into(),
            run,
            started: SystemTime::now(),
            duration: Duration::ZERO,
            error: None,
            has_timeline: false,
            calls: Vec::new(),
            call_count: 0,
        }
    }
}

impl<'a> RunSpan<'a> {
    pub fn begin(
        tracer: &'a Tracer,
        name: &'a str,
        meter: &'a NameMeter,
        tracing: Option<&'a Tracing>,
        run: Option<&'a RunId>,
    ) -> Self {
        let mut span = Self {
            tracer,
            name,
            meter,
            tracing,
            run,
            begun: Instant::now(),
            timeline: None,
            has_ended: false,
        };
        let Tracing { parent, is_whole, .. } = tracing.copied().unwrap_or_default();
        let is_exported =
            tracer.listener.get().is_some_and(|it| it.1) && parent.is_none_or(|it| it.is_sampled);
        if is_whole || is_exported && parent.is_some() || span.is_sampled(0, span.begun) {
            let limit = if is_whole { MAX_WHOLE } else { MAX_CALLS };
            span.timeline =
                Some(Box::new(Timeline::new(span.trace(true), span.begun, limit, is_exported)));
        }
        span
    }

    /// Returns the id of its trace, if it leaves one. Every failure does, except in a flood of
    /// `overloaded`.
    pub fn end(&mut self, error: Option<&Error>) -> Option<u64> {
        let (now, meter) = (Instant::now(), self.meter);
        let duration = now - self.begun;
        let is_slow = duration >= SLOW.0 && duration >= SLOW.1 * meter.mean();
        self.has_ended = true;
        self.tracer.totals.count(meter, duration, error.map(Error::code));
        let is_reported =
            self.timeline.is_some() || (error.is_some() || is_slow) && self.is_sampled(1, now);
        if !is_reported && error.is_none_or(|error| error.code() == Code::Overloaded) {
            return None;
        }
        let trace =
            self.timeline.take().map_or_else(|| self.trace(false), |it| it.finish(duration));
        let (id, trace) = (trace.id, Arc::new(Trace { duration, error: error.cloned(), ..trace }));
        self.tracer
            .listener
            .get()
            .filter(|_| is_reported)
            .inspect(|(listener, _)| listener(&trace));
        self.tracer.recent.add(trace, is_slow);
        Some(id)
    }

    fn is_sampled(&self, kind: usize, now: Instant) -> bool {
        let second = (now - self.tracer.epoch).as_secs();
        self.meter.limits[kind].take(second, PER_NAME)
            && self.tracer.limits[kind].take(second, PER_TENANT)
    }

    fn trace(&self, has_timeline: bool) -> Trace {
        let trace = Trace::new(self.name, self.tracing, self.run.copied());
        Trace { started: trace.started - self.begun.elapsed(), has_timeline, ..trace }
    }
}

impl Drop for RunSpan<'_> {
    fn drop(&mut self) {
        if !self.has_ended {
            let detail = "the run was stopped: its deadline passed, its caller went away, or it was cancelled";
            self.end(Some(&Error::new(Code::Timeout, detail)));
        }
    }
}
