//! Runs a batch one call at a time. A call runs only while it is polled.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use dandelion_data::{LARGE, Set};
use dandelion_memory_domains::Diagnostics;

use super::instance::{self, Ended};
use super::module::{self, Compilation, Found, Loaded};
use super::ticker::{Ticker, Ticking};
use crate::context_cache::ContextCache;
use crate::cursor::Cursor;
use crate::driver::{Driver, Overhead, Status};
use crate::failure::Stop;
use crate::{BudgetShare, Call, Chain, Failure, Function, Record, Report, wall_clock};

/// The most modules to keep. Each is a few mappings, and up to two descriptors.
const CAPACITY: usize = 1024;

pub(super) struct WasmDriver {
    cache: ContextCache<Arc<Loaded>>,
    /// Shared with the running call.
    must_stop: Arc<AtomicBool>,
    batch: BatchState,
}

#[derive(Default)]
struct BatchState {
    calls: Cursor,
    stage: Stage,
    paused_at: Option<Instant>,
}

/// How far the next call without a record has got.
#[derive(Default)]
enum Stage {
    #[default]
    Waiting,
    /// It goes ahead even if the batch is recalled.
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

impl WasmDriver {
    pub fn new(budget: BudgetShare) -> Self {
        let cache = ContextCache::new(budget, CAPACITY);
        Self { cache, must_stop: Arc::default(), batch: BatchState::default() }
    }

    fn begin(&mut self, call: &Call, now: Instant) -> Result<Stage, Box<Failure>> {
        let Some(module) = self.cache.get(&call.function) else {
            return match module::find(&call.function).map_err(Failure::host)? {
                Found::Loaded(module) => Ok(self.keep(&call.function, module)),
                Found::Compiling(compilation) => Ok(Stage::Compiling(compilation, now)),
            };
        };
        let inputs = self.batch.calls.inputs(call).cloned().collect();
        self.must_stop.store(false, Relaxed);
        let (implicit, must_stop) = (call.implicit(wall_clock()), self.must_stop.clone());
        let call = Box::pin(instance::run(module.clone(), inputs, implicit, must_stop));
        Ok(Stage::Running(Running { call, ticker: &module.runtime.ticker, begun: now }))
    }

    fn keep(&mut self, function: &Arc<Function>, module: Arc<Loaded>) -> Stage {
        while self.cache.pop_orphan().or_else(|| self.cache.pop_excess()).is_some() {}
        let bytes = module.bytes();
        self.cache.insert(function, module, bytes);
        Stage::Due
    }

    /// Runs the call until the next tick, and moves `now` on.
    fn step(
        &mut self,
        function: &Function,
        mut running: Running,
        now: &mut Instant,
    ) -> Result<Stage, Box<Failure>> {
        let stop = if self.batch.calls.is_aborted() { Stop::Cancel } else { Stop::Deadline };
        if self.batch.calls.is_aborted() || *now - running.begun >= function.timeout() {
            self.must_stop.store(true, Relaxed);
        }
        let poll = running.call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        *now = Instant::now();
        let Poll::Ready(Ended { result, record, printed }) = poll else {
            return Ok(Stage::Running(running));
        };
        let elapsed = *now - running.begun;
        function.observe(elapsed);
        self.batch.calls.report.outputs = result.map_err(|failure| {
            self.batch.calls.report.failed_after = elapsed;
            self.batch.calls.report.failed_time = record.time;
            let stderr = record.stderr.as_deref().unwrap_or_default().as_bytes();
            let failure = failure.unwrap_or_else(|| Failure::stopped(stop, function.timeout()));
            failure.with_diagnostics(Diagnostics {
                stderr,
                printed: &printed,
                asked: record.asked.0,
            })
        })?;
        spill(&mut self.batch.calls.report.outputs, function)?;
        self.batch.calls.report.add(Record { elapsed, ..record });
        Ok(Stage::Waiting)
    }

    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Status {
        self.batch.stage = Stage::Waiting;
        while self.cache.pop_excess().is_some() {}
        self.batch.calls.end(failure, reports)
    }

    fn suspend(&mut self, stage: Stage, elapsed: Duration) -> Status {
        self.batch.stage = stage;
        Status::Running(elapsed)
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

impl Driver for WasmDriver {
    fn is_warm(&self, function: &Function) -> bool {
        self.cache.peek(function).is_some()
    }

    /// A call runs on the thread that waits for it, and one instruction may hold that thread for long.
    fn overhead(&self, _: &Function) -> Overhead {
        Overhead::Slow
    }

    fn start(&mut self, _: &[Chain]) {
        self.batch = BatchState { stage: Stage::Due, ..BatchState::default() };
    }

    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status {
        let mut now = Instant::now();
        // `ticking` is set by the first poll, which happens however short the timeout is.
        let (until, mut ticking): (_, Option<Ticking>) = (now + timeout, None);
        loop {
            let Some(call) = self.batch.calls.next(chains, reports) else {
                return self.end(None, reports);
            };
            let function = &call.function;
            let next = match std::mem::take(&mut self.batch.stage) {
                Stage::Waiting if !self.batch.calls.admits(call) => return self.end(None, reports),
                Stage::Waiting | Stage::Due => {
                    let next = self.begin(call, now);
                    if matches!(next, Ok(Stage::Due)) {
                        now = Instant::now();
                    }
                    next
                }
                Stage::Compiling(..) if self.batch.calls.is_aborted() => {
                    Err(Failure::stopped(Stop::Cancel, function.timeout()))
                }
                Stage::Compiling(compilation, since) => {
                    let Some(result) = compilation.wait(until) else {
                        return self.suspend(Stage::Compiling(compilation, since), since.elapsed());
                    };
                    now = Instant::now();
                    result.map(|module| self.keep(function, module)).map_err(Failure::host)
                }
                Stage::Running(running) if now >= until && ticking.is_some() => {
                    let elapsed = now - running.begun;
                    function.observe_running(elapsed);
                    return self.suspend(Stage::Running(running), elapsed);
                }
                Stage::Running(running) => {
                    ticking.get_or_insert_with(|| running.ticker.hold());
                    self.step(function, running, &mut now)
                }
            };
            match next {
                Ok(stage) => self.batch.stage = stage,
                Err(failure) => return self.end(Some(failure), reports),
            }
        }
    }

    fn recall(&mut self, _: &[Chain]) -> usize {
        self.batch.calls.recall()
    }

    fn abort(&mut self) {
        self.batch.calls.abort();
    }

    fn pause(&mut self) -> bool {
        self.batch.paused_at = Some(Instant::now());
        true
    }

    fn resume(&mut self) {
        if let (
            Some(paused_at),
            Stage::Running(Running { begun, .. }) | Stage::Compiling(_, begun),
        ) = (self.batch.paused_at.take(), &mut self.batch.stage)
        {
            *begun += paused_at.elapsed();
        }
    }

    fn trim(&mut self) {
        self.cache.trim();
    }
}
