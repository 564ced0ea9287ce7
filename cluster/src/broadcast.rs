//! Sends a request to every worker that holds a lease, whether or not its heartbeats arrive.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};

use crate::Shared;
use crate::nats::{ClusterError, RETRY_TIMEOUT, Result};
use crate::rpc::Outcome;

/// A worker's lease is only looked at if it has not answered within this time.
const GRACE: Duration = Duration::from_millis(100);

impl Shared {
    /// The answers of the tenant's executors on all other workers. A worker that gives none has
    /// lost its lease, or has not opened that tenant yet. In both cases it catches up before it
    /// serves.
    pub(crate) async fn ask_all(&self, tenant: &str, request: Bytes) -> Result<Vec<Bytes>> {
        let holders = self.lease.holders().await?;
        let answers = holders.into_iter().map(|worker| self.ask_holder(worker, tenant, &request));
        Ok(try_join_all(answers).await?.into_iter().flatten().collect())
    }

    /// Removes the leases of dead workers, so that no later change waits for them.
    pub(crate) async fn expire_leases(self: Arc<Self>) {
        loop {
            sleep(self.options.lease).await;
            if self.members.is_lowest_id()
                && let Ok(mut holders) = self.lease.holders().await
            {
                holders.retain(|&id| self.members.live().iter().all(|it| it.id != id));
                join_all(holders.into_iter().map(|id| self.lease.wait_out(id))).await;
            }
        }
    }

    async fn ask_holder(
        &self,
        worker: u64,
        tenant: &str,
        request: &Bytes,
    ) -> Result<Option<Bytes>> {
        let answer = async {
            loop {
                match self.rpc.clone().ask(worker, tenant.into(), request.clone()).await {
                    Outcome::Answered(answer) => return Some(answer),
                    Outcome::NoTenant => return None,
                    Outcome::Failed => sleep(GRACE).await,
                }
            }
        };
        let lapse = async {
            sleep(GRACE).await;
            let mut last_seen = Instant::now();
            while !self.lease.wait_out(worker).await? {
                if self.members.live().iter().any(|it| it.id == worker) {
                    last_seen = Instant::now();
                } else if last_seen.elapsed() > RETRY_TIMEOUT {
                    return Err(ClusterError::Refused(format!(
                        "the worker {worker:016x} keeps its lease, but is not heard; check the routes \
                         between the NATS servers, or stop it"
                    )));
                }
            }
            Ok(None)
        };
        tokio::select! {
            answer = answer => Ok(answer),
            lapse = lapse => lapse,
        }
    }
}
