//! A tenant's replicated log: a JetStream stream that gives all workers' commands one total order.
//!
//! A worker `propose`s its commands in numbered batches, and learns their replies as it `follow`s
//! the stream. A batch that is stored twice is applied once, by its number, so nothing depends on
//! JetStream's deduplication window. A batch is also the `barrier` for the worker's reads. From
//! time to time a `snapshot` replaces the older part of the log.

mod barrier;
mod follow;
mod propose;
mod snapshot;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use async_nats::jetstream::stream::{self, Config, Republish};
use dandelion_store::state::{Command, Replica, Reply, StateError};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};

use crate::Shared;
use crate::nats::{ClusterError, RETRY_TIMEOUT, Result, Stream, Task, retry, unavailable};
use barrier::Reader;
use follow::Follower;
use propose::Outbox;

type Replies = Vec<Result<Reply, StateError>>;

pub(crate) struct Log {
    shared: Arc<Shared>,
    tenant: String,
    stream: Stream,
    outbox: Outbox,
    /// The number of the batch that is under way, and where its replies go.
    expected: Mutex<Option<(u64, oneshot::Sender<Replies>)>>,
    /// The last sequence number that the stream is known to have, and the last that the replica has
    /// applied.
    stored: watch::Sender<u64>,
    applied: watch::Sender<u64>,
    /// Readers that wait for the next batch as their barrier.
    readers: Mutex<Vec<Reader>>,
    /// Signals new commands or readers.
    has_work: Notify,
    /// Whether NATS kept only one copy of the stream when it was last looked at.
    has_one_copy: AtomicBool,
    /// The connection on which the stream was last seen to have what the replica has applied.
    verified: AtomicU64,
    /// Why this worker has stopped following the stream.
    halted: OnceLock<String>,
}

/// A message of the stream.
#[derive(Serialize, Deserialize)]
struct Batch {
    worker: u64,
    /// Higher than any that the worker has used before.
    number: u64,
    /// `None` if they are in a blob.
    commands: Option<Vec<Command>>,
}

impl Log {
    pub async fn open(shared: Arc<Shared>, tenant: String) -> Result<Arc<Self>> {
        let all = format!("dandelion.log.{tenant}.*");
        // Workers get each message by republishing, so JetStream keeps no consumer and awaits no
        // acknowledgement.
        let republish = Republish {
            source: all.clone(),
            destination: format!("dandelion.news.{tenant}.{{{{wildcard(1)}}}}"),
            headers_only: false,
        };
        let config = Config {
            name: format!("dandelion_log_{tenant}"),
            subjects: vec![all],
            republish: Some(republish),
            ..Config::default()
        };
        Ok(Arc::new(Self {
            stream: shared.nats.stream(config).await?,
            shared,
            tenant,
            outbox: Outbox::default(),
            expected: Mutex::default(),
            stored: watch::Sender::new(0),
            applied: watch::Sender::new(0),
            readers: Mutex::default(),
            has_work: Notify::new(),
            has_one_copy: false.into(),
            verified: 0.into(),
            halted: OnceLock::new(),
        }))
    }

    /// Brings `replica` up to date, and gives the tasks that keep it so.
    pub async fn start(self: Arc<Self>, replica: Replica) -> Result<Vec<Task<()>>> {
        let nats = &self.shared.nats;
        let feed = nats
            .client
            .subscribe(format!("dandelion.news.{}.*", self.tenant))
            .await
            .map_err(unavailable)?;
        let mut follower = Follower::new(self.clone(), replica.clone())?;
        self.state().await?;
        follower.fetch().await?;
        let tasks = vec![
            nats.spawn(follower.run(feed)),
            nats.spawn(self.clone().propose(replica.clone())),
            nats.spawn(self.clone().watch(replica)),
        ];
        self.catch_up_with_snapshot().await.map(|()| tasks)
    }

    /// The stream's state, from a server that believes itself the leader. It may be stale.
    async fn state(&self) -> Result<stream::State> {
        let ask = || async {
            let info = self.stream.get_info().await.map_err(unavailable)?;
            let is_alone = info.cluster.as_ref().is_none_or(|it| it.replicas.is_empty());
            self.has_one_copy.store(is_alone && info.config.num_replicas == 1, Relaxed);
            Ok(info.state)
        };
        retry(RETRY_TIMEOUT, ask).await.inspect(|state| self.note_stored(state.last_sequence))
    }

    /// Fails every later read and change, and gives their error.
    fn halt(&self, why: String) -> ClusterError {
        let why = self.halted.get_or_init(|| {
            tracing::error!("stopped following the cluster's log: {why}");
            why
        });
        // Wakes those who wait for a sequence number.
        self.applied.send_modify(|_| {});
        ClusterError::Refused(why.clone())
    }

    fn halt_for_fork(&self) -> ClusterError {
        self.halt(format!(
            "NATS has lost changes that this worker has seen, or was restored; set `sync_interval: always` \
             there, and to go on from what it has, stop every worker and delete its {}",
            self.shared.folder.display()
        ))
    }

    /// Halts, and asks the worker to stop. A replica that was rebuilt while in use would serve
    /// stale data meanwhile.
    pub fn halt_for_damage(&self) -> ClusterError {
        let why = format!(
            "the copy of the cluster's state in {} is damaged; start the worker again, and it fetches a new one",
            self.shared.folder.display()
        );
        self.shared.failure.send_replace(Some(why.clone()));
        self.halt(why)
    }

    fn check_halted(&self) -> Result {
        self.halted.get().map_or(Ok(()), |why| Err(ClusterError::Refused(why.clone())))
    }

    fn note_stored(&self, sequence: u64) {
        self.stored
            .send_if_modified(|known| std::mem::replace(known, sequence.max(*known)) < sequence);
    }

    /// Completes once the replica has applied `sequence`.
    async fn wait_for_applied(&self, sequence: u64) -> Result {
        self.note_stored(sequence);
        let mut applied = self.applied.subscribe();
        let is_over = |&applied: &u64| applied >= sequence || self.halted.get().is_some();
        let reached = tokio::time::timeout(RETRY_TIMEOUT, applied.wait_for(is_over)).await;
        self.check_halted()?;
        reached.map(drop).map_err(|_| {
            ClusterError::Refused("this worker has fallen behind the cluster; see its log".into())
        })
    }

    fn subject(&self, is_large: bool) -> String {
        format!("dandelion.log.{}.{}", self.tenant, if is_large { "large" } else { "small" })
    }

    fn blob_of(&self, batch: &Batch) -> String {
        format!("{}.batch.{:x}-{:x}", self.tenant, batch.worker, batch.number)
    }
}
