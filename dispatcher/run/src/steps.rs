//! The life of a step: its inputs are written, it is queued, and its results are written in turn.

use dandelion_data::limits::MAX_CALLS;
use dandelion_data::{Code, Error, Outputs, Set};
use dandelion_dsl::graph::{Callee, Shape, Variable};

use crate::callee::{Callable, Kind};
use crate::charge::Charge;
use crate::frame::State;
use crate::site::locate;
use crate::{FrameId, Place, Plan, Run, Ticket};

impl<C: Callable> Run<'_, C> {
    /// Decides what a step that has all its inputs is going to do.
    pub(crate) fn ready(&mut self, place @ (id, index): Place) -> Result<(), Error> {
        let frame = &mut self.frames[id];
        let step = frame.step(index);
        if !step.is_plain() || matches!(step.callee, Callee::Reduce(_)) {
            return self.start_stage(place);
        } else if frame.must_park(index) {
            frame.is_parked = true;
            return Ok(());
        }
        match step.callee {
            Callee::If { .. } | Callee::Dynamic => return self.choose(place),
            Callee::OrElse { fallback, .. } if self.has_caught_earlier(place) => {
                self.frames[id].steps[index].state = State::Branch(fallback);
            }
            Callee::OrElse { .. } => self.guard(place),
            _ => {}
        }
        self.queue_call(place)
    }

    /// Queues the one call of a step.
    pub(crate) fn queue_call(&mut self, place: Place) -> Result<(), Error> {
        self.count_calls(place, 1)?;
        self.enqueue(place, false);
        Ok(())
    }

    pub(crate) fn count_calls(&mut self, place: Place, count: usize) -> Result<(), Error> {
        self.calls = self.calls.saturating_add(count);
        if self.calls <= MAX_CALLS {
            return Ok(());
        }
        let detail = format!(
            "the run would make more than {MAX_CALLS} calls; give each call more of the work, and see that any recursion ends"
        );
        Err(self.locate(place, Error::new(Code::LimitExceeded, detail)))
    }

    /// Queues a step that has calls to hand out. One that `is_fed` by another goes before that one.
    pub(crate) fn enqueue(&mut self, place @ (id, step): Place, is_fed: bool) {
        let frame = &self.frames[id];
        // A frame that has begun goes first, or a loop would hold every turn's data at once.
        let is_next = || {
            frame.unfinished < frame.steps.len()
                && frame.stage(step).is_none_or(|stage| !stage.has_begun)
        };
        let callee = frame.callee(step);
        match callee.map(C::kind) {
            Some(kind) if callee.is_some_and(|callee| self.is_looked_up(place, callee)) => {
                match kind == Kind::Composition || is_fed || is_next() {
                    true => self.memo.wanted.push_front(place),
                    false => self.memo.wanted.push_back(place),
                }
            }
            Some(Kind::Function) if is_fed || is_next() => self.compute.push_front(place),
            Some(Kind::Function) => self.compute.push_back(place),
            Some(Kind::Io) if is_fed => self.io.push_front(place),
            Some(Kind::Io) => self.io.push_back(place),
            Some(Kind::Composition) | None => self.nested.push(place),
        }
    }

    pub(crate) fn take_results(
        &mut self,
        Ticket { frame: id, mut step, turn }: Ticket,
        calls: usize,
        outputs: Outputs,
    ) -> Result<(), Error> {
        match self.frames[id].steps[step].state {
            State::Stage(_) => {
                self.check_count((id, step), &outputs)?;
                return self.record((id, step), turn, outputs);
            }
            State::Trying(guard) => {
                self.guards.remove(guard);
                self.frames[id].steps[step].state = State::Plain;
            }
            _ => {}
        }
        // The results of these never left the engine, and their one reader has run too.
        for _ in 1..calls {
            let Some(link) = self.frames[id].wiring.links[step] else { break };
            self.retire((id, step));
            self.calls += 1;
            step = link.step;
        }
        self.check_count((id, step), &outputs)?;
        self.finish((id, step), outputs)
    }

    /// Results also come from logs, caches and other workers. A missing one would be waited for for ever.
    fn check_count(&self, place @ (id, step): Place, outputs: &Outputs) -> Result<(), Error> {
        let (given, needed) = (outputs.len(), self.frames[id].step(step).results.len());
        if given >= needed {
            return Ok(());
        }
        let detail = format!("a result has {given} outputs instead of {needed}, so it is damaged");
        Err(self.locate(place, Error::new(Code::Internal, detail)))
    }

    /// Writes a step's results, and cleans up after it.
    pub(crate) fn finish(
        &mut self,
        place @ (id, step): Place,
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
        self.retire(place);
        Ok(())
    }

    fn retire(&mut self, (id, step): Place) {
        let frame = &mut self.frames[id];
        if !matches!(frame.steps[step].state, State::Away) {
            self.held -= frame.release(step);
        }
        frame.unfinished -= 1;
        if frame.unfinished == 0 {
            self.closed.push(id);
        } else if frame.unfinished == 1 && frame.is_parked {
            self.woken.extend(frame.wiring.tail.as_ref().map(|tail| (id, tail.step)));
        }
    }

    pub(crate) fn charge(&mut self, set: &Set) -> Charge {
        let weight = set.weight();
        self.held += weight;
        Charge::Own(weight)
    }

    pub(crate) fn write(&mut self, id: FrameId, variable: usize, set: Set, charge: Charge) {
        let frame = &mut self.frames[id];
        self.held -= frame.store(variable, set, charge);
        for &reader in &frame.wiring.readers[variable] {
            self.satisfy((id, reader));
        }
    }

    /// Ends one of a step's waits.
    pub(crate) fn satisfy(&mut self, place @ (id, step): Place) {
        let progress = &mut self.frames[id].steps[step];
        progress.waits -= 1;
        if progress.waits == 0 {
            self.woken.push_back(place);
        }
    }

    /// Adds a step's place in the text to `error`.
    pub(crate) fn locate(&self, (id, step): Place, error: Error) -> Error {
        let frame = &self.frames[id];
        locate(error, frame.plan, frame.step(step).position)
    }
}

pub(crate) fn check_shape(plan: &Plan, variable: &Variable, set: &Set) -> Result<(), Error> {
    if variable.shape == Shape::Set || set.len() == 1 {
        return Ok(());
    }
    let (name, composition, count) = (&variable.name, &plan.name, set.len());
    let detail = format!(
        "`{name}` is declared an item in `{composition}`, but got {count} items; declare it a `set`, or give it exactly one"
    );
    Err(Error::new(Code::InvalidComposition, detail))
}
