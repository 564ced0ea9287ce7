//! Durable runs: once one is accepted it finishes, whatever crashes.
//!
//! Only I/O functions have effects, so a run's `journal` logs what they gave, and what its `or else`s
//! caught. To resume a run is to start it over with that log, on the code that it began with. The `board`
//! says which runs are due, the `runner` makes attempts at them, and `triggers` start further ones.

mod board;
mod deliveries;
mod editions;
mod history;
mod implicit;
mod info;
mod inheritance;
mod journal;
mod parcel;
mod recording;
mod runner;
mod triggers;

use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::Outputs;
use dandelion_data::{ObjectId, Set};
use dandelion_store::state::{Effect, Origin, Reply, Run, RunId, Start, State, new_run_id};

use crate::registry::Registry;
use crate::{Code, Error, Outcome, Target, cache};
use board::Board;
use editions::Editions;
pub use info::{RunInfo, RunState};
pub(crate) use journal::{Entry, Journal};
pub(crate) use parcel::unpack;
pub use recording::{Replay, ReplayedStep};
pub(crate) use triggers::Schedule;

pub(crate) struct Durable {
    /// This worker, as the owner of runs.
    owner: u64,
    pub retention: Duration,
    board: Arc<Board>,
    pub editions: Editions,
}

impl Durable {
    /// Takes hold of the code of every run that is kept.
    pub fn open(state: &State, registry: &Registry, retention: Duration) -> Result<Self, Error> {
        let (owner, board) =
            (state.replication().map_or(0, |it| it.worker()), Arc::<Board>::default());
        let listener = board.clone();
        state.listen(move |event| listener.hear(event, owner));
        Ok(Self { owner, retention, board, editions: Editions::open(state, registry)? })
    }

    /// Completes when the cluster's registry or objects may have changed.
    pub async fn commons_changed(&self) {
        self.board.commons_changed.notified().await;
    }

    /// The objects that the cluster has removed since this was last asked.
    pub fn take_dropped(&self) -> Vec<ObjectId> {
        self.board.take_dropped()
    }
}

impl Target {
    /// Starts a durable run, and returns once that is on disk. [`Dispatcher::work`](crate::Dispatcher::work)
    /// makes it, and goes on with it after a restart.
    ///
    /// If a run that is still kept was started with the same `key` and inputs, this only gives its id.
    pub async fn start<N: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (N, Set)>,
        key: Option<&str>,
    ) -> Result<RunId, Error> {
        let inputs = self.arrange(inputs)?;
        let origin = match key {
            None => Origin::Request(None),
            Some(key) => {
                let hash = cache::key(blake3::hash(self.name().as_bytes()), &inputs).await;
                Origin::keyed(key, hash.into())?
            }
        };
        let id = self.start_for(origin, inputs).await?;
        id.ok_or_else(|| Error::new(Code::Internal, "the run was not started"))
    }

    /// Waits for a durable run of it, and gives what [`Self::invoke`] would have. A run that is waited for
    /// so does not queue behind other durable runs.
    #[doc(hidden)]
    pub async fn outcome_of(&self, id: RunId) -> Result<Outcome, Error> {
        self.dispatcher.0.durable.board.hurry(id);
        self.dispatcher.wait_for_run(id).await?;
        let (outputs, trace) =
            (self.dispatcher.run_outputs(id).await, self.dispatcher.trace_of(id));
        let (names, outputs): (Vec<_>, _) =
            outputs.map_err(|error| error.with_trace(trace))?.into_iter().unzip();
        if !self.outputs().iter().map(|port| &port.name).eq(&names) {
            let detail = format!(
                "`{}` had other outputs when the run {id} was started with that key; ask for that run",
                self.name()
            );
            return Err(Error::new(Code::Conflict, detail));
        }
        let (backends, steps, is_cache_hit) = Default::default();
        Ok(Outcome {
            entry: self.entry.clone(),
            outputs,
            backends,
            steps,
            is_cache_hit,
            trace,
            has_effects: false,
        })
    }

    /// `None` if there is nothing for a trigger to do after all.
    async fn start_for(&self, origin: Origin, inputs: Outputs) -> Result<Option<RunId>, Error> {
        let shared = &*self.dispatcher.0;
        self.entry.check_runnable()?;
        let (id, edition) = (new_run_id()?, shared.durable.editions.of(self)?);
        let inputs = parcel::pack(shared, id, &inputs).await?;
        let run = Run {
            name: self.name().into(),
            outputs: self.outputs().iter().map(|port| port.name.clone()).collect(),
            pinned_version: edition.hash,
            shards: shared.most_shards,
            origin,
            created: 0,
            end: None,
        };
        let (owner, inputs) = (shared.durable.owner, &inputs.parcel);
        for records in [None, Some(edition.records.clone())] {
            let start = Start { id, run: run.clone(), owner, inputs: inputs.clone(), records };
            if let Reply::Run(id) = shared.state.change(Effect::Start(Box::new(start))).await? {
                return Ok(id);
            }
        }
        Ok(None)
    }
}

/// How long to wait after this many `failures` in a row. It varies, so that a crowd thins out.
fn backoff(first: Duration, failures: u32, most: Duration) -> Duration {
    let wait = first.saturating_mul(1 << failures.saturating_sub(1).min(24)).min(most);
    wait.mul_f64(0.75 + fastrand::f64() / 4.0)
}

/// The same, for a worker that has no room or whose disk fails.
fn pause(failures: u32) -> Duration {
    backoff(Duration::from_millis(50), failures, Duration::from_secs(5))
}
