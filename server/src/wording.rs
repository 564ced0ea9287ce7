//! The parts that error messages are made of.

use std::fmt::Display;

use dandelion_dispatcher::{Code, Error};

/// The most characters of a client's own text that a message repeats.
const MAX_QUOTE: usize = 200;

pub(crate) fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, detail)
}

/// For what the interface reserves and this version lacks.
pub(crate) fn unsupported(what: impl Display) -> String {
    format!("{what} is not supported by this version of Dandelion")
}

/// Text that came from a client, short and with nothing that a terminal would obey.
pub(crate) fn tamed(text: &str) -> String {
    let mut characters = text.chars().map(|c| if c.is_control() { '\u{fffd}' } else { c });
    let start: String = characters.by_ref().take(MAX_QUOTE).collect();
    if characters.next().is_some() { start + "…" } else { start }
}

/// What to write instead of `wrong`: the closest of `choices`, or else all of them.
pub(crate) fn alternatives(wrong: &str, choices: &[&str]) -> String {
    let wrong = tamed(wrong).to_lowercase();
    let likeness = |choice: &str| strsim::jaro_winkler(&wrong, &choice.to_lowercase());
    match choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".into(),
        Some(best) if likeness(best) > 0.8 => format!("did you mean `{best}`?"),
        Some(_) => format!("choose from `{}`", choices.join("`, `")),
    }
}

/// A JSON error, which may quote any amount of its input, and where it is.
pub(crate) fn json_mistake(error: &serde_json::Error) -> String {
    let (message, place) =
        (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
    tamed(message.strip_suffix(&place).unwrap_or(&message)) + &place
}
