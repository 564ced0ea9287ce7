//! Runs a batch one call at a time, each in its function's process.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use dandelion_data::Reservation;
use dandelion_memory_domains::Reuse;

use super::Mmu;
use super::mappings::Mappings;
use super::sandbox::{CallState, Sandbox};
use crate::context_cache::{ContextCache, QUICK_BYTES};
use crate::cursor::Cursor;
use crate::driver::{Driver, Overhead, Status};
use crate::failure::Stop;
use crate::{
    BudgetShare, Call, Cause, Chain, Failure, Function, Interruption, Record, Report, host,
    wall_clock,
};

/// The most contexts to keep. Each is a process, and two descriptors and three mappings in the worker.
const CAPACITY: usize = 2048;

/// An engine needs no permit for so many. Each further one is an [optional process](host::optional_process).
const GRANTED: usize = 256;

/// While mappings are scarce, an engine with more contexts than this gives up one after each batch. Otherwise busy
/// engines could hold a new one to a single context.
const FAIR_SHARE: usize = 32;

/// Contexts of these sizes are reset right after their call. For a larger one that is too much to spend on a next
/// call that may never come.
const RESET_EARLY: Range<usize> = QUICK_BYTES..8 * QUICK_BYTES;

pub(super) struct MmuDriver {
    backend: Mmu,
    cache: ContextCache<Sandbox>,
    /// One for each context beyond [`GRANTED`].
    permits: Vec<Reservation>,
    batch: BatchState,
}

#[derive(Default)]
struct BatchState {
    calls: Cursor,
    stage: Stage,
    /// Whether the batch may be running inline. A caller's thread must do nothing slow, and start no process.
    may_be_inline: bool,
    paused_at: Option<Instant>,
}

/// How far the next call without a record has got.
#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Waiting,
    /// It goes ahead even if the batch is recalled.
    Due,
    Running(Attempt),
    /// Its outputs have yet to be copied.
    Exited(Attempt),
}

#[derive(Clone, Copy)]
struct Attempt {
    /// When its reset began, and when the function did. The deadline counts from the second.
    begun: Instant,
    entered: Instant,
    /// Whether an earlier call has run in the same process.
    is_reused: bool,
    /// Whether the pages that it opens are to be stored as its function's working set.
    is_recorded: bool,
    /// The first reading of a program's virtual clock.
    time: u64,
}

/// Why a call cannot go on just now.
enum Halt {
    /// The next step is slow, so one of the scheduler's threads must take over.
    NeedsThread,
    /// It needs a snapshot, which only the first call of a batch gets.
    NeedsSnapshot,
    Failed(Box<Failure>),
}

impl MmuDriver {
    pub fn new(backend: Mmu, budget: BudgetShare) -> Self {
        let (cache, (permits, batch)) = (ContextCache::new(budget, CAPACITY), Default::default());
        Self { backend, cache, permits, batch }
    }

    fn begin(&mut self, call: &Call) -> Result<Stage, Halt> {
        let (function, mut begun) = (&call.function, Instant::now());
        if self.batch.may_be_inline && !self.cache.is_warm(function) {
            return Err(Halt::NeedsThread);
        }
        let reuse = self.cache.get(function).map(Sandbox::reset);
        let (is_reused, mut is_recorded) = (reuse == Some(Reuse::Keep), false);
        if !is_reused {
            if self.batch.may_be_inline {
                return Err(Halt::NeedsThread);
            }
            // A snapshot would go with its last context.
            let _image = self.cache.get(function).map(|sandbox| sandbox.image().clone());
            self.cache.remove(function);
            let mut sandbox = self.start_sandbox(function)?;
            // The working set may be what has made a discarded context wasteful.
            if reuse.is_none() || self.backend.0.is_single_use {
                let working_set = function.working_set(sandbox.image());
                is_recorded = working_set.inspect(|it| sandbox.prefetch(it)).is_none();
            }
            let bytes = sandbox.fixed_bytes();
            self.cache.insert(function, sandbox, bytes);
            begun = Instant::now();
        }
        let inputs = self.batch.calls.inputs(call);
        let sandbox = sandbox(&mut self.cache, function)?;
        let implicit = sandbox.image().facts().is_program.then(|| call.implicit(wall_clock()));
        let (status, time) =
            (sandbox.begin(call, inputs, implicit), implicit.map_or(0, |it| it.time));
        let attempt = Attempt { begun, entered: Instant::now(), is_reused, is_recorded, time };
        self.advance(call, attempt, status)
    }

    fn start_sandbox(&mut self, function: &Function) -> Result<Sandbox, Halt> {
        // Deployments leave contexts that nothing can call, and a busy engine is trimmed at no other time.
        self.cache.trim();
        let image = function.image().map_err(Halt::Failed)?.ok_or(Halt::NeedsSnapshot)?;
        crate::backend::admit(&self.backend, image.facts()).map_err(Halt::Failed)?;
        self.make_room();
        Sandbox::start(&self.backend.0, image.clone()).or_else(|_| {
            // The idle ones may be what has used up the processes or descriptors.
            self.cache.clear();
            self.return_permits();
            Sandbox::start(&self.backend.0, image)
                .map_err(|error| Halt::Failed(Failure::host(error)))
        })
    }

    fn advance(
        &mut self,
        call: &Call,
        attempt: Attempt,
        status: io::Result<CallState>,
    ) -> Result<Stage, Halt> {
        let function = &call.function;
        let sandbox = sandbox(&mut self.cache, function)?;
        let (failure, is_tainted) = match status {
            Ok(CallState::Exited) => return Ok(Stage::Exited(attempt)),
            Ok(CallState::Running) if self.batch.calls.is_aborted() => {
                (Failure::stopped(Stop::Cancel, function.timeout()), true)
            }
            Ok(CallState::Running) if attempt.entered.elapsed() >= call.time_left() => {
                (Failure::stopped(Stop::Deadline, function.timeout()), true)
            }
            Ok(CallState::Running) => return Ok(Stage::Running(attempt)),
            Ok(CallState::Failed(fault)) if sandbox.classify(fault).cause == Cause::NeedsCopies => {
                function.disable_windows();
                self.cache.remove(function);
                return Ok(Stage::Due);
            }
            Ok(CallState::Failed(fault)) if fault.cause != Cause::Gate => {
                let is_spent = matches!(
                    fault.cause,
                    Cause::HostFull | Cause::NeedsAddresses | Cause::Scattered
                );
                (Failure::fault(fault, sandbox.image()), is_spent)
            }
            // The previous call may have caused this, so only a new process can tell.
            Ok(CallState::Failed(_)) | Err(_) if attempt.is_reused => {
                self.cache.remove(function);
                return Ok(Stage::Due);
            }
            Ok(CallState::Failed(fault)) => (Failure::fault(fault, sandbox.image()), true),
            Err(error) => (Failure::lost(error), true),
        };
        self.batch.calls.report.failed_after = attempt.begun.elapsed();
        self.batch.calls.report.failed_time = attempt.time;
        function.observe(self.batch.calls.report.failed_after);
        let failure = failure.with_diagnostics(sandbox.diagnostics());
        self.release(function, is_tainted);
        Err(Halt::Failed(failure))
    }

    /// Keeps the sandbox of a call that has ended, if it is fit for another.
    fn release(&mut self, function: &Function, is_tainted: bool) {
        let sandbox = self.cache.resize(function, Sandbox::resident_bytes);
        let is_unfit =
            |it: &mut Sandbox| it.holds_scarce_addresses() || it.close_windows().is_err();
        if is_tainted || sandbox.is_some_and(is_unfit) {
            self.cache.remove(function);
        }
    }

    fn collect(&mut self, call: &Call, attempt: Attempt) -> Result<Stage, Halt> {
        let function = &call.function;
        let sandbox = sandbox(&mut self.cache, function)?;
        match sandbox.collect(if self.batch.may_be_inline { QUICK_BYTES } else { usize::MAX }) {
            Ok(Ok(outputs)) => {
                let report = &mut self.batch.calls.report;
                report.outputs = outputs;
                report.interruption =
                    Interruption::take(&mut report.outputs, function, sandbox.image());
            }
            Ok(Err(None)) => return Err(Halt::NeedsThread),
            Ok(Err(Some(failure))) => {
                self.release(function, false);
                return Err(Halt::Failed(failure));
            }
            Err(fault) => return self.advance(call, attempt, Ok(CallState::Failed(fault))),
        }
        let elapsed = attempt.begun.elapsed();
        function.observe(elapsed);
        if attempt.is_recorded {
            function.keep_working_set(&sandbox.working_set());
        }
        self.batch.calls.report.add(Record::new(elapsed, attempt.time, sandbox.diagnostics()));
        self.release(function, false);
        Ok(Stage::Waiting)
    }

    /// Takes a permit for one more context if it needs one, or else evicts the oldest.
    fn make_room(&mut self) {
        if Mappings::are_scarce() {
            self.cache.pop_oldest();
        }
        if self.cache.len() >= GRANTED + self.permits.len() {
            match host::optional_process() {
                Some(permit) => self.permits.push(permit),
                None => drop(self.cache.pop_oldest()),
            }
        }
    }

    fn return_permits(&mut self) {
        self.permits.truncate(self.cache.len().saturating_sub(GRANTED));
    }

    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Status {
        self.batch.stage = Stage::Waiting;
        while self.cache.pop_excess().is_some() {}
        if self.cache.len() > FAIR_SHARE && Mappings::are_scarce() {
            self.cache.pop_oldest();
        }
        self.return_permits();
        self.batch.calls.end(failure, reports)
    }
}

fn sandbox<'a>(
    cache: &'a mut ContextCache<Sandbox>,
    function: &Function,
) -> Result<&'a mut Sandbox, Halt> {
    cache.get(function).ok_or_else(|| Halt::Failed(Failure::lost("it was evicted")))
}

impl Driver for MmuDriver {
    fn has_context(&self, function: &Function) -> bool {
        self.cache.contains(function)
    }

    fn is_warm(&self, function: &Function) -> bool {
        self.cache.is_warm(function)
    }

    fn overhead(&self, function: &Function) -> Overhead {
        if self.is_warm(function) { Overhead::Reset } else { Overhead::Slow }
    }

    fn start(&mut self, chains: &[Chain]) {
        let may_be_inline = chains.iter().flatten().all(|call| self.is_warm(&call.function));
        self.batch = BatchState { may_be_inline, stage: Stage::Due, ..BatchState::default() };
    }

    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status {
        let until = Instant::now() + timeout;
        let elapsed = loop {
            let Some(call) = self.batch.calls.next(chains, reports) else {
                return self.end(None, reports);
            };
            let function = &*call.function;
            let next = match self.batch.stage {
                Stage::Waiting if !self.batch.calls.admits(call) => return self.end(None, reports),
                Stage::Waiting | Stage::Due => {
                    self.batch.stage = Stage::Due;
                    self.begin(call)
                }
                Stage::Running(attempt) => {
                    let now = Instant::now();
                    if now >= until {
                        function.observe_running(now - attempt.begun);
                        break now - attempt.entered;
                    }
                    let timeout =
                        if self.batch.calls.is_aborted() { Duration::ZERO } else { until - now };
                    let status =
                        sandbox(&mut self.cache, function).map(|sandbox| sandbox.step(timeout));
                    status.and_then(|status| self.advance(call, attempt, status))
                }
                Stage::Exited(attempt) => self.collect(call, attempt),
            };
            match next {
                Ok(stage) => self.batch.stage = stage,
                Err(Halt::NeedsThread) => break Duration::ZERO,
                Err(Halt::NeedsSnapshot) => return self.end(None, reports),
                Err(Halt::Failed(failure)) => return self.end(Some(failure), reports),
            }
        };
        self.batch.may_be_inline = false;
        Status::Running(elapsed)
    }

    fn recall(&mut self, _: &[Chain]) -> usize {
        self.batch.calls.recall()
    }

    fn abort(&mut self) {
        self.batch.calls.abort();
    }

    fn pause(&mut self) -> bool {
        let running = self.cache.latest().filter(|_| matches!(self.batch.stage, Stage::Running(_)));
        self.batch.paused_at =
            running.map(|sandbox| sandbox.process().pause()).map(|()| Instant::now());
        self.batch.paused_at.is_some()
    }

    fn resume(&mut self) {
        if let (Some(paused_at), Stage::Running(attempt), Some(sandbox)) =
            (self.batch.paused_at.take(), &mut self.batch.stage, self.cache.latest())
        {
            let paused = paused_at.elapsed();
            (attempt.begun, attempt.entered) = (attempt.begun + paused, attempt.entered + paused);
            sandbox.process().resume();
        }
    }

    fn prepare(&mut self) {
        if let Some(sandbox) = self.cache.latest().filter(|_| !self.batch.may_be_inline)
            && RESET_EARLY.contains(&sandbox.resident_bytes())
        {
            let _ = sandbox.reset();
        }
    }

    fn trim(&mut self) {
        self.cache.trim();
        // Permits and mappings go to whoever asks first, so an idle engine makes way for busy ones.
        if !host::has_optional_process() {
            self.cache.truncate(GRANTED);
        }
        if Mappings::are_scarce() {
            self.cache.truncate(self.cache.len() / 2);
        }
        self.return_permits();
    }
}
