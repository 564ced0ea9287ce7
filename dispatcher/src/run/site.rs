//! Where a call was made, for errors and timings.

use dandelion_data::Item;
use dandelion_dsl::graph::Position;

use super::Plan;
use crate::Error;
use crate::error::quoted;
use crate::registry::Entry;

pub(crate) struct Site<'a> {
    pub callee: &'a Entry,
    /// `None` for a function that was invoked directly.
    pub caller: Option<(&'a Plan, Position)>,
    /// In a loop: the turn, how many there are, and the item that it is for.
    pub(super) turn: Option<(usize, usize, Option<&'a Item>)>,
}

impl Site<'_> {
    /// Adds this place to `error`.
    pub fn blame(&self, error: Error) -> Error {
        let Some((plan, position)) = self.caller else { return error };
        let turn = self.turn.map(|(turn, count, item)| {
            let name = item.map(Item::name).filter(|name| !name.is_empty());
            format!(
                ", turn {} of {count}{}",
                turn + 1,
                name.map(|name| format!(" ({})", quoted(name))).unwrap_or_default()
            )
        });
        locate_turn(error, plan, position, &turn.unwrap_or_default())
    }
}

/// Adds a place in a composition to `error`.
pub(super) fn locate(error: Error, plan: &Plan, position: Position) -> Error {
    locate_turn(error, plan, position, "")
}

fn locate_turn(error: Error, plan: &Plan, position: Position, turn: &str) -> Error {
    error.at(position).within(format_args!("`{}`, line {}{turn}", plan.name, position.line))
}
