//! Adds source positions to errors, and checks values against their declared shapes.

use dandelion_data::{Code, Error, Set};
use dandelion_dsl::graph::{Position, Shape, Variable};

use crate::plan::Plan;

/// Adds a position in a composition's text to `error`.
pub(crate) fn locate(error: Error, plan: &Plan, position: Position) -> Error {
    locate_in_loop(error, plan, position, "")
}

/// Like [`locate`], with text that names an iteration after the line number.
pub(crate) fn locate_in_loop(
    error: Error,
    plan: &Plan,
    position: Position,
    iteration: &str,
) -> Error {
    if plan.is_request {
        return error;
    }
    error
        .at(position.line, position.column)
        .within(format_args!("`{}`, line {}{iteration}", plan.name, position.line))
}

/// Fails if `variable` is declared an `item` and `set` does not have exactly one.
#[inline]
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
