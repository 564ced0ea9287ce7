//! A dispatcher as one of a cluster. Not part of the public API.
//!
//! What lasts is in the cluster's [`Replication`]. Beside that, workers ask each other to make calls
//! (`wire`, `serve`), leave large items with whoever made them until they are needed (`lent`), and keep
//! each other's names current (`coherence`).

mod coherence;
mod folder;
mod import;
mod lent;
pub(crate) mod plan;
mod serve;
mod wire;

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use dandelion_data::Bytes;
use dandelion_store::state::{Effect, Pending, Replication};
use futures_lite::future::block_on;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::dispatcher::Shared;
use crate::objects::Mentioned;
use crate::{Code, Dispatcher, Error};
use coherence::Freshness;
pub(crate) use folder::open_store;
use lent::Stash;
pub(crate) use wire::{Called, MAX_MESSAGE, call};

/// How often lost workers' runs, and lent items that nobody came for, are looked for.
const ROUND: Duration = Duration::from_millis(200);

pub type Answering = Pin<Box<dyn Future<Output = Option<Bytes>> + Send>>;

pub type Part = (Arc<dyn Replication>, Arc<dyn Peers>);

pub trait Cluster: Send + Sync {
    /// The part of the tenant with this name, or of the default one.
    fn tenant(&self, name: Option<&str>) -> Result<Part, Error>;
}

/// One tenant's dispatchers on the other workers.
pub trait Peers: Send + Sync {
    /// The workers that are being heard, with this one if it serves.
    fn workers(&self) -> Arc<[Worker]>;

    /// Whether a worker has left, or been silent for its whole lease.
    fn has_lapsed(&self, worker: u64) -> bool;

    /// What the worker answers, however long that takes; or `None` once it is lost. Dropping the future
    /// calls it off. The worker may be given the request twice.
    fn ask(&self, worker: u64, request: Bytes) -> Answering;

    /// The same, if it does not matter whether it arrives.
    fn tell(&self, worker: u64, request: Bytes);

    /// The answers of all other workers, but for those whose lease has lapsed since this call.
    fn ask_all(&self, request: Bytes) -> Pending<Vec<Bytes>>;

    /// While this worker has a lease, its term. That is higher after each lapse.
    fn lease(&self) -> Option<u64>;

    /// From now on answers what other workers ask.
    fn serve(&self, member: Member);

    /// Whether calls are placed at random, to compare with.
    fn places_at_random(&self) -> bool;
}

/// What a worker says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    pub id: u64,
    /// Its host, and where it listens.
    pub name: String,
    pub backends: Vec<String>,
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
    /// What has passed between it and NATS, in and out.
    pub messages: [u64; 2],
    pub bytes: [u64; 2],
}

/// A dispatcher, as the cluster holds it.
#[derive(Clone)]
pub struct Member(Weak<Shared>);

/// What one has had to do.
#[derive(Default)]
pub struct Load {
    pub engine_time: Duration,
    pub wait: Duration,
    pub runs: usize,
    pub calls_served: u64,
}

pub(crate) struct Remote {
    pub cluster: Arc<dyn Cluster>,
    pub peers: Arc<dyn Peers>,
    pub me: u64,
    shared: OnceLock<Weak<Shared>>,
    stash: Stash,
    freshness: Freshness,
    calls_served: AtomicU64,
}

impl Member {
    pub fn load(&self) -> Load {
        let Some(shared) = self.0.upgrade() else { return Load::default() };
        Load {
            engine_time: shared.scheduler.account().time(),
            wait: shared.scheduler.expected_wait(),
            runs: shared.runs.used(),
            calls_served: shared.remote.as_ref().map_or(0, |it| it.calls_served.load(Relaxed)),
        }
    }
}

impl Remote {
    pub fn new(cluster: Arc<dyn Cluster>, peers: Arc<dyn Peers>, me: u64) -> Self {
        Self {
            cluster,
            peers,
            me,
            shared: OnceLock::new(),
            stash: Stash::default(),
            freshness: Freshness::default(),
            calls_served: 0.into(),
        }
    }

    /// The id of each other worker, and the number of its oldest run in flight. This blocks.
    pub fn oldest_runs(&self) -> Result<Vec<(u64, u64)>, Error> {
        self.ask_all(&wire::Request::OldestRun)
    }

    /// The ids that their runs from those on have been given. This blocks.
    pub fn mentioned_since(&self, oldest: Vec<(u64, u64)>) -> Result<Vec<Mentioned>, Error> {
        self.ask_all(&wire::Request::Mentioned(oldest))
    }

    fn ask_all<T: DeserializeOwned>(&self, request: &wire::Request) -> Result<Vec<T>, Error> {
        let answers = block_on(self.peers.ask_all(wire::encode(request)))?;
        answers.iter().map(|it| wire::decode(it)).collect::<Option<_>>().ok_or_else(|| {
            let detail = "another worker's answer cannot be read; run one release on all workers";
            Error::new(Code::Internal, detail)
        })
    }

    pub fn attach(&self, shared: &Arc<Shared>) {
        self.peers.serve(Member(self.shared.get_or_init(|| Arc::downgrade(shared)).clone()));
    }
}

impl Dispatcher {
    /// The workers of its cluster, if it is in one.
    #[doc(hidden)]
    pub fn workers(&self) -> Option<Arc<[Worker]>> {
        Some(self.0.remote.as_ref()?.peers.workers())
    }

    #[doc(hidden)]
    pub fn engines(&self) -> usize {
        self.0.scheduler.seats()
    }

    /// Keeps up with what other workers register and remove, and takes over the runs of lost ones.
    pub(crate) async fn keep_up(&self) -> Infallible {
        let Some(remote) = &self.0.remote else { return std::future::pending().await };
        let (state, mut dropped) = (&self.0.state, Vec::new());
        loop {
            let _ = tokio::time::timeout(ROUND, self.0.durable.commons_changed()).await;
            remote.stash.expire();
            dropped.extend(self.0.durable.take_dropped());
            let dispatcher = self.clone();
            dropped = blocking::unblock(move || {
                if let Err(error) = dispatcher.0.registry.refresh() {
                    tracing::warn!("cannot take on what has been registered elsewhere: {error}");
                }
                dispatcher.0.objects.record_uses();
                dropped.retain(|&id| !dispatcher.0.objects.forget(id));
                dropped
            })
            .await;
            let owners = state.read_now(|view| view.owners()).unwrap_or_default();
            for from in owners.into_iter().filter(|&it| it != remote.me) {
                while remote.peers.has_lapsed(from)
                    && let Ok(reply) = state.change(Effect::Adopt { from, to: remote.me }).await
                    && let [count @ (1..)] = reply.numbers()
                {
                    tracing::info!("took over {count} runs of the worker {from:016x}");
                }
            }
        }
    }
}
