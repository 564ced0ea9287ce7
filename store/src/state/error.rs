//! The errors of the shared state.

use std::fmt::Display;

use dandelion_data::units::Size;
use dandelion_data::{Code, Error};

use super::storage;

/// Why the state could not be read or changed. A failed change has no effect, except perhaps after
/// [`Self::Broken`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum StateError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Limit(String),
    #[error("{0}; try again shortly")]
    Busy(String),
    #[error(
        "that would store {} more than the tenant's quota allows; trim or delete something, or have \
         its `stored` raised", Size(*.0)
    )]
    Quota(u64),
    #[error(
        "the worker's disk is full, or has under {} free; free some space there, or trim or delete, fewer \
         things at a time",
        Size::of(storage::MIN_FREE)
    )]
    DiskFull,
    #[error("an object has been changed since it was read")]
    Stale,
    #[error("the run has ended, or another worker has taken it over")]
    Fenced,
    #[error("the worker is stopping")]
    Closed,
    #[error("{0}")]
    Broken(String),
    #[error("{0}")]
    Damaged(String),
}

impl StateError {
    /// Whether a retry may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::Closed) || self.is_disk_failure()
    }

    /// Whether this worker's disk is the cause, so that another worker would not have met it.
    pub(super) fn is_disk_failure(&self) -> bool {
        matches!(self, Self::DiskFull | Self::Broken(_) | Self::Damaged(_))
    }

    pub(super) fn broken(cause: impl Display) -> Self {
        Self::Broken(format!("cannot use `state` in the data folder: {cause}"))
    }
}

impl From<storage::Error> for StateError {
    fn from(error: storage::Error) -> Self {
        use storage::Error;
        match error {
            Error::Io { .. } | Error::NoRoom if error.is_disk_full() => Self::DiskFull,
            Error::Damaged { .. } => Self::Damaged(error.to_string()),
            error => Self::Broken(error.to_string()),
        }
    }
}

impl From<postcard::Error> for StateError {
    fn from(error: postcard::Error) -> Self {
        Self::broken(format_args!("a record is damaged ({error}); restore it from a backup"))
    }
}

impl From<StateError> for Error {
    fn from(error: StateError) -> Self {
        let code = match error {
            StateError::Invalid(_) => Code::InvalidRequest,
            StateError::TooLarge(_) => Code::TooLarge,
            StateError::NotFound(_) => Code::NotFound,
            StateError::Conflict(_) | StateError::Stale | StateError::Fenced => Code::Conflict,
            StateError::Limit(_) | StateError::Quota(_) => Code::LimitExceeded,
            StateError::Busy(_) | StateError::DiskFull | StateError::Closed => Code::Overloaded,
            StateError::Broken(_) | StateError::Damaged(_) => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
