//! Pipelining: runs stages, and streams the results of a loop to its consumers while it is running.
//!
//! A consuming loop takes items as they are produced, and a `reduce` takes them in order. A result
//! that only consumers read never exists as a whole. Each item is freed after its last call, and a
//! [`Throttle`] applies backpressure to the producer.

use std::mem::take;

use dandelion_data::{Error, Exhausted, Item, Outputs, Set};
use dandelion_dsl::graph::{Argument, Callee};

use super::Run;
use crate::callee::{Callable, Kind};
use crate::frame::State;
use crate::ids::{CallId, StepId};
use crate::stage::{Chunk, Forwarded, Loop, ReduceTree, Stage, Throttle, Work, backlog_size};

impl<C: Callable> Run<'_, C> {
    /// Starts a loop or a `reduce` whose inputs are ready, and sets up its consumers.
    pub(super) fn start_stage(&mut self, step_id @ (id, index): StepId) -> Result<(), Error> {
        let mut stage = match self.take_stage(step_id) {
            Some(consumer) => consumer,
            None => self.stage_over_sets(step_id)?,
        };
        let frame = &self.frames[id];
        let (wiring, block) = (frame.wiring, frame.block);
        let results = || block.steps[index].results.iter().flatten();
        if results().any(|&variable| !wiring.is_kept_whole(variable)) {
            stage.throttle = Some(match frame.callee(index) {
                Some(callee) if callee.is_timer() => Throttle::for_sleeps(self.budget),
                callee => {
                    Throttle::new(self.budget, callee.is_some_and(|it| it.kind() == Kind::Function))
                }
            });
        }
        stage.is_started = true;
        self.put_stage(step_id, stage);
        for &consumer in results().flat_map(|&variable| &wiring.consumers[variable]) {
            self.put_stage((id, consumer), Stage::consumer(&block.steps[consumer], self.budget));
            self.satisfy((id, consumer));
        }
        self.poll_stage(step_id)
    }

    fn stage_over_sets(&mut self, step_id @ (id, index): StepId) -> Result<Box<Stage>, Error> {
        let frame = &self.frames[id];
        let (step, value) = (frame.step(index), |variable| frame.value(variable));
        let (work, calls) = match (step.callee, &step.arguments[..]) {
            (Callee::Reduce(_), &[Argument::Whole(set)]) => {
                (Work::Reduce(ReduceTree::over(value(set), self.budget)), value(set).len())
            }
            _ => {
                // Check before the groups are built, since the driver charges for them only
                // afterwards.
                self.check_budget(step_id, Loop::weight_of_groups(step, value))?;
                let bindings = frame.callee(index).and_then(C::bindings);
                let iterations = Loop::new(step, bindings, self.max_shards, value);
                self.work_done += iterations.weight() / Item::OVERHEAD;
                let calls = iterations.count();
                (Work::Loop(iterations), calls)
            }
        };
        self.count_calls(step_id, calls)?;
        Ok(Stage::new(work))
    }

    /// Takes the outputs of one of a stage's calls.
    pub(super) fn complete_iteration(
        &mut self,
        step_id @ (id, step): StepId,
        iteration: usize,
        mut outputs: Outputs,
    ) -> Result<(), Error> {
        let Some(mut stage) = self.take_stage(step_id) else { return Ok(()) };
        let drained = match &mut stage.work {
            Work::Reduce(tree) => {
                tree.record(iteration, outputs.into_iter().next().unwrap_or_default())
            }
            Work::Loop(iterations) => {
                let (forwarded, bytes) = self.forward(
                    step_id,
                    &mut outputs,
                    iterations.origin(iteration),
                    iterations.local_id(iteration),
                )?;
                stage.throttle.iter_mut().for_each(|throttle| throttle.end_iteration(bytes));
                iterations.record(iteration, outputs, forwarded)
            }
        };
        self.put_stage(step_id, stage);
        if let Some(producer) = self.frames[id].wiring.producers[step].filter(|_| drained > 0) {
            self.notify((id, producer), 0, |it| {
                it.throttle.iter_mut().for_each(|throttle| throttle.drain(drained))
            });
        }
        self.poll_stage(step_id)
    }

    /// Streams an iteration's outputs to the consuming loops, and empties those that are not also
    /// needed in order. Returns the consumers' new iterations, and the bytes by which the backlog
    /// grows.
    fn forward(
        &mut self,
        step_id @ (id, step): StepId,
        outputs: &mut Outputs,
        origin: Option<&Item>,
        local_id: CallId,
    ) -> Result<(Forwarded, usize), Error> {
        let (wiring, kept) = (self.frames[id].wiring, &self.frames[id].step(step).results);
        let (mut forwarded, mut bytes) = (Forwarded::new(), 0);
        outputs.truncate(kept.len());
        for (output, (set, variable)) in outputs.iter_mut().zip(kept).enumerate() {
            let Some(variable) = *variable else {
                *set = Set::default();
                continue;
            };
            let (consumers, is_whole) =
                (&wiring.consumers[variable], wiring.is_kept_whole(variable));
            if consumers.is_empty() || set.is_empty() {
                continue;
            }
            let mut is_wanted = is_whole;
            forwarded.resize(output + 1, 0..0);
            for &consumer in consumers {
                self.count_calls((id, consumer), set.len())?;
                self.notify((id, consumer), set.len(), |stage| match &mut stage.work {
                    Work::Reduce(_) => is_wanted = true,
                    Work::Loop(iterations) => {
                        let arrived = iterations
                            .inbox_mut()
                            .map(|it| it.push(&Chunk { set, origin }, local_id, is_whole));
                        forwarded[output] = arrived.unwrap_or_default();
                    }
                });
                self.check_budget(step_id, self.held)?;
            }
            if !is_whole {
                bytes += consumers.len() * set.iter().map(backlog_size).sum::<usize>();
            }
            if !is_wanted {
                *set = Set::default();
            }
        }
        Ok((forwarded, bytes))
    }

    /// Emits the results of a stage that are next in order, and then queues, pauses or finishes it.
    pub(super) fn poll_stage(&mut self, step_id @ (id, step): StepId) -> Result<(), Error> {
        let Some(mut stage) = self.take_stage(step_id) else { return Ok(()) };
        stage.is_notified = false;
        let (wiring, kept) = (self.frames[id].wiring, &self.frames[id].step(step).results);
        let mut within_budget = Ok(());
        if let Work::Loop(iterations) = &mut stage.work {
            iterations.emit_in_order(|output, chunk, forwarded| {
                let Some(variable) = kept[output] else { return false };
                let is_whole = wiring.is_kept_whole(variable);
                let has_items = !(forwarded.is_empty() && chunk.set.is_empty());
                for &consumer in wiring.consumers[variable].iter().take_while(|_| has_items) {
                    if within_budget.is_err() {
                        break;
                    }
                    self.notify((id, consumer), chunk.set.len(), |stage| match &mut stage.work {
                        Work::Reduce(tree) => tree.push(chunk, is_whole),
                        Work::Loop(iterations) => {
                            iterations
                                .inbox_mut()
                                .into_iter()
                                .for_each(|it| it.extend_order(forwarded.clone()));
                        }
                    });
                    within_budget = self.check_budget(step_id, self.held);
                }
                is_whole
            });
        }
        within_budget?;
        if stage.is_started && stage.is_done() {
            for &consumer in kept.iter().flatten().flat_map(|&it| &wiring.consumers[it]) {
                self.notify((id, consumer), 0, Stage::close_input);
            }
            return self.finish(step_id, stage.into_outputs());
        }
        let is_waiting = stage.is_started && !stage.is_queued && stage.has_call();
        let is_due = is_waiting && !stage.is_throttled();
        stage.is_queued |= is_due;
        self.put_stage(step_id, stage);
        if is_due {
            self.paused.remove(&step_id);
            self.enqueue(step_id, wiring.producers[step].is_some());
        } else if is_waiting {
            self.paused.insert(step_id);
        }
        Ok(())
    }

    /// Lets a paused stage ignore its backlog, and returns whether there was one.
    ///
    /// This breaks the deadlock in which a consumer needs more items than the throttle allows. The
    /// last stage goes first, since earlier ones may only be waiting for it.
    pub(super) fn force_paused_stage(&mut self) -> bool {
        let Some(step_id) = self.paused.pop_last() else { return false };
        self.notify(step_id, 0, |stage| stage.throttle.iter_mut().for_each(Throttle::force));
        true
    }

    /// Applies `update`, which handles `items` items, to a stage, and queues the stage to be
    /// polled. Polling it here would recurse through its own consumers.
    pub(super) fn notify(
        &mut self,
        step_id @ (id, step): StepId,
        items: usize,
        update: impl FnOnce(&mut Stage),
    ) {
        let Some(stage) = self.frames[id].stage_mut(step) else { return };
        self.held -= stage.weight();
        update(stage);
        self.held += stage.weight();
        self.work_done += items;
        if !std::mem::replace(&mut stage.is_notified, true) {
            self.notified.push_back(step_id);
        }
    }

    fn check_budget(&self, step_id: StepId, wanted: usize) -> Result<(), Error> {
        if wanted <= self.budget {
            return Ok(());
        }
        Err(self.locate(step_id, Error::from(Exhausted { wanted, limit: self.budget })))
    }

    /// Takes a stage out of its frame, and its weight out of the run's, until [`Self::put_stage`].
    fn take_stage(&mut self, (id, step): StepId) -> Option<Box<Stage>> {
        self.held -= self.frames[id].stage(step)?.weight();
        let State::Stage(stage) = take(&mut self.frames[id].steps[step].state) else { return None };
        Some(stage)
    }

    fn put_stage(&mut self, (id, step): StepId, stage: Box<Stage>) {
        self.held += stage.weight();
        self.frames[id].steps[step].state = State::Stage(stage);
    }
}
