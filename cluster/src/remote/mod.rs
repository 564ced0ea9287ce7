//! How one tenant's executor works with its peers on other workers.
//!
//! Workers ask each other to make calls (`offload`, `plan`, `wire`, `serve`), leave large items with
//! whoever made them until they are needed (`items`), and keep each other's names current (`coherence`).

mod coherence;
mod items;
mod offload;
mod plan;
mod serve;
mod wire;

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use dandelion_compute_drivers::Chain;
use dandelion_data::{Code, Error, ObjectId};
use dandelion_executor::{Executor, Offload, Peers, Question, Referenced, Worker};
use dandelion_registry::Catalog;
use dandelion_store::state::{Effect, Event};
use futures_lite::future::block_on;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::rpc::{Handler, Load};
use crate::tenant::Tenant;
use coherence::Freshness;
use items::ItemTable;
use offload::Placer;
use wire::Request;

/// How often lost workers' runs, and remote items that nobody came for, are looked for.
const PERIOD: Duration = Duration::from_millis(200);

/// How long another worker may take to search its logs.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Remote {
    tenant: Arc<Tenant>,
    /// The id of this worker.
    me: u64,
    /// This and `executor` are weak, since the executor owns the `Remote`.
    this: Weak<Self>,
    executor: OnceLock<Weak<Executor>>,
    items: ItemTable,
    freshness: Freshness,
    changes: Arc<Changes>,
    calls_served: AtomicU64,
}

/// What the replicated state has reported, for [`Peers::maintain`] to act on.
#[derive(Default)]
struct Changes {
    any: Notify,
    removed_objects: Mutex<Vec<ObjectId>>,
}

impl Remote {
    pub fn new(tenant: Arc<Tenant>, me: u64) -> Arc<Self> {
        let (executor, items, freshness, changes, calls_served) = Default::default();
        Arc::new_cyclic(|this| Self {
            tenant,
            me,
            this: this.clone(),
            executor,
            items,
            freshness,
            changes,
            calls_served,
        })
    }

    /// Starts following the state of `executor`, and answering other workers with it.
    pub fn attach(&self, executor: &Arc<Executor>) {
        self.executor.get_or_init(|| Arc::downgrade(executor));
        let changes = self.changes.clone();
        executor.state.listen(move |event| match event {
            Event::Dropped(id) => {
                changes.removed_objects.lock().push(id);
                changes.any.notify_one();
            }
            Event::Registry => changes.any.notify_one(),
            _ => {}
        });
        self.tenant.serve(self.this.clone());
    }

    /// `None` once the tenant is being stopped.
    fn executor(&self) -> Option<Arc<Executor>> {
        self.executor.get()?.upgrade()
    }

    /// The answers of all other workers. This blocks.
    fn ask_all<T: DeserializeOwned>(&self, request: &Request) -> Result<Vec<T>, Error> {
        let answers = block_on(self.tenant.ask_all(wire::encode(request)))?;
        answers.iter().map(|it| wire::decode(it)).collect::<Option<_>>().ok_or_else(|| {
            let detail = "another worker's answer cannot be read; run one release on all workers";
            Error::new(Code::Internal, detail)
        })
    }

    /// Takes over the durable runs of workers whose lease has lapsed.
    async fn adopt_runs(&self, executor: &Executor) {
        let owners = executor.state.read_local(|view| view.owners()).unwrap_or_default();
        for from in owners.into_iter().filter(|&it| it != self.me) {
            while self.tenant.has_lapsed(from)
                && let Ok(reply) = executor.state.change(Effect::Adopt { from, to: self.me }).await
                && let [count @ (1..)] = reply.numbers()
            {
                tracing::info!("took over {count} runs of the worker {from:016x}");
            }
        }
    }
}

impl Handler for Remote {
    fn answer(self: Arc<Self>, request: Bytes) -> BoxFuture<'static, Option<Bytes>> {
        Box::pin(async move { self.serve(&self.executor()?, wire::decode(&request)?).await })
    }

    fn load(&self) -> Load {
        let Some(executor) = self.executor() else { return Load::default() };
        Load {
            engine_time: executor.scheduler.engine_time(),
            wait: executor.scheduler.expected_wait(),
            runs: executor.runs.used(),
            calls_served: self.calls_served.load(Relaxed),
        }
    }
}

impl Peers for Remote {
    fn workers(&self) -> Arc<[Worker]> {
        self.tenant.workers()
    }

    fn is_current(&self) -> bool {
        self.is_confirmed()
    }

    fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let Some(executor) = self.executor() else { return Ok(()) };
            self.confirm(&executor).await.map_err(|error| {
                let detail = format!(
                    "this worker cannot tell whether it is up to date, and has no --serve-stale: {}",
                    error.detail()
                );
                Error::new(error.code(), detail)
            })
        })
    }

    fn publish_change(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let answers = self.tenant.ask_all(wire::encode(&Request::CatchUp)).await;
            answers.map(drop).map_err(|error| {
                let detail =
                    format!("the change is made, but not every worker may have it yet: {error}");
                Error::new(Code::Internal, detail)
            })
        })
    }

    fn maintain(&self) -> BoxFuture<'_, Infallible> {
        Box::pin(async {
            let Some(executor) = self.executor() else { return std::future::pending().await };
            let mut removed = Vec::new();
            loop {
                let _ = tokio::time::timeout(PERIOD, self.changes.any.notified()).await;
                self.items.expire();
                removed.append(&mut self.changes.removed_objects.lock());
                let local = executor.clone();
                removed = blocking::unblock(move || {
                    if let Err(error) = local.registry.refresh() {
                        tracing::warn!(
                            "cannot take on what has been registered elsewhere: {error}"
                        );
                    }
                    local.objects.record_uses();
                    removed.retain(|&id| !local.objects.forget(id));
                    removed
                })
                .await;
                self.adopt_runs(&executor).await;
            }
        })
    }

    fn may_offload(&self, chain: &Chain, is_step: bool) -> bool {
        offload::is_worth_moving(chain, is_step) && self.workers().len() > 1
    }

    fn offload<'a>(&self, catalog: &'a Catalog) -> Option<Box<dyn Offload<'a> + 'a>> {
        Some(Box::new(Placer::new(self.this.upgrade()?, self.executor()?, catalog)))
    }

    fn ask_others(&self, question: Question) -> BoxFuture<'_, Vec<(u64, Option<Bytes>)>> {
        let request = wire::encode(&Request::Search(question));
        let ask = |id| {
            let answer = tokio::time::timeout(SEARCH_TIMEOUT, self.tenant.ask(id, request.clone()));
            async move { (id, answer.await.ok().flatten()) }
        };
        Box::pin(join_all(
            self.workers().iter().map(|it| it.id).filter(|&id| id != self.me).map(ask),
        ))
    }

    fn objects_in_use(&self, age: Option<Duration>) -> Result<Vec<ObjectId>, Error> {
        let answers = block_on(self.tenant.ask_all(wire::encode(&Request::InUse(age))))?;
        let hashes = answers.iter().flat_map(|answer| answer.as_chunks().0);
        Ok(hashes.map(|&hash| ObjectId::from_bytes(hash)).collect())
    }

    fn oldest_runs(&self) -> Result<Vec<(u64, u64)>, Error> {
        self.ask_all(&Request::OldestRun)
    }

    fn referenced_since(&self, oldest: Vec<(u64, u64)>) -> Result<Vec<Referenced>, Error> {
        self.ask_all(&Request::Referenced(oldest))
    }
}
