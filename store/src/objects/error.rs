//! The errors of the object store.

use dandelion_data::units::Size;
use dandelion_data::{Code, Error, NoRoom, ObjectId, Unloadable};

use super::quota::MAX_OBJECT;
use crate::error::StoreError;
use crate::state::RunId;

/// Why an object could not be stored, read or removed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ObjectError {
    #[error("there is no object {0}; store it with `dandelion objects put`")]
    Unknown(ObjectId),
    #[error(
        "the object {id} is damaged: {how}; store the same bytes again to mend it, or delete it"
    )]
    Damaged { id: ObjectId, how: String },
    #[error("the object {0} is pinned; unpin it first")]
    Pinned(ObjectId),
    #[error("the object {0} is in use by a run or a download; try again when that has ended")]
    Held(ObjectId),
    #[error(
        "the object {0} is in the log of the run {1}; try again when that has ended, or cancel it"
    )]
    Logged(ObjectId, RunId),
    #[error("no object is removed while a backup is being made; try again when that has ended")]
    BackingUp,
    #[error("the object is over the limit of {}; store it in parts", Size::of(MAX_OBJECT))]
    TooLarge,
    #[error(
        "{} would be stored, which is over the tenant's quota of {}; delete something, or have its \
         `stored` raised", Size::of(*.wanted), Size::of(*.quota)
    )]
    Quota { wanted: usize, quota: usize },
    #[error(
        "the objects being stored just now are together over the tenant's quota of {}; try again \
         shortly", Size::of(*.0)
    )]
    Contended(usize),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unloadable(#[from] Unloadable),
}

impl From<ObjectError> for Unloadable {
    fn from(error: ObjectError) -> Self {
        use ObjectError::*;
        let detail = error.to_string();
        match error {
            Unknown(_) => Self::Missing(detail),
            TooLarge | Quota { .. } => NoRoom::Ever(detail).into(),
            // These are temporary, so that a durable run waits for space and does not fail.
            Contended(_) | Store(StoreError::DiskFull { .. }) => NoRoom::Now(detail).into(),
            Damaged { .. } | Pinned(_) | Held(_) | Logged(..) | BackingUp | Store(_) => {
                Self::Damaged(detail)
            }
            Unloadable(error) => error,
        }
    }
}

impl From<ObjectError> for Error {
    fn from(error: ObjectError) -> Self {
        match error {
            ObjectError::Pinned(_)
            | ObjectError::Held(_)
            | ObjectError::Logged(..)
            | ObjectError::BackingUp => Self::new(Code::Conflict, error.to_string()),
            ObjectError::TooLarge => Self::new(Code::TooLarge, error.to_string()),
            error => Unloadable::from(error).into(),
        }
    }
}
