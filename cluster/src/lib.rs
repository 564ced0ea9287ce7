//! Makes workers one service, on NATS JetStream. This crate is internal: `dandelion serve --nats`
//! is the interface.
//!
//! What must last is in streams: a `log` of commands for each tenant, which every worker applies to
//! its own copy of the state (state machine replication), `blobs` for what is too large for one
//! message, and a small `kv` store. What need not last travels as plain messages: the heartbeats of
//! the `members`, and the `rpc` by which workers ask each other for `remote` calls. A `broadcast`
//! reaches every worker that holds a `lease`.

#![forbid(unsafe_code)]

mod blobs;
mod broadcast;
mod connect;
mod folder;
mod identity;
mod import;
mod kv;
mod lease;
mod log;
mod members;
mod nats;
mod options;
mod remote;
mod rpc;
mod tenant;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Code, Error};
use dandelion_executor::Worker;
use dandelion_service::Membership;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use blobs::Blobs;
pub use connect::Connection;
use identity::Identity;
pub use import::import;
use kv::KvStore;
use lease::Lease;
use log::Log;
use members::Members;
pub use nats::ClusterError;
use nats::{CHUNK, Nats, Result};
pub use options::Options;
use remote::Remote;
use rpc::Rpc;
use tenant::Tenant;

/// This worker's connection to a cluster. Its methods block.
pub struct Cluster {
    shared: Arc<Shared>,
    threads: Arc<Threads>,
}

/// The runtime of the cluster's tasks. It lives for as long as the `Cluster` or any tenant does,
/// and is `None` only while it is dropped.
struct Threads(Option<Runtime>);

/// What all tenants on this worker share.
struct Shared {
    nats: Nats,
    blobs: Blobs,
    kv: KvStore,
    lease: Arc<Lease>,
    members: Arc<Members>,
    rpc: Arc<Rpc>,
    me: u64,
    folder: PathBuf,
    options: Options,
    /// Why the worker has to be started again.
    failure: watch::Sender<Option<String>>,
    _identity: Identity,
}

impl Cluster {
    /// Connects, and creates any missing streams if `check` accepts the servers. Other workers do
    /// not learn of this one until it is announced.
    pub fn connect(
        options: Options,
        data_dir: &Path,
        check: impl FnOnce(&Connection) -> Result,
    ) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("cluster")
            .enable_all()
            .build()?;
        let nats = runtime.block_on(async {
            Nats::new(connect::connect(&options).await?, options.replicas).await
        })?;
        check(&Connection::of(&nats.client, &options))?;
        let shared = runtime.block_on(async {
            let (kv, blobs) =
                (KvStore::open(&nats).await?, Blobs::open(&nats, options.cache_budget).await?);
            // A copy of one cluster's state must never be taken for another's.
            let folder = data_dir.join("cluster").join(format!("{:016x}", kv.cluster_id().await?));
            let identity = Identity::claim(&folder)?;
            let me = identity.id;
            let lease = Lease::new(nats.clone(), kv.clone(), me, options.lease);
            let members = Members::listen(&nats, me, lease.clone()).await?;
            let rpc = Rpc::open(&nats, me, options.lease).await?;
            Ok::<_, ClusterError>(Shared {
                nats,
                blobs,
                kv,
                lease,
                members,
                rpc,
                me,
                folder,
                options,
                failure: watch::Sender::new(None),
                _identity: identity,
            })
        })?;
        Ok(Self { shared: Arc::new(shared), threads: Arc::new(Threads(Some(runtime))) })
    }

    /// The data folder for its dispatcher.
    pub fn folder(&self) -> &Path {
        &self.shared.folder
    }

    /// The tenants file that was last shared: its path and its text.
    pub fn tenants(&self) -> Result<Option<(PathBuf, String)>> {
        let shared = self.shared.clone();
        let entry = self.shared.nats.block(async move { shared.kv.get("tenants").await })?;
        Ok(entry.map(|(_, file)| file))
    }

    /// Leaves a tenants file for workers that start without one.
    pub fn share_tenants(&self, path: &Path, text: &str) -> Result {
        if path.as_os_str().len() + text.len() > CHUNK {
            let why = "a cluster's tenants file can take 256KiB with its path; shorten it";
            return Err(ClusterError::Refused(why.into()));
        }
        let (shared, file) = (self.shared.clone(), (path.to_owned(), text.to_owned()));
        self.shared.nats.block(async move { shared.kv.set("tenants", &file, None).await.map(drop) })
    }

    /// Takes a lease and starts the heartbeats, which tell the other workers of this one and of its
    /// load.
    pub fn announce(&self, name: String, backends: Vec<String>, engines: usize) -> Result {
        let worker = Worker { id: self.shared.me, name, backends, engines, ..Worker::default() };
        let shared = self.shared.clone();
        self.shared.nats.block(async move {
            shared.lease.acquire().await?;
            shared.nats.detach(shared.clone().expire_leases());
            shared.members.announce(worker, shared.rpc.clone()).await
        })
    }

    /// Completes if the worker has to be started again, and says why. This does not block.
    pub async fn failure(&self) -> ClusterError {
        let mut failure = self.shared.failure.subscribe();
        let why = failure.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        ClusterError::Refused(why.unwrap_or_default())
    }

    /// Asks the other workers to send no more calls. This does not block.
    pub fn drain(&self) {
        self.shared.members.drain();
    }

    /// Finishes the calls that other workers have sent, for at most `timeout`, and gives up its
    /// lease.
    pub fn leave(&self, timeout: Duration) {
        let shared = self.shared.clone();
        let _ = self.shared.nats.block(async move {
            shared.members.drain();
            let _ = tokio::time::timeout(timeout, shared.rpc.idle()).await;
            shared.members.leave().await;
            let _ = tokio::time::timeout(Duration::from_secs(1), shared.lease.release()).await;
            Ok(())
        });
    }
}

impl dandelion_service::Cluster for Cluster {
    fn join(&self, name: Option<&str>, folder: &Path) -> Result<Membership, Error> {
        let store = folder::open_cache(folder)?;
        // No name starts with a digit, and a dot would split a subject.
        let name = name.map_or_else(|| "0".into(), |name| name.replace('.', "+"));
        let log = self.shared.nats.block(Log::open(self.shared.clone(), name.clone()));
        let log = log.map_err(|error| Error::new(Code::Internal, error.to_string()))?;
        let tenant = Arc::new(Tenant::new(self.shared.clone(), name, log, self.threads.clone()));
        let remote = Remote::new(tenant.clone(), self.shared.me);
        let peers = remote.clone();
        let attach = Box::new(move |executor: &_| remote.attach(executor));
        Ok(Membership { store, replication: tenant, peers, attach })
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop would block, which Tokio forbids in a task.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
