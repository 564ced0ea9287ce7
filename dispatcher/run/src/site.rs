//! Where a call was made, for errors and timings.

use dandelion_data::wording::quoted;
use dandelion_data::{Error, Item};
use dandelion_dsl::graph::Position;

use crate::Plan;
use crate::callee::Callable;
use crate::turns::Turns;

pub struct Site<'a, C> {
    pub callee: &'a C,
    /// `None` for a function that was invoked directly.
    pub caller: Option<(&'a Plan, Position)>,
    /// In a loop: its turns, and which this is.
    pub(crate) turn: Option<(&'a Turns, usize)>,
}

impl<C: Callable> Site<'_, C> {
    /// Adds this place to `error`.
    pub fn locate(&self, error: Error) -> Error {
        let Some((plan, position)) = self.caller else { return error };
        let turn = self.turn.map(|(turns, turn)| {
            // A loop that follows another may not know these yet.
            let number = match (turns.position(turn), turns.total()) {
                (Some(position), Some(total)) => format!("turn {} of {total}", position + 1),
                (Some(position), None) => format!("turn {}", position + 1),
                (None, _) => "a turn".into(),
            };
            let name = turns.origin(turn).map(Item::name).filter(|name| !name.is_empty());
            format!(
                ", {number}{}",
                name.map(|name| format!(" ({})", quoted(name))).unwrap_or_default()
            )
        });
        locate_turn(error, plan, position, &turn.unwrap_or_default())
    }
}

/// Adds a place in a composition to `error`.
pub(crate) fn locate(error: Error, plan: &Plan, position: Position) -> Error {
    locate_turn(error, plan, position, "")
}

fn locate_turn(error: Error, plan: &Plan, position: Position, turn: &str) -> Error {
    error
        .at(position.line, position.column)
        .within(format_args!("`{}`, line {}{turn}", plan.name, position.line))
}
