//! Branches and dynamic dispatch: `if` and `system_Call` read their first argument, the *selector*,
//! to decide what to call.

use dandelion_data::wording::{listed, quoted};
use dandelion_data::{Code, Error, Item, MAX_NAME, Set};
use dandelion_dsl::CALL_FUNCTION;
use dandelion_dsl::graph::{Argument, Callee, Port, Step};

use super::Run;
use crate::callee::{Callable, Callees, Kind};
use crate::frame::State;
use crate::ids::{StepId, Ticket};

impl<C: Callable> Run<'_, C> {
    /// Issues a selector that is a reference to an object. The driver loads its bytes, and passes
    /// them to [`Self::loaded`].
    pub fn next_load(&mut self) -> Option<(Ticket, Set)> {
        let step_id @ (frame, step) = self.frames.first_live(&mut self.loads)?;
        self.loads.pop_front();
        Some((Ticket { frame, step, iteration: 0 }, self.selector(step_id)))
    }

    /// Takes the loaded selector that [`Self::next_load`] asked for.
    pub fn loaded(&mut self, Ticket { frame, step, .. }: Ticket, set: &Set) -> Result<(), Error> {
        self.try_in_frame(frame, |run| run.decide((frame, step), set))
    }

    pub(super) fn select(&mut self, step_id: StepId) -> Result<(), Error> {
        let set = self.selector(step_id);
        if matches!(&*set, [item] if item.reference().is_some()) {
            self.loads.push_back(step_id);
            return Ok(());
        }
        self.decide(step_id, &set)
    }

    fn selector(&self, (id, step): StepId) -> Set {
        let frame = &self.frames[id];
        match frame.step(step).arguments.first() {
            Some(&Argument::Whole(variable)) => frame.value(variable).clone(),
            _ => Set::default(),
        }
    }

    fn decide(&mut self, step_id @ (id, index): StepId, set: &Set) -> Result<(), Error> {
        let step = self.frames[id].step(index);
        // Trimming may scan the whole item, so it uses fuel.
        self.work_done += set.first().map_or(0, Item::size) / Item::OVERHEAD;
        let state = match step.callee {
            Callee::If { then, otherwise } => {
                is_true(set).map(|is_true| State::Branch(if is_true { then } else { otherwise }))
            }
            _ => find(self.callees, set, step).map(State::Dynamic),
        };
        self.frames[id].steps[index].state = state.map_err(|error| self.locate(step_id, error))?;
        self.queue_call(step_id)
    }
}

fn is_true(condition: &[Item]) -> Result<bool, Error> {
    let found = match condition {
        [] => return Ok(false),
        [item] => match item.data().trim_ascii() {
            b"1" | b"true" => return Ok(true),
            b"" | b"0" | b"false" => return Ok(false),
            other => shown(other),
        },
        several => format!("{} items", several.len()),
    };
    let detail = format!(
        "the condition of an `if` is {found}; make it one item that says `1` or `true`, or else `0`, `false` or nothing"
    );
    Err(Error::new(Code::InvalidComposition, detail))
}

/// Resolves the callee of a `system_Call`.
///
/// The name may come from a client who is not allowed to list names, or to send requests with the
/// tenant's secrets. So the error suggests no other name, and I/O functions are refused.
fn find<'a, C: Callable>(
    callees: &'a dyn Callees<C>,
    name: &[Item],
    step: &Step,
) -> Result<&'a C, Error> {
    let refuse = |code, problem| Err(Error::new(code, format!("`{CALL_FUNCTION}` {problem}")));
    let [name] = name else {
        let problem = format!(
            "takes one item as the name, but got {}; go through a set of names with `for each`",
            name.len()
        );
        return refuse(Code::InvalidComposition, problem);
    };
    let name = name.data().trim_ascii();
    let text =
        Some(name).filter(|name| name.len() <= MAX_NAME).and_then(|it| str::from_utf8(it).ok());
    let Some(callee) = text.and_then(|name| callees.get(name)) else {
        let problem = format!(
            "found no function or composition called {}; register it, or correct the name",
            shown(name)
        );
        return refuse(Code::NotFound, problem);
    };
    let (name, inputs, outputs) = (callee.name(), callee.inputs(), callee.outputs());
    let (given, wanted) = (step.passed().len(), step.results.len());
    let plural = |count| if count == 1 { "" } else { "s" };
    let names = |ports: &[Port]| listed(ports.iter().map(|port| port.name.as_str()));
    if callee.kind() == Kind::Io {
        let problem =
            format!("cannot call the built-in `{name}`; name a composition that calls it instead");
        return refuse(Code::InvalidRequest, problem);
    } else if given != inputs.len() {
        let problem = format!(
            "passes {given} argument{} to `{name}`, whose inputs are: {}",
            plural(given),
            names(inputs)
        );
        return refuse(Code::InvalidComposition, problem);
    } else if wanted > outputs.len() {
        let problem = format!(
            "asks {wanted} result{} of `{name}`, whose outputs are: {}",
            plural(wanted),
            names(outputs)
        );
        return refuse(Code::InvalidComposition, problem);
    }
    callee.check_runnable().map(|()| callee)
}

fn shown(bytes: &[u8]) -> String {
    quoted(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME)]))
}
