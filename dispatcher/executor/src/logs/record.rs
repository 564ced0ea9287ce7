//! The records of the logs, in postcard's encoding. This is a stored format, so new variants go last.

use dandelion_store::state::RunId;
use serde::{Deserialize, Serialize};

/// The two ids of a trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceIds {
    /// The worker's own, which is also that of the run's span.
    pub id: u64,
    /// That of the distributed trace.
    pub trace_id: u128,
}

/// What a trace is looked up by: either of its ids, or the id of its durable run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TraceKey([u128; 2]);

/// Times are in nanoseconds since 1970. `name` is what was invoked.
#[derive(Serialize, Deserialize)]
pub(super) enum Record<'a> {
    /// `text` comes last, so that the position of each line follows from the record's end.
    Printed {
        time: u64,
        ids: TraceIds,
        name: &'a str,
        function: &'a str,
        text: &'a str,
    },
    Dropped {
        time: u64,
        name: &'a str,
        function: &'a str,
        lines: u64,
    },
    /// A run that has printed has ended without a failure.
    Ended {
        ids: TraceIds,
        name: &'a str,
        run: Option<RunId>,
        started: u64,
        duration: u64,
        is_suspended: bool,
    },
    /// A run has failed. The trace is JSON.
    Failed {
        ids: TraceIds,
        run: Option<RunId>,
        trace: &'a [u8],
    },
}

impl TraceIds {
    /// The `trace_id` that all attempts at a durable run share. The run's own id would let others cancel it.
    pub fn of_run(run: RunId) -> u128 {
        let hash = blake3::derive_key("Dandelion trace of a run", run.to_string().as_bytes());
        u128::from_le_bytes(hash.as_chunks().0[0])
    }
}

impl TraceKey {
    /// Reads 16 or 32 hexadecimal digits.
    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = matches!(text.len(), 16 | 32) && text.bytes().all(|it| it.is_ascii_hexdigit());
        let number = u128::from_str_radix(text, 16).ok().filter(|_| is_hex)?;
        Some(Self([number, text.parse().map_or(number, TraceIds::of_run)]))
    }

    /// The key of the attempts at `run`.
    pub fn of_run(run: RunId) -> Self {
        Self([run.into(), TraceIds::of_run(run)])
    }

    /// Whether it names the trace with these `ids`, which is that of `run`.
    pub fn matches(self, ids: TraceIds, run: Option<RunId>) -> bool {
        self.0[0] == ids.id.into()
            || self.0.contains(&ids.trace_id)
            || run.map(u128::from) == Some(self.0[0])
    }
}

impl<'a> Record<'a> {
    pub fn write(&self, to: &mut Vec<u8>) {
        // Writing to memory cannot fail.
        let _ = postcard::to_io(self, to);
    }

    /// The records of a block, each with the offset of its end.
    pub fn all_in(block: &'a [u8]) -> impl Iterator<Item = (usize, Self)> {
        let mut rest = block;
        std::iter::from_fn(move || {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).ok()?;
            Some((block.len() - rest.len(), record))
        })
    }
}
