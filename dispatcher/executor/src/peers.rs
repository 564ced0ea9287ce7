//! What the executor needs of a cluster. The `cluster` crate implements these traits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::Chain;
use dandelion_data::{Bytes, Error, ObjectId, Set};
use dandelion_registry::{Catalog, Entry};
use dandelion_run::Ticket;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::logs::{Query, TraceKey};
use crate::references::Referenced;

/// The same tenant's executors on the other workers.
pub trait Peers: Send + Sync {
    /// The workers whose heartbeats arrive, this one included once it serves.
    fn workers(&self) -> Arc<[Worker]>;

    /// Whether this worker knows of every deployment, removal and cancellation that has been answered.
    fn is_current(&self) -> bool;

    /// Makes this worker [current](Self::is_current).
    fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Completes once no other worker can serve what it had before this worker's latest change.
    fn publish_change(&self) -> BoxFuture<'_, Result<(), Error>>;

    /// Follows what other workers register and remove, and takes over the durable runs of lost ones.
    fn maintain(&self) -> BoxFuture<'_, Infallible>;

    /// Whether the first call of `chain` might be better made elsewhere. `is_step` says that a
    /// composition makes it.
    fn may_offload(&self, chain: &Chain, is_step: bool) -> bool;

    /// The placement of one run's calls. `None` if the worker is stopping.
    fn offload<'a>(&self, catalog: &'a Catalog) -> Option<Box<dyn Offload<'a> + 'a>>;

    /// What each other worker [answers](crate::Executor::answer), with its id. `None` if it does not within seconds.
    fn ask_others(&self, question: Question) -> BoxFuture<'_, Vec<(u64, Option<Bytes>)>>;

    /// The objects that other workers hold, or have used within `age`. This blocks.
    fn objects_in_use(&self, age: Option<Duration>) -> Result<Vec<ObjectId>, Error>;

    /// The id of each other worker, and the number of its oldest run in flight. This blocks.
    fn oldest_runs(&self) -> Result<Vec<(u64, u64)>, Error>;

    /// The object ids that their runs, from those on, have been given. This blocks.
    fn referenced_since(&self, oldest: Vec<(u64, u64)>) -> Result<Vec<Referenced>, Error>;
}

/// A search of what each worker keeps for itself.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// For lines.
    Lines(Query),
    /// For a trace.
    Trace(TraceKey),
}

/// Decides which worker makes each of one run's calls. A call waits in it until the best worker has
/// room, so that the decision uses the latest loads.
pub trait Offload<'a>: Send + Sync {
    /// Takes a call to place.
    fn push(&mut self, call: ReadyCall<'a>);

    /// Takes back a call whose worker was lost or refused it. That worker gets no more of the run's calls.
    fn retry(&mut self, call: ReadyCall<'a>);

    /// Whether no call is waiting to be placed.
    fn is_empty(&self) -> bool;

    /// Whether it takes no further call for now.
    fn is_full(&self) -> bool;

    /// Decides on the waiting calls that it can.
    fn place(&mut self, is_wanted: &dyn Fn(Ticket) -> bool) -> Vec<(Ticket, Placement<'a>)>;

    /// Notes that a call no longer takes up its worker.
    fn end(&mut self, ticket: Ticket);

    /// Notes how long a call of `function` has taken elsewhere.
    fn observe(&mut self, function: &Entry, elapsed: Duration);
}

/// A call of a function whose inputs are all there.
pub struct ReadyCall<'a> {
    /// What identifies it within its run.
    pub ticket: Ticket,
    /// What it calls.
    pub callee: &'a Entry,
    /// The index of its backend on this worker.
    pub backend: usize,
    /// The call, as a chain of one.
    pub chain: Chain,
}

/// What has been decided for a [`ReadyCall`].
pub enum Placement<'a> {
    /// This worker makes it.
    Here(ReadyCall<'a>),
    /// Another worker makes it, or the future gives it back.
    Remote(BoxFuture<'a, Result<RemoteCall, Box<ReadyCall<'a>>>>),
    /// No worker can make it.
    Failed(Error),
    /// The run no longer wants it.
    Dropped,
}

/// A call that another worker has made.
pub struct RemoteCall {
    /// The id of that worker.
    pub worker: u64,
    /// The backend that it ran on, if this release knows it.
    pub backend: Option<&'static str>,
    /// How long it had an engine there.
    pub elapsed: Duration,
    /// Its outputs, or the function's failure.
    pub result: Result<Vec<Set>, Error>,
    /// Set if it has read its implicit inputs.
    pub reading: Option<Reading>,
    /// What it has printed.
    pub printed: Option<Box<str>>,
}

/// Says that a call has read its implicit inputs, so that its result depends on more than its sets.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    /// Where its clock started, if it has read that.
    pub time: Option<u64>,
}

/// What a worker reports in its heartbeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    /// Its id.
    pub id: u64,
    /// Its host, and where it listens.
    pub name: String,
    /// The backends that work on it.
    pub backends: Vec<String>,
    /// How many calls it runs at once.
    pub engines: usize,
    /// Whether it takes no more calls.
    pub is_leaving: bool,
    /// The share of its engines' time that has lately been used.
    pub busy: f64,
    /// How long a call would wait for one of them.
    pub wait_seconds: f64,
    /// The runs that it has under way.
    pub runs: usize,
    /// The calls that it has made for others.
    pub calls_served: u64,
    /// How many messages it has received from NATS, and sent.
    pub messages: [u64; 2],
    /// The same in bytes.
    pub bytes: [u64; 2],
}
