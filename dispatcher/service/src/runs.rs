//! The methods of a dispatcher that make, describe, signal and cancel durable runs.

use std::convert::Infallible;
use std::time::Duration;

use dandelion_data::{Bytes, Error, Set};
use dandelion_durable::RunInfo;
use dandelion_store::state::RunId;
use futures_lite::future::race;

use crate::dispatcher::{Dispatcher, DispatcherExt};

/// A crash loses the usage of at most about this long.
const USAGE_PERIOD: Duration = Duration::from_secs(1);

/// Runs are kept for the [retention](crate::Builder::run_retention) after they end.
impl Dispatcher {
    /// Makes its durable runs, starts those of its triggers, and removes those that have expired. Poll
    /// it once for each dispatcher, inside a Tokio runtime. Runs that are under way when it is dropped
    /// go on from their logs the next time.
    pub async fn work(&self) -> Infallible {
        let own = race(self.durable().work(), self.keep_saving_usage());
        let Some(peers) = &self.executor().peers else { return own.await };
        race(own, peers.maintain()).await
    }

    async fn keep_saving_usage(&self) -> Infallible {
        loop {
            tokio::time::sleep(USAGE_PERIOD).await;
            if self.executor().has_unsaved_usage() {
                let executor = self.executor().clone();
                self.executor().state.background().run(move || executor.save_usage()).await;
            }
        }
    }

    /// Describes a durable run.
    pub async fn run(&self, id: RunId) -> Result<RunInfo, Error> {
        self.durable().describe(id).await
    }

    /// Describes up to `limit` runs that came `before` that one, the latest first.
    pub async fn runs(&self, before: Option<RunId>, limit: usize) -> Result<Vec<RunInfo>, Error> {
        Ok(self.durable().list_runs(before, (None, false), limit).await?.0)
    }

    /// Describes a run once it has ended.
    pub async fn wait_for_run(&self, id: RunId) -> Result<RunInfo, Error> {
        self.durable().wait_for_run(id).await
    }

    /// Ends a run, unless it has ended. Once this returns, no further step of it starts.
    pub async fn cancel_run(&self, id: RunId) -> Result<RunInfo, Error> {
        self.durable().cancel_run(id).await
    }

    /// Sends a run a signal, which waits until `system_Await` takes it, and returns once that is on disk.
    /// With a `key`, sending the same signal again within 24 hours does nothing.
    pub async fn signal_run(
        &self,
        id: RunId,
        name: &str,
        payload: impl Into<Bytes>,
        key: Option<&str>,
    ) -> Result<(), Error> {
        self.durable().signal_run(id, name, payload.into(), key).await
    }

    /// Every output of a run that has succeeded, with its name.
    pub async fn run_outputs(&self, id: RunId) -> Result<Vec<(String, Set)>, Error> {
        self.durable().run_outputs(id).await
    }
}
