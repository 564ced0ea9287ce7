//! The parts that error messages are made of.

pub use dandelion_data::wording::listed;
pub(crate) use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};

pub(crate) fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidRequest, detail)
}

/// Advice for a `word` that is none of the `choices`: the one that it is a slip for, or else all.
pub fn choose_from(word: &str, choices: &[impl AsRef<str>]) -> String {
    if choices.is_empty() {
        return "there are none".into();
    }
    did_you_mean(word, choices).unwrap_or_else(|| format!("choose from {}", listed(choices)))
}

/// Names the candidate that `word` is most likely a slip for, if any is close.
pub fn did_you_mean(word: &str, candidates: &[impl AsRef<str>]) -> Option<String> {
    let (word, tolerance) = (tamed(word).to_lowercase(), word.len().div_ceil(3).min(3));
    let (distance, closest) = candidates
        .iter()
        .map(AsRef::as_ref)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .min()?;
    // A slip leaves something of what was meant.
    (distance <= tolerance && distance < word.len()).then(|| format!("did you mean `{closest}`?"))
}

/// A JSON error, which may quote any amount of its input, and where it is.
pub(crate) fn json_mistake(error: &serde_json::Error) -> String {
    let (message, place) =
        (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
    tamed(message.strip_suffix(&place).unwrap_or(&message)) + &place
}
