//! Runs stages, and passes the results of a loop on to its *followers* while it is under way.
//!
//! A follower is a loop or a `reduce` that goes through the items of one such result. A loop takes them
//! as they come, and a `reduce` in their order. If nothing else reads that result it never exists as a
//! whole: each item is freed with its last call, and the loop that feeds it is held to a [`Pace`].

use std::mem::take;

use dandelion_data::{Error, Exhausted, Item, Outputs, Set};
use dandelion_dsl::graph::{Argument, Callee};

use crate::callee::{Callable, Kind};
use crate::feed::Piece;
use crate::frame::State;
use crate::pace::{Pace, bulk};
use crate::path::Path;
use crate::stage::{Stage, Work};
use crate::tree::Tree;
use crate::turns::{Onward, Turns};
use crate::{Place, Run};

impl<C: Callable> Run<'_, C> {
    /// Starts a loop or a `reduce` that waits for nothing more.
    pub(crate) fn start_stage(&mut self, place @ (id, index): Place) -> Result<(), Error> {
        let mut stage = match self.take_stage(place) {
            Some(fed) => fed,
            None => self.stage_over_sets(place)?,
        };
        let frame = &self.frames[id];
        let (wiring, block) = (frame.wiring, frame.block);
        let results = || block.steps[index].results.iter().flatten();
        if results().any(|&variable| !wiring.is_kept_whole(variable)) {
            stage.pace = Some(match frame.callee(index) {
                Some(callee) if callee.is_timer() => Pace::of_sleeps(self.room),
                callee => {
                    Pace::new(self.room, callee.is_some_and(|it| it.kind() == Kind::Function))
                }
            });
        }
        stage.is_started = true;
        self.put_stage(place, stage);
        for &follower in results().flat_map(|&variable| &wiring.followers[variable]) {
            self.put_stage((id, follower), Stage::fed(&block.steps[follower], self.room));
            self.satisfy((id, follower));
        }
        self.pump(place)
    }

    fn stage_over_sets(&mut self, place @ (id, index): Place) -> Result<Box<Stage>, Error> {
        let frame = &self.frames[id];
        let (step, value) = (frame.step(index), |variable| frame.value(variable));
        let (work, calls) = match (step.callee, &step.arguments[..]) {
            (Callee::Reduce(_), &[Argument::Whole(set)]) => {
                (Work::Reduce(Tree::over(value(set), self.room)), value(set).len())
            }
            _ => {
                // Before they are made, which the budget would only hear of afterwards.
                self.check_room(place, Turns::weight_of_groups(step, value))?;
                let bindings = frame.callee(index).and_then(C::bindings);
                let turns = Turns::new(step, bindings, self.max_shards, value);
                self.effort += turns.weight() / Item::OVERHEAD;
                let calls = turns.count();
                (Work::Loop(turns), calls)
            }
        };
        self.count_calls(place, calls)?;
        Ok(Stage::new(work))
    }

    /// Takes the outputs of one of a stage's calls.
    pub(crate) fn record(
        &mut self,
        place @ (id, step): Place,
        turn: usize,
        mut outputs: Outputs,
    ) -> Result<(), Error> {
        let Some(mut stage) = self.take_stage(place) else { return Ok(()) };
        let drained = match &mut stage.work {
            Work::Reduce(tree) => tree.record(turn, outputs.into_iter().next().unwrap_or_default()),
            Work::Loop(turns) => {
                let (onward, bytes) =
                    self.pass_on(place, &mut outputs, turns.origin(turn), turns.mark(turn))?;
                stage.pace.iter_mut().for_each(|pace| pace.end_turn(bytes));
                turns.record(turn, outputs, onward)
            }
        };
        self.put_stage(place, stage);
        if let Some(feeder) = self.frames[id].wiring.feeders[step].filter(|_| drained > 0) {
            self.tell((id, feeder), 0, |it| {
                it.pace.iter_mut().for_each(|pace| pace.drain(drained))
            });
        }
        self.pump(place)
    }

    /// Gives a turn's outputs to the loops that follow, and leaves only those that are wanted in order.
    /// Also says how much the followers' backlog grows.
    fn pass_on(
        &mut self,
        place @ (id, step): Place,
        outputs: &mut Outputs,
        origin: Option<&Item>,
        mark: Path,
    ) -> Result<(Onward, usize), Error> {
        let (wiring, kept) = (self.frames[id].wiring, &self.frames[id].step(step).results);
        let (mut onward, mut bytes) = (Onward::new(), 0);
        outputs.truncate(kept.len());
        for (output, (set, variable)) in outputs.iter_mut().zip(kept).enumerate() {
            let Some(variable) = *variable else {
                *set = Set::default();
                continue;
            };
            let (followers, is_whole) =
                (&wiring.followers[variable], wiring.is_kept_whole(variable));
            if followers.is_empty() || set.is_empty() {
                continue;
            }
            let mut is_wanted = is_whole;
            onward.resize(output + 1, 0..0);
            for &follower in followers {
                self.count_calls((id, follower), set.len())?;
                self.tell((id, follower), set.len(), |stage| match &mut stage.work {
                    Work::Reduce(_) => is_wanted = true,
                    Work::Loop(turns) => {
                        let arrived = turns
                            .feed_mut()
                            .map(|it| it.arrive(&Piece { set, origin }, mark, is_whole));
                        onward[output] = arrived.unwrap_or_default();
                    }
                });
                self.check_room(place, self.held)?;
            }
            if !is_whole {
                bytes += followers.len() * set.iter().map(bulk).sum::<usize>();
            }
            if !is_wanted {
                *set = Set::default();
            }
        }
        Ok((onward, bytes))
    }

    /// Does what a stage's news allows: puts its results in order, and queues, pauses or finishes it.
    pub(crate) fn pump(&mut self, place @ (id, step): Place) -> Result<(), Error> {
        let Some(mut stage) = self.take_stage(place) else { return Ok(()) };
        stage.is_stirred = false;
        let (wiring, kept) = (self.frames[id].wiring, &self.frames[id].step(step).results);
        let mut room = Ok(());
        if let Work::Loop(turns) = &mut stage.work {
            turns.join(|output, piece, onward| {
                let Some(variable) = kept[output] else { return false };
                let is_whole = wiring.is_kept_whole(variable);
                let has_items = !(onward.is_empty() && piece.set.is_empty());
                for &follower in wiring.followers[variable].iter().take_while(|_| has_items) {
                    if room.is_err() {
                        break;
                    }
                    self.tell((id, follower), piece.set.len(), |stage| match &mut stage.work {
                        Work::Reduce(tree) => tree.feed(piece, is_whole),
                        Work::Loop(turns) => {
                            turns.feed_mut().into_iter().for_each(|it| it.place(onward.clone()));
                        }
                    });
                    room = self.check_room(place, self.held);
                }
                is_whole
            });
        }
        room?;
        if stage.is_started && stage.is_done() {
            for &follower in kept.iter().flatten().flat_map(|&it| &wiring.followers[it]) {
                self.tell((id, follower), 0, Stage::end_feed);
            }
            return self.finish(place, stage.into_outputs());
        }
        let is_waiting = stage.is_started && !stage.is_queued && stage.has_call();
        let is_due = is_waiting && !stage.is_ahead();
        stage.is_queued |= is_due;
        self.put_stage(place, stage);
        if is_due {
            self.paused.remove(&place);
            self.enqueue(place, wiring.feeders[step].is_some());
        } else if is_waiting {
            self.paused.insert(place);
        }
        Ok(())
    }

    /// Lets a paused stage go on although it is ahead, and says whether there was one. It is for when
    /// nothing else can move, as a follower needs more than the stage has given. The last goes first,
    /// since those before it may only be waiting for that one.
    pub(crate) fn force_a_stage(&mut self) -> bool {
        let Some(place) = self.paused.pop_last() else { return false };
        self.tell(place, 0, |stage| stage.pace.iter_mut().for_each(Pace::force));
        true
    }

    /// Brings a stage news of `items` items. It acts on that later, since it has followers of its own.
    pub(crate) fn tell(
        &mut self,
        place @ (id, step): Place,
        items: usize,
        news: impl FnOnce(&mut Stage),
    ) {
        let Some(stage) = self.frames[id].stage_mut(step) else { return };
        self.held -= stage.weight();
        news(stage);
        self.held += stage.weight();
        self.effort += items;
        if !std::mem::replace(&mut stage.is_stirred, true) {
            self.stirred.push_back(place);
        }
    }

    fn check_room(&self, place: Place, wanted: usize) -> Result<(), Error> {
        if wanted <= self.room {
            return Ok(());
        }
        Err(self.locate(place, Error::from(Exhausted { wanted, limit: self.room })))
    }

    /// Takes a stage out of its frame and of the run's weight, to work on it.
    fn take_stage(&mut self, (id, step): Place) -> Option<Box<Stage>> {
        self.held -= self.frames[id].stage(step)?.weight();
        let State::Stage(stage) = take(&mut self.frames[id].steps[step].state) else { return None };
        Some(stage)
    }

    fn put_stage(&mut self, (id, step): Place, stage: Box<Stage>) {
        self.held += stage.weight();
        self.frames[id].steps[step].state = State::Stage(stage);
    }
}
