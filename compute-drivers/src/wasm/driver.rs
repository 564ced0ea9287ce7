//! Sees one trip through, a call at a time. A call runs only while it is polled.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use dandelion_data::{LARGE, Set};
use dandelion_memory_domains::Remarks;

use super::instance::{self, Ended};
use super::module::{self, Compilation, Found, Loaded};
use super::ticker::{Ticker, Ticking};
use crate::failure::Stop;
use crate::itinerary::Itinerary;
use crate::residents::Residents;
use crate::{Allowance, Call, Chain, Engine, Failure, Function, Record, Report, Trip, wall_clock};

/// Each is a few mappings, and up to two descriptors.
const CAPACITY: usize = 1024;

pub(super) struct Driver {
    residents: Residents<Arc<Loaded>>,
    /// Shared with the running call.
    must_stop: Arc<AtomicBool>,
    trip: Progress,
}

#[derive(Default)]
struct Progress {
    calls: Itinerary,
    stage: Stage,
    paused_at: Option<Instant>,
}

/// How far the next call without a record has got.
#[derive(Default)]
enum Stage {
    #[default]
    Waiting,
    /// It goes ahead even if the trip is recalled.
    Due,
    /// Its deadline does not count yet.
    Compiling(Arc<Compilation>, Instant),
    Running(Running),
}

struct Running {
    call: Pin<Box<dyn Future<Output = Ended> + Send>>,
    ticker: &'static Ticker,
    /// When it began, had it never been paused.
    begun: Instant,
}

impl Driver {
    pub fn new(budget: Allowance) -> Self {
        let residents = Residents::new(budget, CAPACITY);
        Self { residents, must_stop: Arc::default(), trip: Progress::default() }
    }

    fn begin(&mut self, call: &Call, now: Instant) -> Result<Stage, Box<Failure>> {
        let Some(module) = self.residents.get(&call.function) else {
            return match module::find(&call.function).map_err(Failure::host)? {
                Found::Loaded(module) => Ok(self.keep(&call.function, module)),
                Found::Compiling(compilation) => Ok(Stage::Compiling(compilation, now)),
            };
        };
        let inputs = self.trip.calls.inputs(call).cloned().collect();
        self.must_stop.store(false, Relaxed);
        let (implicit, must_stop) = (call.implicit(wall_clock()), self.must_stop.clone());
        let call = Box::pin(instance::run(module.clone(), inputs, implicit, must_stop));
        Ok(Stage::Running(Running { call, ticker: &module.runtime.ticker, begun: now }))
    }

    fn keep(&mut self, function: &Arc<Function>, module: Arc<Loaded>) -> Stage {
        while self.residents.abandoned().or_else(|| self.residents.excess()).is_some() {}
        let bytes = module.bytes();
        self.residents.insert(function, module, bytes);
        Stage::Due
    }

    /// Runs the call until the next tick, and moves `now` on.
    fn step(
        &mut self,
        function: &Function,
        mut running: Running,
        now: &mut Instant,
    ) -> Result<Stage, Box<Failure>> {
        let stop = if self.trip.calls.is_aborted() { Stop::Cancel } else { Stop::Deadline };
        if self.trip.calls.is_aborted() || *now - running.begun >= function.timeout() {
            self.must_stop.store(true, Relaxed);
        }
        let poll = running.call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        *now = Instant::now();
        let Poll::Ready(Ended { result, record, printed }) = poll else {
            return Ok(Stage::Running(running));
        };
        let elapsed = *now - running.begun;
        function.observe(elapsed);
        self.trip.calls.report.outputs = result.map_err(|failure| {
            self.trip.calls.report.failed_after = elapsed;
            self.trip.calls.report.failed_time = record.time;
            let stderr = record.stderr.as_deref().unwrap_or_default().as_bytes();
            let failure = failure.unwrap_or_else(|| Failure::stopped(stop, function));
            failure.with_remarks(Remarks { stderr, printed: &printed, asked: record.asked.0 })
        })?;
        spill(&mut self.trip.calls.report.outputs, function)?;
        self.trip.calls.report.add(Record { elapsed, ..record });
        Ok(Stage::Waiting)
    }

    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Trip {
        self.trip.stage = Stage::Waiting;
        while self.residents.excess().is_some() {}
        self.trip.calls.end(failure, reports)
    }

    fn leave(&mut self, stage: Stage, elapsed: Duration) -> Trip {
        self.trip.stage = stage;
        Trip::Running(elapsed)
    }
}

/// A module's outputs are ordinary memory. The large ones move to disk if the budget cannot spare that.
fn spill(outputs: &mut [Set], function: &Function) -> Result<(), Box<Failure>> {
    let has_large = |set: &&mut Set| set.iter().any(|item| item.size() >= LARGE);
    let Some(buffers) = function.buffers() else { return Ok(()) };
    for set in outputs.iter_mut().filter(has_large) {
        if !buffers.memory().can_spare(set.weight()) {
            let moved = set.iter().map(|item| match item.size() {
                ..LARGE => Ok(item.clone()),
                _ => buffers.copy_of(item.data()).map(|copy| item.holding(copy)),
            });
            *set = moved.collect::<Result<_, _>>().map_err(Failure::no_room)?;
        }
    }
    Ok(())
}

impl Engine for Driver {
    fn is_ready(&self, function: &Function) -> bool {
        self.residents.peek(function).is_some()
    }

    fn runs_on_the_caller(&self) -> bool {
        true
    }

    fn start(&mut self, _: &[Chain]) {
        self.trip = Progress { stage: Stage::Due, ..Progress::default() };
    }

    fn wait(&mut self, chains: &[Chain], patience: Duration, reports: &mut Vec<Report>) -> Trip {
        let mut now = Instant::now();
        // It is taken for the first poll, which happens however short the patience.
        let (until, mut ticking): (_, Option<Ticking>) = (now + patience, None);
        loop {
            let Some(call) = self.trip.calls.next(chains, reports) else {
                return self.end(None, reports);
            };
            let function = &call.function;
            let next = match std::mem::take(&mut self.trip.stage) {
                Stage::Waiting if !self.trip.calls.admits(call) => return self.end(None, reports),
                Stage::Waiting | Stage::Due => {
                    let next = self.begin(call, now);
                    if matches!(next, Ok(Stage::Due)) {
                        now = Instant::now();
                    }
                    next
                }
                Stage::Compiling(..) if self.trip.calls.is_aborted() => {
                    Err(Failure::stopped(Stop::Cancel, function))
                }
                Stage::Compiling(compilation, since) => {
                    let Some(result) = compilation.wait(until) else {
                        return self.leave(Stage::Compiling(compilation, since), since.elapsed());
                    };
                    now = Instant::now();
                    result.map(|module| self.keep(function, module)).map_err(Failure::host)
                }
                Stage::Running(running) if now >= until && ticking.is_some() => {
                    let elapsed = now - running.begun;
                    function.observe_running(elapsed);
                    return self.leave(Stage::Running(running), elapsed);
                }
                Stage::Running(running) => {
                    ticking.get_or_insert_with(|| running.ticker.hold());
                    self.step(function, running, &mut now)
                }
            };
            match next {
                Ok(stage) => self.trip.stage = stage,
                Err(failure) => return self.end(Some(failure), reports),
            }
        }
    }

    fn recall(&mut self, _: &[Chain]) -> usize {
        self.trip.calls.recall()
    }

    fn abort(&mut self) {
        self.trip.calls.abort();
    }

    fn pause(&mut self) -> bool {
        self.trip.paused_at = Some(Instant::now());
        true
    }

    fn resume(&mut self) {
        if let (
            Some(paused_at),
            Stage::Running(Running { begun, .. }) | Stage::Compiling(_, begun),
        ) = (self.trip.paused_at.take(), &mut self.trip.stage)
        {
            *begun += paused_at.elapsed();
        }
    }

    fn rest(&mut self) {
        self.residents.needless();
    }
}
