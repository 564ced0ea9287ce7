//! What a call has been resumed with so far, so that it can be made again from its inputs.
//!
//! That is needed when its continuation is of no more use: the function has turned out to need writable code or more
//! addresses.

use dandelion_data::Bytes;

use super::messages::digest;

/// A call whose replies total more than this cannot start over.
pub(super) const MAX_HISTORY: usize = 32 << 20;

#[derive(Default)]
pub(super) struct History {
    /// For each wait, a hash of its requests and its resumption.
    waits: Vec<(u128, Bytes)>,
    /// That hash of the wait that is under way.
    latest: u128,
    /// The weight that all waits so far would have. Once it is over the limit, none is kept.
    total: usize,
    /// How many of them the call has gone through since it last started over.
    repeated: usize,
}

/// The call has made other requests than before it started over.
pub(super) struct Diverged;

impl History {
    pub fn weight(&self) -> usize {
        if self.total > MAX_HISTORY { 0 } else { self.total }
    }

    /// Whether the call has started over, and has yet to get back to where it was.
    pub fn is_repeating(&self) -> bool {
        self.repeated < self.waits.len()
    }

    /// Takes the `requests` of a wait, and returns its resumption if that is known.
    pub fn begin_wait(&mut self, requests: &[u8]) -> Result<Option<Bytes>, Diverged> {
        if self.total > MAX_HISTORY {
            return Ok(None);
        }
        self.latest = digest(requests);
        let Some((known, resumption)) = self.waits.get(self.repeated) else { return Ok(None) };
        self.repeated += 1;
        (*known == self.latest).then(|| Some(resumption.clone())).ok_or(Diverged)
    }

    pub fn end_wait(&mut self, resumption: &Bytes) {
        self.total += resumption.len() + 2 * size_of::<(u128, Bytes)>();
        self.waits.push((self.latest, resumption.clone()));
        if self.total > MAX_HISTORY {
            self.waits = Vec::new();
        }
        self.repeated = self.waits.len();
    }

    /// Returns `false` if the history has not been kept.
    pub fn start_over(&mut self) -> bool {
        self.repeated = 0;
        self.total <= MAX_HISTORY
    }
}
