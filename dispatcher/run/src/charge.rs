//! What a set counts for in its run's budget: once, however many frames it is passed down through.

use std::sync::Arc;

pub(crate) enum Charge {
    Own(usize),
    Shared(Arc<usize>),
}

impl Default for Charge {
    /// For a set that something else pays for, and outlives.
    fn default() -> Self {
        Self::Own(0)
    }
}

impl Charge {
    /// The charge of another holder of the same set.
    pub fn share(&mut self) -> Self {
        let shared = match self {
            Self::Own(0) => return Self::default(),
            Self::Own(weight) => Arc::new(*weight),
            Self::Shared(shared) => shared.clone(),
        };
        *self = Self::Shared(shared.clone());
        Self::Shared(shared)
    }

    /// The weight that is freed when this holder lets go.
    #[must_use]
    pub fn end(self) -> usize {
        match self {
            Self::Own(weight) => weight,
            Self::Shared(shared) => Arc::into_inner(shared).unwrap_or(0),
        }
    }
}
