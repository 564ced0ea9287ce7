//! Admits new objects against the tenant's storage quota.

use std::sync::Arc;

use dandelion_data::{Budget, Reservation};

use super::ObjectError;
use crate::space::Space;

/// The size of the largest object.
pub(super) const MAX_OBJECT: usize = 1 << 40;

#[derive(Debug)]
pub(super) struct Quota {
    pub space: Arc<Space>,
    /// Uploads in progress have a separate budget, because only the hash of the complete upload shows
    /// whether the object is new.
    incoming: Budget,
}

impl Quota {
    pub fn new(space: Arc<Space>) -> Self {
        Self { incoming: Budget::new(space.quota().unwrap_or(usize::MAX)), space }
    }

    /// Fails if `more` bytes would exceed the quota. Zero bytes always pass, so that a damaged object can
    /// be repaired in a full store.
    pub fn admit(&self, more: usize) -> Result<(), ObjectError> {
        let wanted = self.space.used().saturating_add(more);
        match self.space.quota().filter(|&quota| more > 0 && wanted > quota) {
            Some(quota) => Err(ObjectError::Quota { wanted, quota }),
            None => Ok(()),
        }
    }

    /// Fails if no object of this size could ever be stored.
    pub fn check_size(&self, size: usize) -> Result<(), ObjectError> {
        match size {
            _ if size > MAX_OBJECT => Err(ObjectError::TooLarge),
            _ if size > self.incoming.limit() => self.admit(size),
            _ => Ok(()),
        }
    }

    /// An empty reservation for an upload.
    pub fn reservation(&self) -> Reservation {
        self.incoming.reservation()
    }

    /// Grows an upload's reservation to `size` bytes.
    pub fn reserve(&self, held: &mut Reservation, size: usize) -> Result<(), ObjectError> {
        self.check_size(size)?;
        held.resize(size).map_err(|full| ObjectError::Contended(full.limit))
    }
}
