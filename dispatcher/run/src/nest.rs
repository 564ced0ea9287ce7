//! Calls that need no engine: frames open and close.

use std::sync::Arc;

use dandelion_data::limits::MAX_DEPTH;
use dandelion_data::{Code, Error, Outputs};
use dandelion_dsl::graph::{Argument, Callee};

use crate::callee::Callable;
use crate::charge::Charge;
use crate::frame::{Arguments, Frame, Lineage, State};
use crate::path::Path;
use crate::site::locate;
use crate::steps::check_shape;
use crate::tail::Sequel;
use crate::{FrameId, Plan, Run, Ticket};

/// A composition, and what each of its callees is.
type Resolved<'a, C> = (&'a Plan, Arc<[&'a C]>);

impl<'a, C: Callable> Run<'a, C> {
    pub(crate) fn open_root(&mut self, inputs: Outputs) -> Result<(), Error> {
        let charged = inputs.into_iter().map(|set| (self.charge(&set), set));
        let arguments = charged.map(|(charge, set)| (set, charge)).collect();
        let lineage = Lineage {
            caller: Ticket::ROOT,
            sequel: None,
            depth: 0,
            is_counted: false,
            lingering: 0,
            guard: None,
            path: Path::default(),
        };
        self.open_composition(self.root, arguments, lineage, None)
    }

    /// Makes a call that needs no engine.
    pub(crate) fn call_nested(&mut self, ticket: Ticket) -> Result<(), Error> {
        let Ticket { frame: id, step: index, .. } = ticket;
        let frame = &self.frames[id];
        let (plan, step, entry) = (frame.plan, frame.step(index), frame.callee(index));
        let block = match (step.callee, &frame.steps[index].state) {
            (Callee::Identity, _) => {
                return self.complete(ticket, 1, frame.arguments(index, ticket.turn).collect());
            }
            (Callee::Latest, _) => {
                let latest = frame.arguments(index, ticket.turn).filter(|set| !set.is_empty());
                return self.complete(ticket, 1, [latest.last().unwrap_or_default()].into());
            }
            (_, &State::Branch(block))
            | (Callee::Block(block) | Callee::OrElse { first: block, .. }, _) => block,
            _ => 0,
        };
        let callees = frame.callees.clone();
        let path =
            if self.catches.is_some() { self.path(ticket).and(block) } else { Path::default() };
        let arguments = self.pass(ticket);
        let lineage = Lineage { path, ..self.descend(ticket) };
        let guard = lineage.guard;
        match entry {
            Some(entry) => self
                .open_composition(entry, arguments, lineage, Some((plan, callees)))
                .or_else(|error| self.catch(guard, locate(error, plan, step.position))),
            None => {
                self.open(Frame::new(plan, block, callees, lineage), arguments);
                Ok(())
            }
        }
    }

    /// The arguments of a call that opens a frame. What the caller needs no more is the frame's to free.
    fn pass(&mut self, Ticket { frame: id, step, turn }: Ticket) -> Arguments {
        let frame = &mut self.frames[id];
        let mut arguments: Arguments =
            frame.arguments(step, turn).map(|set| (set, Charge::default())).collect();
        let passed = arguments.iter_mut().map(|(_, charge)| charge).zip(frame.passed(step));
        match &mut frame.steps[step].state {
            // The fallback may need them.
            State::Trying(_) => {}
            State::Stage(stage) => {
                let mut item = Charge::Own(stage.hand_over(turn));
                for (charge, _) in passed.filter(|(_, passed)| matches!(passed, Argument::Part(_)))
                {
                    *charge = item.share();
                }
                self.held -= item.end();
            }
            state => {
                *state = State::Away;
                for (charge, passed) in passed {
                    if let Argument::Whole(variable) = *passed {
                        *charge = frame.share(variable);
                    }
                }
                self.held -= frame.release(step);
            }
        }
        arguments
    }

    /// The lineage of the frame that a call opens. A tail call ends the frame that makes it, if it can.
    fn descend(&mut self, caller @ Ticket { frame: id, step, .. }: Ticket) -> Lineage<'a> {
        let frame = &mut self.frames[id];
        let Lineage { depth, is_counted, lingering, guard, path, .. } = frame.lineage;
        let nested =
            Lineage { caller, sequel: None, depth, is_counted: false, lingering, guard, path };
        if let State::Trying(guard) = frame.steps[step].state {
            return Lineage { guard: Some(guard), ..nested };
        }
        match frame.wiring.tail.as_ref().filter(|tail| tail.step == step) {
            None => nested,
            // Its outputs have to come back here, to be kept.
            Some(_) if self.memo.is_claimed(caller) => nested,
            Some(_) if frame.unfinished > 1 => {
                Lineage { is_counted, lingering: lingering + 1, ..nested }
            }
            Some(tail) => {
                let sequel = Sequel::of(frame.lineage.sequel.take(), frame, tail);
                Lineage { sequel: Some(sequel), ..self.remove(id) }
            }
        }
    }

    /// Every call of a composition by name begins here. `caller` saves looking up the callees again.
    fn open_composition(
        &mut self,
        entry: &'a C,
        arguments: Arguments,
        mut lineage: Lineage<'a>,
        caller: Option<Resolved<'a, C>>,
    ) -> Result<(), Error> {
        lineage.depth += usize::from(!std::mem::replace(&mut lineage.is_counted, true));
        match self.admit(entry, &arguments, lineage.depth, caller) {
            Ok((plan, callees)) => self.open(Frame::new(plan, 0, callees, lineage), arguments),
            Err(error) => {
                self.held -= arguments.into_iter().map(|(_, charge)| charge.end()).sum::<usize>();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Checks that a composition can be called on `arguments`.
    fn admit(
        &self,
        entry: &'a C,
        arguments: &Arguments,
        depth: usize,
        caller: Option<Resolved<'a, C>>,
    ) -> Result<Resolved<'a, C>, Error> {
        if depth > MAX_DEPTH {
            let detail = format!(
                "compositions call each other more than {MAX_DEPTH} deep; make the recursion end sooner, or make it a tail call"
            );
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        let plan = entry.plan()?;
        for ((set, _), parameter) in arguments.iter().zip(&plan.graph.blocks[0].variables) {
            check_shape(plan, parameter, set)?;
        }
        if let Some(resolved) = caller.filter(|(caller, _)| std::ptr::eq(*caller, plan)) {
            return Ok(resolved);
        }
        let resolve = |name: &String| {
            let callee = self.callees.get(name).ok_or_else(|| self.callees.not_found(name))?;
            callee.check_runnable().map(|()| callee)
        };
        Ok((plan, plan.graph.callees.iter().map(resolve).collect::<Result<_, _>>()?))
    }

    fn open(&mut self, frame: Frame<'a, C>, arguments: Arguments) {
        let (block, wiring, guard) = (frame.block, frame.wiring, frame.lineage.guard);
        self.effort += frame.size();
        let id = self.frames.insert(frame);
        if let Some(guard) = guard {
            self.guards[guard].frames.insert(id);
        }
        self.woken.extend(wiring.unconditional.iter().map(|&step| (id, step)));
        for (variable, (set, charge)) in arguments.into_iter().enumerate() {
            self.write(id, variable, set, charge);
        }
        for &variable in &wiring.constants {
            let set = block.variables[variable].constant.clone().unwrap_or_default();
            self.write(id, variable, set, Charge::default());
        }
        if block.steps.is_empty() {
            self.closed.push(id);
        }
    }

    /// Every frame that gives results ends here, also on behalf of those that it has replaced.
    pub(crate) fn close(&mut self, id: FrameId) -> Result<(), Error> {
        let Some(results) = self.frames.get(id).map(Frame::results) else { return Ok(()) };
        let Lineage { caller, sequel, guard, .. } = self.remove(id);
        let results = match sequel {
            Some(sequel) => sequel.apply(&results),
            None => Ok(results),
        };
        match results {
            Ok(results) => self.complete(caller, 1, results),
            Err(error) => self.catch(guard, error),
        }
    }

    /// Frees a frame that has no stage under way.
    pub(crate) fn remove(&mut self, id: FrameId) -> Lineage<'a> {
        let (lineage, weight) = self.frames.remove(id).end();
        self.held -= weight;
        if let Some(guard) = lineage.guard {
            self.guards[guard].frames.remove(&id);
        }
        lineage
    }
}
