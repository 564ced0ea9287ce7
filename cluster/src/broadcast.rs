//! Asks every worker that holds a lease, whether or not its heartbeats are heard.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use tokio::time::{Instant, sleep};

use crate::Site;
use crate::nats::{ClusterError, PATIENCE, Result};
use crate::post::Outcome;

/// A worker that answers within this time is spared a look at its lease.
const PROMPT: Duration = Duration::from_millis(100);

impl Site {
    /// The answers of the tenant's dispatchers on the other workers. One that gives none has lost its lease,
    /// or has yet to open that tenant, and so catches up before it serves.
    pub(crate) async fn ask_all(&self, tenant: &str, request: Bytes) -> Result<Vec<Bytes>> {
        let holders = self.lease.holders().await?;
        let answers = holders.into_iter().map(|worker| self.ask_holder(worker, tenant, &request));
        Ok(try_join_all(answers).await?.into_iter().flatten().collect())
    }

    /// Removes the leases of dead workers, so that no later change waits for them.
    pub(crate) async fn expire_leases(self: Arc<Self>) {
        loop {
            sleep(self.options.lease).await;
            if self.members.am_first()
                && let Ok(mut holders) = self.lease.holders().await
            {
                holders.retain(|&id| self.members.heard().iter().all(|it| it.id != id));
                join_all(holders.into_iter().map(|id| self.lease.outlast(id))).await;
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
                match self.post.clone().ask(worker, tenant.into(), request.clone()).await {
                    Outcome::Answered(answer) => return Some(answer),
                    Outcome::NoTenant => return None,
                    Outcome::Failed => sleep(PROMPT).await,
                }
            }
        };
        let lapse = async {
            sleep(PROMPT).await;
            let mut heard = Instant::now();
            while !self.lease.outlast(worker).await? {
                if self.members.heard().iter().any(|it| it.id == worker) {
                    heard = Instant::now();
                } else if heard.elapsed() > PATIENCE {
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
