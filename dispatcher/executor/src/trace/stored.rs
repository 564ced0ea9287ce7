//! Traces that are no longer in memory. A failed run's is stored as JSON, so a new field must have a default.

use std::io;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_compute_drivers::BACKENDS;
use dandelion_data::Error;
use dandelion_store::state::StoredError;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{CACHE, ELSEWHERE, Trace, Tracer};
use crate::logs::{Stored, Summary, TraceKey};

impl Trace {
    /// Its stored form.
    pub fn encode(&self) -> Vec<u8> {
        // Strings and numbers always serialize.
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}

impl Tracer {
    /// The latest trace with this `key` on this worker. Of several runs in one distributed trace, a failed one comes
    /// first. This blocks.
    pub(crate) fn find(&self, key: TraceKey) -> io::Result<Option<Trace>> {
        let recent = self.traces().into_iter().filter(|it| key.matches(it.ids(), it.run));
        if let Some(trace) = recent.min_by_key(|it| it.error.is_none() && it.run.is_none()) {
            return Ok(Some(Trace::clone(&trace)));
        }
        Ok(self.logs.find(key)?.and_then(|stored| match stored {
            Stored::Failed(bytes) => Trace::decode(&bytes),
            Stored::Ended(Summary { ids, name, run, duration, started, is_suspended }) => {
                let started = UNIX_EPOCH + Duration::from_nanos(started);
                Some(Trace { run, duration, is_suspended, ..Trace::new(ids, name, started) })
            }
        }))
    }
}

pub(super) fn write_error<S: Serializer>(error: &Option<Error>, to: S) -> Result<S::Ok, S::Error> {
    error.as_ref().map(StoredError::from).serialize(to)
}

pub(super) fn read_error<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Error>, D::Error> {
    Ok(Option::<StoredError>::deserialize(from)?.map(Error::from))
}

pub(super) fn read_backend<'a, D: Deserializer<'a>>(
    from: D,
) -> Result<Option<&'static str>, D::Error> {
    let known = |name: String| {
        BACKENDS.into_iter().chain([CACHE]).find(|&it| it == name).unwrap_or(ELSEWHERE)
    };
    Ok(Option::<String>::deserialize(from)?.map(known))
}
