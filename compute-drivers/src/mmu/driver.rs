//! Sees one trip through, a call at a time, each in its function's process.

use std::io;
use std::time::{Duration, Instant};

use dandelion_memory_domains::Wear;

use super::Mmu;
use super::sandbox::{Sandbox, Status};
use crate::failure::Stop;
use crate::itinerary::Itinerary;
use crate::residents::{LIGHT, Residents};
use crate::{
    Allowance, Call, Cause, Chain, Engine, Failure, Function, Record, Report, Trip, wall_clock,
};

/// Each is a process, and two descriptors and a few mappings in the worker.
const CAPACITY: usize = 256;

pub(super) struct Driver {
    backend: Mmu,
    residents: Residents<Sandbox>,
    trip: Progress,
}

#[derive(Default)]
struct Progress {
    calls: Itinerary,
    stage: Stage,
    /// Whether the thread may be a borrowed one, which must do nothing slow and start no process.
    is_hurried: bool,
    paused_at: Option<Instant>,
}

/// How far the next call without a record has got.
#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Waiting,
    /// It goes ahead even if the trip is recalled.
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
    /// Where a program's clock started.
    time: u64,
}

/// Why a call cannot go on just now.
enum Halt {
    /// What comes next is slow.
    Handover,
    /// It needs a snapshot, which only the first call of a trip gets.
    Deferred,
    Failed(Box<Failure>),
}

impl Driver {
    pub fn new(backend: Mmu, budget: Allowance) -> Self {
        Self { backend, residents: Residents::new(budget, CAPACITY), trip: Progress::default() }
    }

    fn begin(&mut self, call: &Call) -> Result<Stage, Halt> {
        let (function, mut begun) = (&call.function, Instant::now());
        if self.trip.is_hurried && !self.residents.is_light(function) {
            return Err(Halt::Handover);
        }
        let is_reused =
            self.residents.get(function).is_some_and(|sandbox| sandbox.reset() == Wear::Fit);
        if !is_reused {
            self.residents.remove(function);
            if self.trip.is_hurried {
                return Err(Halt::Handover);
            }
            let sandbox = self.start_sandbox(function)?;
            let bytes = sandbox.fixed_bytes();
            self.residents.insert(function, sandbox, bytes);
            begun = Instant::now();
        }
        let inputs = self.trip.calls.inputs(call);
        let sandbox = sandbox(&mut self.residents, function)?;
        let implicit = sandbox.image().facts().is_program.then(|| call.implicit(wall_clock()));
        let (status, time) =
            (sandbox.begin(function, inputs, implicit), implicit.map_or(0, |it| it.time));
        self.judge(function, Attempt { begun, entered: Instant::now(), is_reused, time }, status)
    }

    fn start_sandbox(&mut self, function: &Function) -> Result<Sandbox, Halt> {
        while self.residents.abandoned().or_else(|| self.residents.excess()).is_some() {}
        let image = function.image().map_err(Halt::Failed)?.ok_or(Halt::Deferred)?;
        crate::engine::admit(&self.backend, image.facts()).map_err(Halt::Failed)?;
        Sandbox::start(&self.backend.0, image.clone()).or_else(|_| {
            // The idle ones may be what has used up the processes or descriptors.
            self.residents.clear();
            Sandbox::start(&self.backend.0, image)
                .map_err(|error| Halt::Failed(Failure::host(error)))
        })
    }

    fn judge(
        &mut self,
        function: &Function,
        attempt: Attempt,
        status: io::Result<Status>,
    ) -> Result<Stage, Halt> {
        let sandbox = sandbox(&mut self.residents, function)?;
        let (failure, is_spoilt) = match status {
            Ok(Status::Exited) => return Ok(Stage::Exited(attempt)),
            Ok(Status::Running) if self.trip.calls.is_aborted() => {
                (Failure::stopped(Stop::Cancel, function), true)
            }
            Ok(Status::Running) if attempt.entered.elapsed() >= function.timeout() => {
                (Failure::stopped(Stop::Deadline, function), true)
            }
            Ok(Status::Running) => return Ok(Stage::Running(attempt)),
            Ok(Status::Failed(fault)) if sandbox.excuse(fault).cause == Cause::NeedsCopies => {
                function.give_copies();
                self.residents.remove(function);
                return Ok(Stage::Due);
            }
            Ok(Status::Failed(fault)) if fault.cause != Cause::Gate => {
                (Failure::fault(fault, sandbox.image()), fault.cause == Cause::HostFull)
            }
            // The call before may have set this up, so only a new process can tell.
            Ok(Status::Failed(_)) | Err(_) if attempt.is_reused => {
                self.residents.remove(function);
                return Ok(Stage::Due);
            }
            Ok(Status::Failed(fault)) => (Failure::fault(fault, sandbox.image()), true),
            Err(error) => (Failure::lost(error), true),
        };
        self.trip.calls.report.failed_after = attempt.begun.elapsed();
        self.trip.calls.report.failed_time = attempt.time;
        function.observe(self.trip.calls.report.failed_after);
        let failure = failure.with_remarks(sandbox.remarks());
        self.put_away(function, is_spoilt);
        Err(Halt::Failed(failure))
    }

    /// Keeps the sandbox of a call that has ended, if it is fit for another.
    fn put_away(&mut self, function: &Function, is_spoilt: bool) {
        let sandbox = self.residents.resize(function, Sandbox::resident_bytes);
        if is_spoilt || sandbox.is_some_and(|sandbox| sandbox.close_windows().is_err()) {
            self.residents.remove(function);
        }
    }

    fn collect(&mut self, function: &Function, attempt: Attempt) -> Result<Stage, Halt> {
        let sandbox = sandbox(&mut self.residents, function)?;
        match sandbox.collect(if self.trip.is_hurried { LIGHT } else { usize::MAX }) {
            Ok(Ok(outputs)) => self.trip.calls.report.outputs = outputs,
            Ok(Err(None)) => return Err(Halt::Handover),
            Ok(Err(Some(failure))) => {
                self.put_away(function, false);
                return Err(Halt::Failed(failure));
            }
            Err(fault) => return self.judge(function, attempt, Ok(Status::Failed(fault))),
        }
        let elapsed = attempt.begun.elapsed();
        function.observe(elapsed);
        self.trip.calls.report.add(Record::new(elapsed, attempt.time, sandbox.remarks()));
        self.put_away(function, false);
        Ok(Stage::Waiting)
    }

    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Trip {
        self.trip.stage = Stage::Waiting;
        while self.residents.excess().is_some() {}
        self.trip.calls.end(failure, reports)
    }
}

fn sandbox<'a>(
    residents: &'a mut Residents<Sandbox>,
    function: &Function,
) -> Result<&'a mut Sandbox, Halt> {
    residents.get(function).ok_or_else(|| Halt::Failed(Failure::lost("it was evicted")))
}

impl Engine for Driver {
    fn is_ready(&self, function: &Function) -> bool {
        self.residents.is_light(function)
    }

    fn start(&mut self, chains: &[Chain]) {
        let is_hurried = chains.iter().flatten().all(|call| self.is_ready(&call.function));
        self.trip = Progress { is_hurried, stage: Stage::Due, ..Progress::default() };
    }

    fn wait(&mut self, chains: &[Chain], patience: Duration, reports: &mut Vec<Report>) -> Trip {
        let until = Instant::now() + patience;
        let elapsed = loop {
            let Some(call) = self.trip.calls.next(chains, reports) else {
                return self.end(None, reports);
            };
            let function = &*call.function;
            let next = match self.trip.stage {
                Stage::Waiting if !self.trip.calls.admits(call) => return self.end(None, reports),
                Stage::Waiting | Stage::Due => {
                    self.trip.stage = Stage::Due;
                    self.begin(call)
                }
                Stage::Running(attempt) => {
                    let now = Instant::now();
                    if now >= until {
                        function.observe_running(now - attempt.begun);
                        break now - attempt.entered;
                    }
                    let patience =
                        if self.trip.calls.is_aborted() { Duration::ZERO } else { until - now };
                    let status = sandbox(&mut self.residents, function)
                        .map(|sandbox| sandbox.step(patience));
                    status.and_then(|status| self.judge(function, attempt, status))
                }
                Stage::Exited(attempt) => self.collect(function, attempt),
            };
            match next {
                Ok(stage) => self.trip.stage = stage,
                Err(Halt::Handover) => break Duration::ZERO,
                Err(Halt::Deferred) => return self.end(None, reports),
                Err(Halt::Failed(failure)) => return self.end(Some(failure), reports),
            }
        };
        self.trip.is_hurried = false;
        Trip::Running(elapsed)
    }

    fn recall(&mut self, _: &[Chain]) -> usize {
        self.trip.calls.recall()
    }

    fn abort(&mut self) {
        self.trip.calls.abort();
    }

    fn pause(&mut self) -> bool {
        let running =
            self.residents.latest().filter(|_| matches!(self.trip.stage, Stage::Running(_)));
        self.trip.paused_at =
            running.map(|sandbox| sandbox.process().pause()).map(|()| Instant::now());
        self.trip.paused_at.is_some()
    }

    fn resume(&mut self) {
        if let (Some(paused_at), Stage::Running(attempt), Some(sandbox)) =
            (self.trip.paused_at.take(), &mut self.trip.stage, self.residents.latest())
        {
            let paused = paused_at.elapsed();
            (attempt.begun, attempt.entered) = (attempt.begun + paused, attempt.entered + paused);
            sandbox.process().resume();
        }
    }

    fn rest(&mut self) {
        self.residents.needless();
    }
}
