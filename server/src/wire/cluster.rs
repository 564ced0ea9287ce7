//! The workers of a cluster.

use dandelion_executor::Worker;
use serde::{Deserialize, Serialize};

/// The reply to `GET /v1/cluster`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterView {
    /// The workers whose heartbeats are arriving, in the order of their ids.
    pub workers: Vec<WorkerView>,
}

/// What a worker said in its last heartbeat. The counts are from its start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerView {
    /// Its id, which stays the same for as long as its data folder does.
    pub id: String,
    /// Its host, and where it listens.
    pub name: String,
    /// `serving` or `draining`.
    pub state: String,
    /// The backends that work there.
    pub backends: Vec<String>,
    /// How many calls it makes at once.
    pub engines: usize,
    /// The share of its engines' time that has lately been used, from 0 to 1.
    pub busy: f64,
    /// How long a call would wait for an engine.
    pub wait_seconds: f64,
    /// The runs that it has under way.
    pub runs: usize,
    /// The calls that it has made for other workers.
    pub calls_served: u64,
    /// The messages that it has had from NATS.
    pub messages_in: u64,
    /// Those that it has sent.
    pub messages_out: u64,
    /// The bytes that it has had from NATS.
    pub bytes_in: u64,
    /// Those that it has sent.
    pub bytes_out: u64,
}

impl ClusterView {
    pub(crate) fn of(workers: &[Worker]) -> Self {
        let view = |it: &Worker| WorkerView {
            id: format!("{:016x}", it.id),
            name: it.name.clone(),
            state: if it.is_leaving { "draining" } else { "serving" }.into(),
            backends: it.backends.clone(),
            engines: it.engines,
            busy: it.busy,
            wait_seconds: it.wait_seconds,
            runs: it.runs,
            calls_served: it.calls_served,
            messages_in: it.messages[0],
            messages_out: it.messages[1],
            bytes_in: it.bytes[0],
            bytes_out: it.bytes[1],
        };
        Self { workers: workers.iter().map(view).collect() }
    }
}
