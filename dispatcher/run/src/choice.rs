//! Steps that read their first argument to know what to call: `if` and `system_Call`.

use dandelion_data::wording::{listed, quoted};
use dandelion_data::{Code, Error, Item, MAX_NAME, Set};
use dandelion_dsl::CALL_FUNCTION;
use dandelion_dsl::graph::{Argument, Callee, Port, Step};

use crate::callee::{Callable, Callees, Kind};
use crate::frame::State;
use crate::{Place, Run, Ticket};

impl<C: Callable> Run<'_, C> {
    /// A condition or a name that is a reference. Bring its bytes to [`Self::loaded`].
    pub fn next_load(&mut self) -> Option<(Ticket, Set)> {
        let place @ (frame, step) = self.frames.first_live(&mut self.unloaded)?;
        self.unloaded.pop_front();
        Some((Ticket { frame, step, turn: 0 }, self.chooser(place)))
    }

    pub fn loaded(&mut self, Ticket { frame, step, .. }: Ticket, set: &Set) -> Result<(), Error> {
        self.attempt(frame, |run| run.decide((frame, step), set))
    }

    pub(crate) fn choose(&mut self, place: Place) -> Result<(), Error> {
        let set = self.chooser(place);
        if matches!(&*set, [item] if item.reference().is_some()) {
            self.unloaded.push_back(place);
            return Ok(());
        }
        self.decide(place, &set)
    }

    fn chooser(&self, (id, step): Place) -> Set {
        let frame = &self.frames[id];
        match frame.step(step).arguments.first() {
            Some(&Argument::Whole(variable)) => frame.value(variable).clone(),
            _ => Set::default(),
        }
    }

    fn decide(&mut self, place @ (id, index): Place, set: &Set) -> Result<(), Error> {
        let step = self.frames[id].step(index);
        // It may be all white space.
        self.effort += set.first().map_or(0, Item::size) / Item::OVERHEAD;
        let state = match step.callee {
            Callee::If { then, otherwise } => {
                holds(set).map(|holds| State::Branch(if holds { then } else { otherwise }))
            }
            _ => find(self.callees, set, step).map(State::Named),
        };
        self.frames[id].steps[index].state = state.map_err(|error| self.locate(place, error))?;
        self.queue_call(place)
    }
}

fn holds(condition: &[Item]) -> Result<bool, Error> {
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

/// What `step` is to call.
///
/// The name may come from a caller who is not allowed to list names, nor to have requests of its own
/// sent with the tenant's secrets. So no other name is suggested, and I/O functions are refused.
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
    let Some(entry) = text.and_then(|name| callees.get(name)) else {
        let problem = format!(
            "found no function or composition called {}; register it, or correct the name",
            shown(name)
        );
        return refuse(Code::NotFound, problem);
    };
    let (name, inputs, outputs) = (entry.name(), entry.inputs(), entry.outputs());
    let (given, wanted) = (step.passed().len(), step.results.len());
    let plural = |count| if count == 1 { "" } else { "s" };
    let names = |ports: &[Port]| listed(ports.iter().map(|port| port.name.as_str()));
    if entry.kind() == Kind::Io {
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
    entry.check_runnable().map(|()| entry)
}

fn shown(bytes: &[u8]) -> String {
    quoted(&String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME)]))
}
