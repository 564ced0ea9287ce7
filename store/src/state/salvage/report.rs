//! Describes what a salvaged state has lost.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_data::wording::quoted;

use crate::state::RunId;
use crate::state::storage::Loss;

/// Something that a salvaged state has lost. `Commits` and `Keys` are the physical losses, and the
/// other variants are their known consequences.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Lost {
    /// Consecutive commits, made `after` one time and `before` another, as far as that is known.
    Commits { count: Option<u64>, after: Option<u64>, before: Option<u64> },
    /// The stored keys `from` one on, and `before` another.
    Keys { from: Vec<u8>, before: Option<Vec<u8>> },
    /// The records of a book at these positions.
    Records(String, RangeInclusive<u64>),
    /// The JSON object with this name.
    Json(String),
    /// This many messages of a queue.
    Messages(String, u64),
    /// A durable run, with its log.
    Run(RunId),
    /// This many signals that a run had not taken.
    Signals(RunId, u64),
}

impl Lost {
    pub(super) fn of(loss: &Loss) -> Self {
        match loss {
            &Loss::Commits { count, after, before } => Self::Commits { count, after, before },
            Loss::Keys { from, before } => {
                Self::Keys { from: from.to_vec(), before: before.as_deref().map(Vec::from) }
            }
        }
    }
}

impl Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time =
            |millis| humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis));
        match self {
            Self::Commits { count, after, before } => {
                match count {
                    Some(1) => f.write_str("the changes of 1 commit"),
                    Some(count) => write!(f, "the changes of {count} commits"),
                    None => f.write_str("the changes of some commits"),
                }?;
                match (after.map(time), before.map(time)) {
                    (Some(after), Some(before)) => write!(f, ", made between {after} and {before}"),
                    (Some(after), None) => write!(f, ", made after {after}"),
                    (None, Some(before)) => write!(f, ", made before {before}"),
                    (None, None) => Ok(()),
                }
            }
            Self::Keys { from, before: None } if from.is_empty() => {
                f.write_str("all that was in the last checkpoint")
            }
            Self::Keys { from, before } => {
                write!(f, "the stored keys from `{}` up to ", from.escape_ascii())?;
                match before {
                    Some(before) => write!(f, "`{}`", before.escape_ascii()),
                    None => f.write_str("the end"),
                }
            }
            Self::Records(book, positions) => match (positions.start(), positions.end()) {
                (first, last) if first == last => {
                    write!(f, "record {first} of the book {}", quoted(book))
                }
                (first, last) => {
                    write!(f, "records {first} to {last} of the book {}", quoted(book))
                }
            },
            Self::Json(name) => write!(f, "the JSON object {}", quoted(name)),
            Self::Messages(queue, count) => {
                write!(f, "{count} of the messages in the queue {}", quoted(queue))
            }
            Self::Run(id) => write!(f, "the run {id}"),
            Self::Signals(id, count) => write!(f, "{count} of the signals for the run {id}"),
        }
    }
}
