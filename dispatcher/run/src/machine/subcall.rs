//! Subcalls: calls of compositions and blocks, which the run makes itself by opening and closing
//! activation frames.

use std::sync::Arc;

use dandelion_data::limits::MAX_DEPTH;
use dandelion_data::{Code, Error, Outputs};
use dandelion_dsl::graph::{Argument, Callee};

use super::Run;
use crate::callee::Callable;
use crate::errors::{check_shape, locate};
use crate::frame::{Arguments, Charge, Continuation, Frame, Linkage, State};
use crate::ids::{CallId, FrameId, Ticket};
use crate::plan::Plan;

/// A composition's plan, with its callees resolved.
type Resolved<'a, C> = (&'a Plan, Arc<[&'a C]>);

impl<'a, C: Callable> Run<'a, C> {
    pub(super) fn open_root(&mut self, inputs: Outputs) -> Result<(), Error> {
        let arguments = self.charge_all(inputs);
        self.open_composition(self.root, arguments, Linkage::ROOT, None)
    }

    pub(super) fn charge_all(&mut self, inputs: Outputs) -> Arguments {
        let charged = inputs.into_iter().map(|set| (self.charge(&set), set));
        charged.map(|(charge, set)| (set, charge)).collect()
    }

    /// Opens a frame for a call, or completes the call at once if it only copies its arguments.
    pub(super) fn make_subcall(&mut self, ticket: Ticket) -> Result<(), Error> {
        let Ticket { frame: id, step: index, .. } = ticket;
        let frame = &self.frames[id];
        let (plan, step, callee) = (frame.plan, frame.step(index), frame.callee(index));
        let block = match (step.callee, &frame.steps[index].state) {
            (Callee::Identity, _) => {
                return self.complete(
                    ticket,
                    1,
                    frame.arguments(index, ticket.iteration).collect(),
                );
            }
            (Callee::Latest, _) => {
                let latest = frame.arguments(index, ticket.iteration).filter(|set| !set.is_empty());
                return self.complete(ticket, 1, [latest.last().unwrap_or_default()].into());
            }
            (_, &State::Branch(block))
            | (Callee::Block(block) | Callee::OrElse { first: block, .. }, _) => block,
            _ => 0,
        };
        let callees = frame.callees.clone();
        let call_id = if self.catch_log.is_some() {
            self.id_of(ticket).child(block)
        } else {
            CallId::default()
        };
        let arguments = self.take_arguments(ticket);
        let linkage = Linkage { call_id, ..self.link_frame(ticket) };
        let scope = linkage.scope;
        match callee {
            Some(callee) => self
                .open_composition(callee, arguments, linkage, Some((plan, callees)))
                .or_else(|error| self.catch(scope, locate(error, plan, step.position))),
            None => {
                self.open_frame(Frame::new(plan, block, callees, linkage), arguments);
                Ok(())
            }
        }
    }

    /// The arguments of a subcall. The charges for those that the caller no longer needs move to
    /// the new frame.
    fn take_arguments(&mut self, Ticket { frame: id, step, iteration }: Ticket) -> Arguments {
        let frame = &mut self.frames[id];
        let mut arguments: Arguments =
            frame.arguments(step, iteration).map(|set| (set, Charge::default())).collect();
        let passed = arguments.iter_mut().map(|(_, charge)| charge).zip(frame.passed(step));
        match &mut frame.steps[step].state {
            // The fallback may still need them.
            State::Trying(_) => {}
            State::Stage(stage) => {
                let mut item = Charge::Own(stage.take_item_weight(iteration));
                for (charge, _) in passed.filter(|(_, passed)| matches!(passed, Argument::Part(_)))
                {
                    *charge = item.share();
                }
                self.held -= item.release();
            }
            state => {
                *state = State::ArgumentsMoved;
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

    /// The linkage of the frame that a call opens. A tail call also removes the caller's frame, if
    /// it can.
    fn link_frame(&mut self, caller @ Ticket { frame: id, step, .. }: Ticket) -> Linkage<'a> {
        let frame = &mut self.frames[id];
        let Linkage {
            depth,
            counts_in_depth,
            retained_callers,
            scope,
            call_id,
            is_within_request,
            ..
        } = frame.linkage;
        let inner = Linkage {
            caller,
            depth,
            retained_callers,
            scope,
            call_id,
            is_within_request,
            ..Linkage::ROOT
        };
        if let State::Trying(scope) = frame.steps[step].state {
            return Linkage { scope: Some(scope), ..inner };
        }
        match frame.wiring.tail.as_ref().filter(|tail| tail.step == step) {
            None => inner,
            // The outputs of a claimed call must return to this frame to be cached.
            Some(_) if self.memo.is_claimed(caller) => inner,
            Some(_) if frame.unfinished > 1 => {
                Linkage { counts_in_depth, retained_callers: retained_callers + 1, ..inner }
            }
            Some(tail) => {
                let continuation = Continuation::of(frame.linkage.continuation.take(), frame, tail);
                Linkage { continuation: Some(continuation), ..self.remove_frame(id) }
            }
        }
    }

    /// Opens the frame of a composition. A recursive call reuses the resolved callees of its
    /// `caller`.
    fn open_composition(
        &mut self,
        callee: &'a C,
        arguments: Arguments,
        mut linkage: Linkage<'a>,
        caller: Option<Resolved<'a, C>>,
    ) -> Result<(), Error> {
        linkage.depth += usize::from(!std::mem::replace(&mut linkage.counts_in_depth, true));
        match self.check_call(callee, &arguments, linkage.depth, caller) {
            Ok((plan, callees)) => {
                self.open_frame(Frame::new(plan, 0, callees, linkage), arguments)
            }
            Err(error) => {
                self.held -=
                    arguments.into_iter().map(|(_, charge)| charge.release()).sum::<usize>();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Checks that a composition can be called on `arguments`, and resolves its callees.
    fn check_call(
        &self,
        callee: &'a C,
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
        let plan = callee.plan()?;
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

    pub(super) fn open_frame(&mut self, frame: Frame<'a, C>, arguments: Arguments) {
        let (block, wiring, scope) = (frame.block, frame.wiring, frame.linkage.scope);
        self.work_done += frame.size();
        let id = self.frames.insert(frame);
        if let Some(scope) = scope {
            self.scopes[scope].frames.insert(id);
        }
        self.ready.extend(wiring.unconditional.iter().map(|&step| (id, step)));
        for (variable, (set, charge)) in arguments.into_iter().enumerate() {
            self.write(id, variable, set, charge);
        }
        for &variable in &wiring.constants {
            let set = block.variables[variable].constant.clone().unwrap_or_default();
            self.write(id, variable, set, Charge::default());
        }
        if block.steps.is_empty() {
            self.finished.push(id);
        }
    }

    /// Returns a finished frame's results to its caller, through the continuation of any frames
    /// that it replaced.
    pub(super) fn close_frame(&mut self, id: FrameId) -> Result<(), Error> {
        let Some(results) = self.frames.get(id).map(Frame::results) else { return Ok(()) };
        let Linkage { caller, continuation, scope, is_request, .. } = self.remove_frame(id);
        let results = match continuation {
            Some(continuation) => continuation.apply(&results),
            None => Ok(results),
        };
        match (results, scope) {
            (Ok(results), Some(scope)) if is_request => {
                self.close_request(scope, results);
                Ok(())
            }
            (Ok(results), _) => self.complete(caller, 1, results),
            (Err(error), _) => self.catch(scope, error),
        }
    }

    /// Frees a frame. The weight of any stage in it must have been released already.
    pub(super) fn remove_frame(&mut self, id: FrameId) -> Linkage<'a> {
        let (linkage, weight) = self.frames.remove(id).end();
        self.held -= weight;
        if let Some(scope) = linkage.scope {
            self.scopes[scope].frames.remove(&id);
        }
        linkage
    }
}
