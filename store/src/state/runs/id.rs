//! The ids of durable runs.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::state::keys::{Key, Table};
use crate::state::{StateError, now};

/// The id of a durable run, written as 32 hexadecimal digits. Later ones sort after earlier ones, to
/// the millisecond, and none can be guessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId([u8; 16]);

/// Text that is not a [`RunId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the id of a run has 32 hexadecimal digits; `dandelion runs` lists them")]
#[non_exhaustive]
pub struct InvalidRunId;

/// Generates an id from 48 bits of the current time and 80 random bits.
pub fn new_run_id() -> Result<RunId, StateError> {
    let mut bytes = (u128::from(now()) << 80).to_be_bytes();
    getrandom::fill(&mut bytes[6..]).map_err(StateError::broken)?;
    Ok(RunId(bytes))
}

impl RunId {
    pub(in crate::state) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub(in crate::state) fn key(self, table: Table) -> Key {
        self.after(table.key())
    }

    pub(in crate::state) fn after(self, key: Key) -> Key {
        key.bytes(&self.0)
    }
}

impl From<RunId> for u128 {
    fn from(id: RunId) -> Self {
        Self::from_be_bytes(id.0)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        let digits = Some(text).filter(|it| it.len() == 32 && !it.starts_with('+'));
        let number = digits.and_then(|it| u128::from_str_radix(it, 16).ok()).ok_or(InvalidRunId)?;
        Ok(Self(number.to_be_bytes()))
    }
}
