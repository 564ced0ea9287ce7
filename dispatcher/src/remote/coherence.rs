//! Keeps the names and objects that a worker has at hand from being stale, at no cost in messages to a call.
//!
//! A change to them is answered once every other worker has caught up, or has lost its lease. So a worker
//! is current if it has caught up at some time in the present term of its lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use dandelion_data::ObjectId;
use dandelion_store::state::{RunId, StateError};
use futures_lite::future::block_on;

use super::{Remote, wire};
use crate::dispatcher::Shared;
use crate::{Code, Dispatcher, Error};

#[derive(Default)]
pub(super) struct Freshness {
    /// How often this worker was told to catch up, and could not.
    misses: AtomicU64,
    /// The epoch in which it last began to catch up, and succeeded.
    confirmed: AtomicU64,
}

impl Remote {
    /// Does what another worker asks after a change. If that fails, this one is no longer current.
    pub(super) async fn take_notice(&self, shared: &Arc<Shared>) {
        if self.catch_up(shared).await.is_err() {
            self.freshness.misses.fetch_add(1, SeqCst);
        }
    }

    /// Rises whenever this worker may have missed a change. `None` while it may be missing one.
    fn epoch(&self) -> Option<u64> {
        Some(self.peers.lease()? + self.freshness.misses.load(SeqCst))
    }

    async fn catch_up(&self, shared: &Arc<Shared>) -> Result<(), Error> {
        let (epoch, shared) = (self.epoch(), shared.clone());
        shared.state.catch_up().await?;
        blocking::unblock(move || shared.registry.refresh()).await?;
        self.freshness.confirmed.fetch_max(epoch.unwrap_or(0), SeqCst);
        Ok(())
    }
}

impl Shared {
    /// Completes once this worker knows of every deployment, removal and cancellation that has been
    /// answered. That is at once, unless it is in a cluster and has been out of touch.
    pub(crate) async fn be_current(&self) -> Result<(), Error> {
        if let Some(remote) = &self.remote
            && remote.epoch() != Some(remote.freshness.confirmed.load(SeqCst))
            && let Some(shared) = remote.shared.get().and_then(|it| it.upgrade())
        {
            Box::pin(remote.catch_up(&shared)).await.map_err(|error| {
                let detail = format!(
                    "this worker cannot tell whether it is up to date, and has no --serve-stale: {}",
                    error.detail()
                );
                Error::new(error.code(), detail)
            })?;
        }
        Ok(())
    }

    /// Fails if a durable run has been cancelled or taken over while this worker was out of touch. The log
    /// would refuse its next step, but only after that has had its effect outside.
    pub(crate) async fn check_owner(&self, run: RunId) -> Result<(), Error> {
        let Some(remote) = &self.remote else { return Ok(()) };
        // With this code the run is tried again, and no failure is held against it.
        self.be_current().await.map_err(|error| Error::new(Code::Overloaded, error.detail()))?;
        let owner = self.state.read_now(|view| view.owner(run))?;
        if owner == Some(remote.me) { Ok(()) } else { Err(StateError::Fenced.into()) }
    }
}

impl Dispatcher {
    /// To be awaited before a name or an object is looked up for a client.
    #[doc(hidden)]
    pub async fn be_current(&self) -> Result<(), Error> {
        self.0.be_current().await
    }

    /// Completes once no other worker can serve what it had before this worker's latest change.
    pub(crate) async fn spread_the_word(&self) -> Result<(), Error> {
        let Some(remote) = &self.0.remote else { return Ok(()) };
        let answers = remote.peers.ask_all(wire::encode(&wire::Request::CatchUp)).await;
        answers.map(drop).map_err(|error| {
            let detail =
                format!("the change is made, but not every worker may have it yet: {error}");
            Error::new(Code::Internal, detail)
        })
    }

    /// The objects that other workers hold, or have used within `age`. This blocks.
    pub(crate) fn objects_in_use_elsewhere(
        &self,
        age: Option<Duration>,
    ) -> Result<Vec<ObjectId>, Error> {
        let Some(remote) = &self.0.remote else { return Ok(Vec::new()) };
        let answers = block_on(remote.peers.ask_all(wire::encode(&wire::Request::InUse(age))))?;
        let hashes = answers.iter().flat_map(|answer| answer.as_chunks().0);
        Ok(hashes.map(|&hash| ObjectId::from_bytes(hash)).collect())
    }
}
