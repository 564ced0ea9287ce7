//! Runs a batch one call at a time. A call runs only while it is polled.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use dandelion_data::{LARGE, Set};
use dandelion_memory_domains::Diagnostics;
use smallvec::SmallVec;

use super::instance::{self, Ended};
use super::module::{self, Compilation, Found, Loaded};
use super::suspended::{Given, Instance, Suspended};
use super::system::{Control, Waiting};
use super::ticker::{Ticker, Ticking};
use crate::context_cache::ContextCache;
use crate::cursor::Cursor;
use crate::driver::{Driver, Overhead, Status};
use crate::failure::Stop;
use crate::{
    BudgetShare, Call, Chain, Failure, Function, Interruption, Record, Report, wall_clock,
};

/// The most modules to keep. Each is a few mappings, and up to two descriptors.
const CAPACITY: usize = 1024;

pub(super) struct WasmDriver {
    cache: ContextCache<Arc<Loaded>>,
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
    instance: Instance,
    /// Set if it may wait.
    given: Option<Box<Given>>,
    /// How much of its running only repeats what it had done before it gave its instance up.
    repeated: Duration,
    ticker: &'static Ticker,
    /// When it began, had it never been paused.
    begun: Instant,
}

impl WasmDriver {
    pub fn new(budget: BudgetShare) -> Self {
        let cache = ContextCache::new(budget, CAPACITY);
        Self { cache, batch: BatchState::default() }
    }

    fn begin(&mut self, call: &Call, now: Instant) -> Result<Stage, Box<Failure>> {
        let Some(module) = self.cache.get(&call.function) else {
            return match module::find(&call.function).map_err(Failure::host)? {
                Found::Loaded(module) => Ok(self.keep(&call.function, module)),
                Found::Compiling(compilation) => Ok(Stage::Compiling(compilation, now)),
            };
        };
        let start = |inputs, implicit| {
            let control = Arc::<Control>::default();
            Instance {
                call: Box::pin(instance::run(module.clone(), inputs, implicit, control.clone())),
                control,
            }
        };
        let (instance, given, repeated) =
            match call.resumed.as_deref().map(|it| (it, Suspended::take(it))) {
                None => {
                    let inputs: SmallVec<_> = self.batch.calls.inputs(call).cloned().collect();
                    let implicit = call.implicit(wall_clock());
                    let given = module
                        .interface
                        .may_wait
                        .then(|| Box::new(Given::new(inputs.clone(), implicit)));
                    (start(inputs, implicit), given, Duration::ZERO)
                }
                Some((_, None)) => {
                    self.batch.calls.report = Report::starting_over();
                    return Ok(Stage::Waiting);
                }
                Some((resumed, Some(Suspended { mut given, instance }))) => {
                    let (instance, earlier, repeated) = match instance {
                        Some((instance, _slot)) => (instance, &[][..], Duration::ZERO),
                        None => (
                            start(given.inputs.clone(), given.implicit),
                            &given.resumptions[..],
                            resumed.used,
                        ),
                    };
                    instance
                        .control
                        .resumptions
                        .lock()
                        .extend(earlier.iter().chain([&resumed.resumption]).cloned());
                    given.add(&resumed.resumption);
                    given.repeated += repeated;
                    (instance, Some(given), repeated)
                }
            };
        Ok(Stage::Running(Running {
            instance,
            given,
            repeated,
            ticker: &module.runtime.ticker,
            begun: now,
        }))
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
        call: &Call,
        mut running: Running,
        now: &mut Instant,
    ) -> Result<Stage, Box<Failure>> {
        let stop = if self.batch.calls.is_aborted() { Stop::Cancel } else { Stop::Deadline };
        let function = &call.function;
        if self.batch.calls.is_aborted()
            || *now - running.begun >= call.time_left() + running.repeated
        {
            running.instance.control.must_stop.store(true, Relaxed);
        }
        let poll = running.instance.call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        *now = Instant::now();
        let elapsed = (*now - running.begun).saturating_sub(running.repeated);
        let Poll::Ready(Ended { result, record, printed }) = poll else {
            let waiting = running.instance.control.waiting.lock().take();
            let Some((Waiting { wait, asked, bytes }, given)) =
                waiting.and_then(|it| Some((it, running.given.take()?)))
            else {
                return Ok(Stage::Running(running));
            };
            function.observe(elapsed);
            let record = Record::new(
                elapsed,
                given.implicit.time,
                Diagnostics { asked, ..Diagnostics::default() },
            );
            let continuation = Suspended::continuation(function, given, running.instance, bytes)?;
            self.batch.calls.report.interruption =
                Some(Box::new(Interruption::Waits(wait, continuation)));
            self.batch.calls.report.add(record);
            return Ok(Stage::Waiting);
        };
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
    fn has_context(&self, function: &Function) -> bool {
        self.cache.contains(function)
    }

    fn is_warm(&self, function: &Function) -> bool {
        self.has_context(function)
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
                    self.step(call, running, &mut now)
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
