//! Dataflow scheduling. Each step counts the reads that it waits for, and is queued when the count
//! reaches zero. Writing its results lowers the counts of their readers.

use dandelion_data::limits::MAX_CALLS;
use dandelion_data::{Code, Error, Outputs, Set};
use dandelion_dsl::graph::Callee;

use super::Run;
use crate::callee::{Callable, Kind};
use crate::errors::{check_shape, locate};
use crate::frame::{Charge, State};
use crate::ids::{FrameId, StepId, Ticket};

impl<C: Callable> Run<'_, C> {
    /// Starts a step whose inputs have all been written.
    pub(super) fn start_step(&mut self, step_id @ (id, index): StepId) -> Result<(), Error> {
        let frame = &mut self.frames[id];
        let step = frame.step(index);
        if !step.is_plain() || matches!(step.callee, Callee::Reduce(_)) {
            return self.start_stage(step_id);
        } else if frame.must_park(index) {
            frame.is_parked = true;
            return Ok(());
        }
        match step.callee {
            Callee::If { .. } | Callee::Dynamic => return self.select(step_id),
            Callee::OrElse { fallback, .. } if self.has_caught_earlier(step_id) => {
                self.frames[id].steps[index].state = State::Branch(fallback);
            }
            Callee::OrElse { .. } => self.enter_try(step_id),
            _ => {}
        }
        self.queue_call(step_id)
    }

    /// Queues the one call of a step.
    pub(super) fn queue_call(&mut self, step_id: StepId) -> Result<(), Error> {
        self.count_calls(step_id, 1)?;
        self.enqueue(step_id, false);
        Ok(())
    }

    pub(super) fn count_calls(&mut self, step_id: StepId, count: usize) -> Result<(), Error> {
        self.calls = self.calls.saturating_add(count);
        if self.calls <= MAX_CALLS {
            return Ok(());
        }
        let detail = format!(
            "the run would make more than {MAX_CALLS} calls; give each call more of the work, and see that any recursion ends"
        );
        Err(self.locate(step_id, Error::new(Code::LimitExceeded, detail)))
    }

    /// Queues a step that has calls to issue. A consumer goes to the front, ahead of its producer.
    pub(super) fn enqueue(&mut self, step_id @ (id, step): StepId, is_consumer: bool) {
        let frame = &self.frames[id];
        // A frame that has begun goes first, or a loop would hold every iteration's data at once.
        let is_next = || {
            frame.unfinished < frame.steps.len()
                && frame.stage(step).is_none_or(|stage| !stage.has_begun)
        };
        let callee = frame.callee(step);
        match callee.map(C::kind) {
            Some(kind) if callee.is_some_and(|callee| self.is_looked_up(step_id, callee)) => {
                match kind == Kind::Composition || is_consumer || is_next() {
                    true => self.memo.lookups.push_front(step_id),
                    false => self.memo.lookups.push_back(step_id),
                }
            }
            Some(Kind::Function) if frame.plan.is_request => self.compute_queue.push_back(step_id),
            Some(Kind::Function) if callee.is_some_and(C::may_wait) => {
                match is_consumer || is_next() || frame.linkage.is_within_request {
                    true => self.requests.queue.push_front(step_id),
                    false => self.requests.queue.push_back(step_id),
                }
            }
            Some(Kind::Function) if is_consumer || is_next() => {
                self.compute_queue.push_front(step_id)
            }
            Some(Kind::Function) => self.compute_queue.push_back(step_id),
            Some(Kind::Io) if is_consumer => self.io_queue.push_front(step_id),
            Some(Kind::Io) => self.io_queue.push_back(step_id),
            Some(Kind::Composition) | None => self.subcalls.push(step_id),
        }
    }

    /// Applies the outputs of a call, or of the first `calls` calls of a chain.
    pub(super) fn take_results(
        &mut self,
        Ticket { frame: id, mut step, iteration }: Ticket,
        calls: usize,
        outputs: Outputs,
    ) -> Result<(), Error> {
        match self.frames[id].steps[step].state {
            State::Stage(_) => {
                self.check_count((id, step), &outputs)?;
                return self.complete_iteration((id, step), iteration, outputs);
            }
            State::Trying(scope) => {
                self.scopes.remove(scope);
                self.frames[id].steps[step].state = State::Plain;
            }
            _ => {}
        }
        // The results of a chain's earlier calls stayed in the engine, and their only reader has
        // run.
        for _ in 1..calls {
            let Some(link) = self.frames[id].wiring.links[step] else { break };
            self.retire((id, step));
            self.calls += 1;
            step = link.step;
        }
        self.check_count((id, step), &outputs)?;
        self.finish((id, step), outputs)
    }

    /// Results also come from logs, caches and other workers, so they may be damaged. The run would
    /// wait for ever for a missing output.
    fn check_count(&self, step_id @ (id, step): StepId, outputs: &Outputs) -> Result<(), Error> {
        let (given, needed) = (outputs.len(), self.frames[id].step(step).results.len());
        if given >= needed {
            return Ok(());
        }
        let detail = format!("a result has {given} outputs instead of {needed}, so it is damaged");
        Err(self.locate(step_id, Error::new(Code::Internal, detail)))
    }

    /// Writes a step's results, and retires it.
    pub(super) fn finish(
        &mut self,
        step_id @ (id, step): StepId,
        outputs: Outputs,
    ) -> Result<(), Error> {
        let frame = &self.frames[id];
        let (plan, block, step) = (frame.plan, frame.block, frame.step(step));
        for (set, &variable) in outputs.into_iter().zip(&step.results) {
            let Some(variable) = variable else { continue };
            check_shape(plan, &block.variables[variable], &set)
                .map_err(|error| locate(error, plan, step.position))?;
            let charge = self.charge(&set);
            self.write(id, variable, set, charge);
        }
        self.retire(step_id);
        Ok(())
    }

    /// Releases a step's inputs, and queues the frame if that was its last step.
    fn retire(&mut self, (id, step): StepId) {
        let frame = &mut self.frames[id];
        if !matches!(frame.steps[step].state, State::ArgumentsMoved) {
            self.held -= frame.release(step);
        }
        frame.unfinished -= 1;
        if frame.unfinished == 0 {
            self.finished.push(id);
        } else if frame.unfinished == 1 && frame.is_parked {
            self.ready.extend(frame.wiring.tail.as_ref().map(|tail| (id, tail.step)));
        }
    }

    /// Adds a set to the weight that the run holds.
    pub(super) fn charge(&mut self, set: &Set) -> Charge {
        let weight = set.weight();
        self.held += weight;
        Charge::Own(weight)
    }

    pub(super) fn write(&mut self, id: FrameId, variable: usize, set: Set, charge: Charge) {
        let frame = &mut self.frames[id];
        self.held -= frame.store(variable, set, charge);
        for &reader in &frame.wiring.readers[variable] {
            self.satisfy((id, reader));
        }
    }

    /// Ends one of a step's waits, and makes it ready after the last.
    pub(super) fn satisfy(&mut self, step_id @ (id, step): StepId) {
        let progress = &mut self.frames[id].steps[step];
        progress.waits -= 1;
        if progress.waits == 0 {
            self.ready.push_back(step_id);
        }
    }

    /// Adds a step's position in the text to `error`.
    pub(super) fn locate(&self, (id, step): StepId, error: Error) -> Error {
        let frame = &self.frames[id];
        locate(error, frame.plan, frame.step(step).position)
    }
}
