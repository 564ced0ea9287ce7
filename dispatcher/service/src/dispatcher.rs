//! The handle through which everything is registered and invoked.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dandelion_data::{Budget, Error};
use dandelion_durable::Durable;
use dandelion_executor::{Executor, Settings, Usage};
use dandelion_store::Store;

use crate::cluster::{Cluster, Membership, check_not_imported};

/// A registry of functions and compositions, and the engines that run them.
///
/// Clones share all of it. When the last clone and [`Target`](crate::Target) is dropped, the engines stop, and
/// the data folder is free for another dispatcher. Durable runs that were under way hold both until their Tokio
/// runtime has dropped their tasks.
///
/// Functions, compositions and I/O functions share one set of names. A change is checked whole and
/// is on disk before its method returns. Runs that have begun keep the versions that they began with.
#[derive(Clone)]
pub struct Dispatcher(pub(crate) Arc<Parts>);

pub(crate) struct Parts {
    executor: Arc<Executor>,
    durable: Arc<Durable>,
    /// For its tenants to join.
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.executor.state.background().wait();
    }
}

/// The parts of a [`Dispatcher`], for the worker's own crates.
pub trait DispatcherExt {
    /// Its registry, data and budgets, and what makes its runs.
    fn executor(&self) -> &Arc<Executor>;

    /// Its durable runs.
    fn durable(&self) -> &Arc<Durable>;
}

impl Dispatcher {
    /// Opens a tenant's `folder`, or joins a `cluster` with that as a cache. `tenant` is `None` for the default one.
    pub(crate) fn open(
        tenant: Option<&str>,
        folder: Option<PathBuf>,
        cluster: Option<Arc<dyn Cluster>>,
        mut settings: Settings,
        retention: Duration,
    ) -> Result<Self, Error> {
        let mut attach = None;
        match (folder, &cluster) {
            (Some(folder), Some(cluster)) => {
                let Membership { store, replication, peers, attach: then } =
                    cluster.join(tenant, &folder)?;
                settings.store = Some((folder, store));
                settings.cluster = Some((replication, peers));
                attach = Some(then);
            }
            (Some(folder), None) => {
                check_not_imported(&folder)?;
                settings.store = Some((folder.clone(), Store::open(&folder)?));
            }
            (None, _) => {}
        }
        let executor = Executor::open(settings)?;
        let durable = Durable::new(executor.clone(), retention);
        attach.into_iter().for_each(|attach| attach(&executor));
        Ok(Self(Arc::new(Parts { executor, durable, cluster })))
    }

    /// What it has used. That of its tenants is not included.
    pub fn usage(&self) -> Usage {
        self.executor().usage()
    }

    /// The names of the backends in use, fastest first.
    pub fn backends(&self) -> Vec<&'static str> {
        self.executor().registry.backends().iter().map(|backend| backend.name()).collect()
    }

    /// The budget that runs keep their items in, for a server to keep requests and replies in too.
    pub fn data_budget(&self) -> &Budget {
        &self.executor().budget
    }
}

impl DispatcherExt for Dispatcher {
    #[inline]
    fn executor(&self) -> &Arc<Executor> {
        &self.0.executor
    }

    fn durable(&self) -> &Arc<Durable> {
        &self.0.durable
    }
}
