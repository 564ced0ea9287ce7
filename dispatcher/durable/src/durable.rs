//! What all the durable runs of one tenant share.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Code, Error};
use dandelion_executor::Executor;
use dandelion_store::state::{Effect, Reply, RunId, RunStep, StateError, Tries};
use parking_lot::Mutex;

use crate::backoff::overload_backoff;
use crate::rations::Rations;
use crate::table::RunTable;

/// Starts one tenant's durable runs, and makes them on its executor.
pub struct Durable {
    pub(crate) executor: Arc<Executor>,
    /// The id of this worker, as the owner of runs.
    pub(crate) owner: u64,
    /// How long a run is kept after it has ended.
    pub retention: Duration,
    pub(crate) table: Arc<RunTable>,
    /// How many more failures may be recorded.
    pub(crate) rations: Mutex<Rations>,
}

impl Durable {
    /// No run is made until [`Self::work`] is polled.
    pub fn new(executor: Arc<Executor>, retention: Duration) -> Arc<Self> {
        let owner = executor.state.replication().map_or(0, |it| it.worker());
        let table = Arc::<RunTable>::default();
        let listener = table.clone();
        executor.state.listen(move |event| listener.on_event(event, owner));
        Arc::new(Self { executor, owner, retention, table, rations: Mutex::default() })
    }

    /// Fails if a run has been cancelled or taken over while this worker was out of touch with its cluster. The
    /// log would refuse the run's next step, but only after that had had its effect outside.
    pub(crate) async fn check_owner(&self, run: RunId) -> Result<(), Error> {
        let executor = &self.executor;
        if executor.peers.is_none() {
            return Ok(());
        }
        // With the code `overloaded`, the run is tried again without using up a retry.
        executor
            .be_current()
            .await
            .map_err(|error| Error::new(Code::Overloaded, error.detail()))?;
        let owner = executor.state.read_local(|view| view.owner(run))?;
        if owner == Some(self.owner) { Ok(()) } else { Err(StateError::Fenced.into()) }
    }

    /// Stores how the tries of a run or a step have gone, so that a restart neither forgets a failure nor cuts a wait short.
    pub(crate) async fn note_tries(
        &self,
        run: RunId,
        of: u128,
        tries: Tries,
    ) -> Result<(), StateError> {
        if self.executor.state.read_local(|view| view.tries(run, of))? != tries {
            self.commit(Effect::Tried { run, owner: self.owner, of, tries }, None, true).await?;
        }
        Ok(())
    }

    /// Makes an idempotent change, and retries it for however long the disk takes to recover. A run's only
    /// pending change skips the group commit if no other run is under way.
    pub(crate) async fn commit(
        &self,
        effect: Effect,
        step: Option<Box<RunStep>>,
        is_only_change: bool,
    ) -> Result<Reply, StateError> {
        let mut failures = 0_u32;
        loop {
            let reply = match is_only_change && self.executor.runs.used() <= 1 {
                true => self.executor.state.change_inline(effect.clone(), step.clone()).await,
                false => self.executor.state.change_with_step(effect.clone(), step.clone()).await,
            };
            match reply {
                Err(error) if error.is_transient() => {
                    failures = failures.saturating_add(1);
                    if failures == 1 {
                        tracing::warn!("a durable run has to wait: {error}");
                    }
                    tokio::time::sleep(overload_backoff(failures)).await;
                }
                reply => return reply,
            }
        }
    }
}
