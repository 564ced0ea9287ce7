//! Makes workers one service, on NATS JetStream. Not a public API: `dandelion serve --nats` is.
//!
//! What must last is in streams: a `log` of commands for each tenant, which every worker applies to its
//! own copy of the state, `blobs` for what is too large for a message, and a few `notes`. What need not
//! last is plain messages: the heartbeats of the `members`, and the `post` in which they ask for calls.
//! A `broadcast` reaches every worker that holds a `lease`.

#![forbid(unsafe_code)]

mod blobs;
mod broadcast;
mod connect;
mod folder;
mod identity;
mod import;
mod lease;
mod log;
mod members;
mod nats;
mod notes;
mod options;
mod post;
mod remote;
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
use lease::Lease;
use log::Log;
use members::Members;
pub use nats::ClusterError;
use nats::{CHUNK, Nats, Result};
use notes::Notes;
pub use options::Options;
use post::Post;
use remote::Remote;
use tenant::Tenant;

/// This worker's place in a cluster. Its methods block.
pub struct Cluster {
    site: Arc<Site>,
    threads: Arc<Threads>,
}

/// They run for as long as the cluster or a tenant is there to wait for them. `None` once they are stopping.
struct Threads(Option<Runtime>);

/// What its tenants share.
struct Site {
    nats: Nats,
    blobs: Blobs,
    notes: Notes,
    lease: Arc<Lease>,
    members: Arc<Members>,
    post: Arc<Post>,
    me: u64,
    folder: PathBuf,
    options: Options,
    /// Why the worker has to be started again.
    failure: watch::Sender<Option<String>>,
    _identity: Identity,
}

impl Cluster {
    /// Connects, and makes the streams that are missing if `check` accepts the servers. Other workers do
    /// not hear of it yet.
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
        let site = runtime.block_on(async {
            let (notes, blobs) =
                (Notes::open(&nats).await?, Blobs::open(&nats, options.cache_budget).await?);
            // A copy of one cluster's state must never be taken for another's.
            let folder =
                data_dir.join("cluster").join(format!("{:016x}", notes.cluster_id().await?));
            let identity = Identity::claim(&folder)?;
            let me = identity.id;
            let lease = Lease::new(nats.clone(), notes.clone(), me, options.lease);
            let members = Members::listen(&nats, me, lease.clone()).await?;
            let post = Post::open(&nats, me, options.lease).await?;
            Ok::<_, ClusterError>(Site {
                nats,
                blobs,
                notes,
                lease,
                members,
                post,
                me,
                folder,
                options,
                failure: watch::Sender::new(None),
                _identity: identity,
            })
        })?;
        Ok(Self { site: Arc::new(site), threads: Arc::new(Threads(Some(runtime))) })
    }

    /// The data folder for its dispatcher.
    pub fn folder(&self) -> &Path {
        &self.site.folder
    }

    /// The tenants file that was last shared: its path and its text.
    pub fn tenants(&self) -> Result<Option<(PathBuf, String)>> {
        let site = self.site.clone();
        let note = self.site.nats.block(async move { site.notes.get("tenants").await })?;
        Ok(note.map(|(_, file)| file))
    }

    /// Leaves a tenants file for workers that start without one.
    pub fn share_tenants(&self, path: &Path, text: &str) -> Result {
        if path.as_os_str().len() + text.len() > CHUNK {
            let why = "a cluster's tenants file can take 256KiB with its path; shorten it";
            return Err(ClusterError::Refused(why.into()));
        }
        let (site, file) = (self.site.clone(), (path.to_owned(), text.to_owned()));
        self.site.nats.block(async move { site.notes.set("tenants", &file, None).await.map(drop) })
    }

    /// Takes a lease, and tells the other workers of this one, and from then on of its load.
    pub fn announce(&self, name: String, backends: Vec<String>, engines: usize) -> Result {
        let worker = Worker { id: self.site.me, name, backends, engines, ..Worker::default() };
        let site = self.site.clone();
        self.site.nats.block(async move {
            site.lease.acquire().await?;
            site.nats.detach(site.clone().expire_leases());
            site.members.announce(worker, site.post.clone()).await
        })
    }

    /// Completes if the worker has to be started again, and says why. This does not block.
    pub async fn failure(&self) -> ClusterError {
        let mut failure = self.site.failure.subscribe();
        let why = failure.wait_for(Option::is_some).await.ok().and_then(|why| why.clone());
        ClusterError::Refused(why.unwrap_or_default())
    }

    /// Asks the other workers to send no more calls. This does not block.
    pub fn drain(&self) {
        self.site.members.drain();
    }

    /// Finishes the calls that it has from others, for at most `patience`, and gives up its lease.
    pub fn leave(&self, patience: Duration) {
        let site = self.site.clone();
        let _ = self.site.nats.block(async move {
            site.members.drain();
            let _ = tokio::time::timeout(patience, site.post.idle()).await;
            site.members.leave().await;
            let _ = tokio::time::timeout(Duration::from_secs(1), site.lease.release()).await;
            Ok(())
        });
    }
}

impl dandelion_service::Cluster for Cluster {
    fn join(&self, name: Option<&str>, folder: &Path) -> Result<Membership, Error> {
        let store = folder::open_cache(folder)?;
        // No name starts with a digit, and a dot would split a subject.
        let name = name.map_or_else(|| "0".into(), |name| name.replace('.', "+"));
        let log = self.site.nats.block(Log::open(self.site.clone(), name.clone()));
        let log = log.map_err(|error| Error::new(Code::Internal, error.to_string()))?;
        let tenant = Arc::new(Tenant::new(self.site.clone(), name, log, self.threads.clone()));
        let remote = Remote::new(tenant.clone(), self.site.me);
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
