//! Sees one trip through, a call at a time, each in its function's process.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_data::Set;
use dandelion_memory_domains::Wear;

use super::Template;
use super::sandbox::{Sandbox, Status};
use crate::failure::Stop;
use crate::residents::Residents;
use crate::{Call, Cause, Chain, Engine, Failure, Function, Input, Record, Report, Trip};

/// Each is a process, and a descriptor and a few mappings in the worker.
const CAPACITY: usize = 256;

pub(super) struct Driver {
    template: Arc<Template>,
    residents: Residents<Sandbox>,
    trip: Progress,
}

#[derive(Default)]
struct Progress {
    /// The chain that is under way, and its report so far.
    chain: usize,
    report: Report,
    running: Option<Running>,
    /// Whether the trip has only resident functions, and so must start no process.
    is_hot: bool,
    is_recalled: bool,
    is_aborted: bool,
}

#[derive(Clone, Copy)]
struct Running {
    since: Instant,
    /// Whether an earlier call has run in the same process.
    is_reused: bool,
}

impl Driver {
    pub fn new(template: Arc<Template>, budget: usize) -> Self {
        Self { template, residents: Residents::new(budget, CAPACITY), trip: Progress::default() }
    }

    /// Starts `call`, or gives `None` to leave it for another trip.
    fn begin(&mut self, call: &Call) -> Option<Result<io::Result<Status>, Box<Failure>>> {
        let previous = &self.trip.report.outputs;
        let source = |input| source(input, previous);
        let misfits = |input| {
            matches!(input, &Input::Previous { is_item: true, .. }) && source(input).len() != 1
        };
        if call.inputs.iter().any(misfits) {
            return None;
        }
        let mut since = Instant::now();
        let is_reused =
            self.residents.get(&call.function).is_some_and(|sandbox| sandbox.reset() == Wear::Fit);
        if !is_reused {
            self.residents.remove(&call.function);
            if self.trip.is_hot {
                return None;
            }
            while self.residents.abandoned().or_else(|| self.residents.excess()).is_some() {}
            let started = call
                .function
                .image()
                .and_then(|image| Sandbox::start(&self.template, image).map_err(Failure::host));
            match started {
                Ok(sandbox) => self.residents.insert(&call.function, sandbox, 0),
                Err(failure) => return Some(Err(failure)),
            };
            since = Instant::now();
        }
        self.trip.running = Some(Running { since, is_reused });
        Some(Ok(self.residents.get(&call.function)?.begin(call.inputs.iter().map(source))))
    }

    /// Takes note of how the running call stands, and gives its failure if it has failed.
    fn note(
        &mut self,
        function: &Function,
        status: io::Result<Status>,
    ) -> Result<(), Box<Failure>> {
        let (Some(running), Some(sandbox)) = (self.trip.running, self.residents.get(function))
        else {
            return Err(Failure::lost("it was evicted"));
        };
        let elapsed = running.since.elapsed();
        let (failure, is_spoilt) = match status {
            Ok(Status::Running) if self.trip.is_aborted => {
                (Failure::stopped(Stop::Cancel, function), true)
            }
            Ok(Status::Running) if elapsed >= function.timeout() => {
                (Failure::stopped(Stop::Deadline, function), true)
            }
            Ok(Status::Running) => return Ok(()),
            Ok(Status::Ended(Ok(outputs))) => {
                function.observe(elapsed);
                self.trip.report.records.push(Record::new(elapsed, sandbox.stderr()));
                (self.trip.report.outputs, self.trip.running) = (outputs, None);
                self.residents.resize(function, Sandbox::resident_bytes);
                return Ok(());
            }
            // The call before may have set this up, so only a new process can tell.
            Ok(Status::Ended(Err(fault))) if fault.cause == Cause::Gate && running.is_reused => {
                (Failure::lost("it did not start cleanly"), true)
            }
            Ok(Status::Ended(Err(fault))) => {
                (Failure::fault(fault, sandbox.image()), fault.cause == Cause::Gate)
            }
            Err(error) => (Failure::lost(error), true),
        };
        function.observe(elapsed);
        let failure = failure.with_stderr(sandbox.stderr());
        self.residents.resize(function, Sandbox::resident_bytes);
        if is_spoilt {
            self.residents.remove(function);
        }
        Err(failure)
    }

    fn close_chain(&mut self, reports: &mut Vec<Report>) {
        reports.push(std::mem::take(&mut self.trip.report));
        self.trip.chain += 1;
    }

    fn end(&mut self, failure: Option<Box<Failure>>, reports: &mut Vec<Report>) -> Trip {
        self.trip.report.failure = failure;
        if self.trip.report.failure.is_some() || !self.trip.report.records.is_empty() {
            self.close_chain(reports);
        }
        (self.trip.running, self.trip.is_recalled) = (None, true);
        while self.residents.excess().is_some() {}
        Trip::Ended
    }
}

fn source<'a>(input: &'a Input, previous: &'a [Set]) -> &'a Set {
    match input {
        Input::Set(set) => set,
        Input::Previous { output, .. } => &previous[*output],
    }
}

impl Engine for Driver {
    fn is_resident(&self, function: &Function) -> bool {
        self.residents.contains(function)
    }

    fn start(&mut self, chains: &[Chain]) {
        let is_hot = chains.iter().flatten().all(|call| self.is_resident(&call.function));
        self.trip = Progress { is_hot, ..Progress::default() };
    }

    fn wait(&mut self, chains: &[Chain], patience: Duration, reports: &mut Vec<Report>) -> Trip {
        let until = Instant::now() + patience;
        loop {
            let Some(chain) = chains.get(self.trip.chain) else { return self.end(None, reports) };
            let call = &chain[self.trip.report.records.len()];
            let status = match self.trip.running {
                None if self.trip.is_recalled => return self.end(None, reports),
                None => match self.begin(call) {
                    Some(Ok(status)) => status,
                    stopped => return self.end(stopped.and_then(Result::err), reports),
                },
                Some(Running { since, .. }) => {
                    let now = Instant::now();
                    if now >= until {
                        if call.function.estimate() < Some(now - since) {
                            call.function.observe(now - since);
                        }
                        return Trip::Running(now - since);
                    }
                    let patience = if self.trip.is_aborted { Duration::ZERO } else { until - now };
                    self.residents
                        .get(&call.function)
                        .map_or(Ok(Status::Running), |sandbox| sandbox.step(patience))
                }
            };
            if let Err(failure) = self.note(&call.function, status) {
                return self.end(Some(failure), reports);
            }
            if self.trip.report.records.len() == chain.len() {
                self.close_chain(reports);
            }
        }
    }

    fn recall(&mut self, _: &[Chain]) -> usize {
        self.trip.is_recalled = true;
        self.trip.chain + 1
    }

    fn abort(&mut self) {
        (self.trip.is_aborted, self.trip.is_recalled) = (true, true);
    }

    fn rest(&mut self) {
        self.residents.needless();
    }
}
