//! Builds the errors for requests that are malformed.

use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};

/// An error with the code `invalid_request`, which becomes a 400.
pub(crate) fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, detail)
}

/// A JSON error and its position. The message is shortened, as it may quote any amount of input.
pub(crate) fn json_mistake(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = error.to_string();
    tamed(message.strip_suffix(&position).unwrap_or(&message)) + &position
}
