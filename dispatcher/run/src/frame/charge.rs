//! Reference-counted charges against a run's budget, so that a set counts once however many frames
//! it is passed through.

use std::sync::Arc;

/// The weight of a set, owned by one holder or shared among several.
pub(crate) enum Charge {
    Own(usize),
    Shared(Arc<usize>),
}

impl Default for Charge {
    /// No charge, for a set whose owner pays for it and outlives this holder.
    #[inline]
    fn default() -> Self {
        Self::Own(0)
    }
}

impl Charge {
    /// Returns the charge for another holder of the same set.
    #[inline]
    pub fn share(&mut self) -> Self {
        let shared = match self {
            Self::Own(0) => return Self::default(),
            Self::Own(weight) => Arc::new(*weight),
            Self::Shared(shared) => shared.clone(),
        };
        *self = Self::Shared(shared.clone());
        Self::Shared(shared)
    }

    /// Returns the weight that is freed, which is 0 while there are other holders.
    #[must_use]
    #[inline]
    pub fn release(self) -> usize {
        match self {
            Self::Own(weight) => weight,
            Self::Shared(shared) => Arc::into_inner(shared).unwrap_or(0),
        }
    }
}
