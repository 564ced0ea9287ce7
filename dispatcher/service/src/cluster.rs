//! How a dispatcher joins a cluster, and how a data folder that has moved into one is marked.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use dandelion_data::{Code, Error};
use dandelion_executor::{Executor, Peers};
use dandelion_store::state::Replication;
use dandelion_store::{Store, StoreError};

/// An empty file in a folder whose data has moved to a cluster.
const IMPORTED: &str = "imported";

/// A worker's connection to a cluster. The `cluster` crate implements it.
pub trait Cluster: Send + Sync {
    /// Joins as the tenant with this name, or as the default one. `folder` is its cache on this worker.
    fn join(&self, tenant: Option<&str>, folder: &Path) -> Result<Membership, Error>;
}

/// One tenant's part of a cluster.
pub struct Membership {
    /// Its folder, opened.
    pub store: Store,
    /// Where its state and its objects really are.
    pub replication: Arc<dyn Replication>,
    /// Its executors on the other workers.
    pub peers: Arc<dyn Peers>,
    /// To be called with the executor that is made from these. From then on, that answers other workers.
    pub attach: Attach,
}

type Attach = Box<dyn FnOnce(&Arc<Executor>)>;

/// Keeps a single worker from making the runs in `folder`, which the cluster is about to make.
pub fn mark_imported(folder: &Path) -> Result<(), Error> {
    let marked = File::create(folder.join(IMPORTED)).and_then(|_| File::open(folder)?.sync_all());
    Ok(marked.map_err(|source| StoreError::Io { path: folder.into(), source })?)
}

pub(crate) fn check_not_imported(folder: &Path) -> Result<(), Error> {
    let mark = folder.join(IMPORTED);
    if !mark.exists() {
        return Ok(());
    }
    let detail = format!(
        "{} has been imported into a cluster, so its runs and triggers would be made twice; give --nats \
         or another --data-dir, or to use it all the same, delete {}",
        folder.display(),
        mark.display()
    );
    Err(Error::new(Code::Conflict, detail))
}
