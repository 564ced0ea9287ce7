//! A tenant's stream of commands, which gives them their one order.
//!
//! A worker `propose`s its commands in numbered batches, and learns their replies as it `follow`s the
//! stream. A batch that is stored twice is applied once, by its number, so nothing rests on JetStream's
//! window for duplicates. Its batches are also the `barrier` for its reads. Now and then a `snapshot` takes
//! the place of the older part.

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

use crate::Site;
use crate::nats::{ClusterError, PATIENCE, Result, Stream, Task, persist, silent};
use barrier::Reader;
use follow::Follower;
use propose::Outbox;

type Replies = Vec<Result<Reply, StateError>>;

pub(crate) struct Log {
    site: Arc<Site>,
    tenant: String,
    stream: Stream,
    outbox: Outbox,
    /// The number of the batch that is under way, and where its replies go.
    expected: Mutex<Option<(u64, oneshot::Sender<Replies>)>>,
    /// The last place that the stream is known to have, and the last that the replica has.
    stored: watch::Sender<u64>,
    applied: watch::Sender<u64>,
    /// Those who wait for the next batch, to have caught up.
    readers: Mutex<Vec<Reader>>,
    /// Signals new commands or readers.
    has_work: Notify,
    /// Whether the stream had no replicas when it was last looked at.
    has_one_copy: AtomicBool,
    /// The connection on which the stream was last seen to have what the replica has applied.
    verified: AtomicU64,
    /// Why this worker follows the stream no further.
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
    pub async fn open(site: Arc<Site>, tenant: String) -> Result<Arc<Self>> {
        let all = format!("dandelion.log.{tenant}.*");
        // Workers hear of each message in this way, so JetStream keeps no consumer, and awaits no acknowledgement.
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
            stream: site.nats.stream(config).await?,
            site,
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
        let nats = &self.site.nats;
        let news = nats
            .client
            .subscribe(format!("dandelion.news.{}.*", self.tenant))
            .await
            .map_err(silent)?;
        let mut follower = Follower::new(self.clone(), replica.clone())?;
        self.state().await?;
        follower.fetch().await?;
        let tasks = vec![
            nats.spawn(follower.run(news)),
            nats.spawn(self.clone().propose(replica.clone())),
            nats.spawn(self.clone().watch(replica)),
        ];
        self.catch_up_with_snapshot().await.map(|()| tasks)
    }

    /// What a server that takes itself for the stream's leader says of it. That may be stale.
    async fn state(&self) -> Result<stream::State> {
        let ask = || async {
            let info = self.stream.get_info().await.map_err(silent)?;
            let is_alone = info.cluster.as_ref().is_none_or(|it| it.replicas.is_empty());
            self.has_one_copy.store(is_alone && info.config.num_replicas == 1, Relaxed);
            Ok(info.state)
        };
        persist(PATIENCE, ask).await.inspect(|state| self.learn(state.last_sequence))
    }

    /// Fails every later read and change, and gives their error.
    fn halt(&self, why: String) -> ClusterError {
        let why = self.halted.get_or_init(|| {
            tracing::error!("stopped following the cluster's log: {why}");
            why
        });
        // Wakes those who wait for a place.
        self.applied.send_modify(|_| {});
        ClusterError::Refused(why.clone())
    }

    fn halt_for_fork(&self) -> ClusterError {
        self.halt(format!(
            "NATS has lost changes that this worker has seen, or was restored; set `sync_interval: always` \
             there, and to go on from what it has, stop every worker and delete its {}",
            self.site.folder.display()
        ))
    }

    /// Also asks the worker to stop. A replica that was rebuilt while in use would show the past meanwhile.
    pub fn halt_for_damage(&self) -> ClusterError {
        let why = format!(
            "the copy of the cluster's state in {} is damaged; start the worker again, and it fetches a new one",
            self.site.folder.display()
        );
        self.site.failure.send_replace(Some(why.clone()));
        self.halt(why)
    }

    fn check_halted(&self) -> Result {
        self.halted.get().map_or(Ok(()), |why| Err(ClusterError::Refused(why.clone())))
    }

    fn learn(&self, place: u64) {
        self.stored.send_if_modified(|known| std::mem::replace(known, place.max(*known)) < place);
    }

    /// Completes once the replica has `place`.
    async fn reach(&self, place: u64) -> Result {
        self.learn(place);
        let mut applied = self.applied.subscribe();
        let is_over = |&applied: &u64| applied >= place || self.halted.get().is_some();
        let reached = tokio::time::timeout(PATIENCE, applied.wait_for(is_over)).await;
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
