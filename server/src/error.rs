//! Builds the errors for requests that are malformed.

use dandelion_data::wording::{choose_from, tamed};
use dandelion_dispatcher::{Code, Error};

/// An error with the code `invalid_request`, which becomes a 400.
pub(crate) fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, detail)
}

/// The message for a parameter or a field `name` that is none of the `known` ones.
pub(crate) fn unknown_parameter(name: &str, known: &[&str]) -> String {
    format!("`{}` is not a parameter here; {}", tamed(name), choose_from(name, known))
}

/// The message for a parameter or a field `name` that is known, and is given twice.
pub(crate) fn repeated_parameter(name: &str) -> String {
    format!("the parameter `{name}` is given twice; give it once, with commas in a list")
}

/// A JSON error and its position. The message is shortened, as it may quote any amount of input.
pub(crate) fn json_mistake(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = error.to_string();
    tamed(message.strip_suffix(&position).unwrap_or(&message)) + &position
}
