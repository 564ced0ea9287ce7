//! The errors that several modules raise.

use std::fmt::Display;

use dandelion_data::{Code, Error};
use dandelion_dsl::Diagnostics;

pub(crate) fn invalid_function(name: &str, reason: impl Display) -> Error {
    Error::new(Code::InvalidFunction, format!("cannot use the function `{name}`: {reason}"))
        .of_function(name)
}

/// The error for the mistakes in the composition `name`, rendered against its text.
pub fn invalid_composition(name: &str, diagnostics: &Diagnostics) -> Error {
    Error::new(Code::InvalidComposition, diagnostics.render(&format!("{name}.flow")))
        .at(diagnostics.position().line, diagnostics.position().column)
}

/// The error for a pinned version that cannot be restored.
pub(crate) fn unreadable(cause: impl Display) -> Error {
    Error::new(Code::Internal, format!("the code that the run began with cannot be read: {cause}"))
}
