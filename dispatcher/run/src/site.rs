//! Call sites, for error messages and traces.

use dandelion_data::wording::quoted;
use dandelion_data::{Error, Item};
use dandelion_dsl::graph::Position;

use crate::errors::locate_in_loop;
use crate::plan::Plan;
use crate::stage::Loop;

/// Where a call was made.
pub struct Site<'a, C> {
    /// What was called.
    pub callee: &'a C,
    /// The calling composition and the position in its text. `None` for the root call and for a function's request.
    pub caller: Option<(&'a Plan, Position)>,
    /// The loop that made the call, if any, and which iteration it is.
    pub(crate) iteration: Option<(&'a Loop, usize)>,
}

impl<'a, C> Site<'a, C> {
    /// The site of a call that no composition makes.
    pub fn of(callee: &'a C) -> Self {
        Self { callee, caller: None, iteration: None }
    }

    /// Adds the composition, the line and the iteration to `error`.
    pub fn locate(&self, error: Error) -> Error {
        let Some((plan, position)) = self.caller else { return error };
        let iteration = self.iteration.map(|(iterations, iteration)| {
            // A loop whose input is still streaming in may not know these numbers yet.
            let number = match (iterations.position(iteration), iterations.total()) {
                (Some(position), Some(total)) => format!("turn {} of {total}", position + 1),
                (Some(position), None) => format!("turn {}", position + 1),
                (None, _) => "a turn".into(),
            };
            let name = iterations.origin(iteration).map(Item::name).filter(|name| !name.is_empty());
            format!(
                ", {number}{}",
                name.map(|name| format!(" ({})", quoted(name))).unwrap_or_default()
            )
        });
        locate_in_loop(error, plan, position, &iteration.unwrap_or_default())
    }
}
