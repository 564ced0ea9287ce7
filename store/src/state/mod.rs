//! A tenant's shared state: log books, and the JSON objects, queues and durable runs that are kept in them.
//!
//! The state is a deterministic state machine. Every change is a [`Command`], and the `machine`
//! applies commands one at a time, with no clock or randomness of its own. The `writer` does group
//! commit: it applies all waiting commands, syncs once, and replies. Readers get a [`View`], a
//! snapshot of what has been committed. The `storage` engine keeps the keys and values on disk.
//!
//! In a cluster, [`Replication`] puts the commands of all workers in one total order, and each
//! worker's [`Replica`] applies them all. The tables in `replicated` exist only in a cluster.

mod books;
mod command;
mod database;
mod error;
mod export;
#[cfg(test)]
mod full_disk;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod growth;
mod json;
mod keys;
mod machine;
mod queues;
mod record_cache;
mod replica;
mod replicated;
mod replication;
mod runs;
mod salvage;
mod storage;
mod stored;
#[cfg(test)]
mod tests;
mod view;
mod writer;

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use dandelion_data::Bytes;
use futures_util::future::Either;

use crate::background::Background;
use crate::space::Space;
pub use books::{MAX_RECORD, Record};
pub use command::{Command, Effect, Event, MAX_BATCH, Reply, RunStep};
use database::Database;
pub use error::StateError;
pub use json::parse_json;
pub use keys::check_name;
pub use queues::{Message, PopOptions, Queued, Receipt};
use record_cache::RecordCache;
pub use replica::Replica;
pub use replicated::{ObjectChange, ReplicatedObject};
pub use replication::{Blob, Pending, Replication};
pub use runs::{
    InvalidRunId, MAX_AWAITED, Origin, PUT_BACK, Run, RunId, Start, Status, Step, Tries,
    new_run_id, signal_hash,
};
pub use salvage::{Lost, Salvaged};
pub use stored::{StoredContent, StoredError, StoredItem, StoredSets};
pub use view::{Order, View};
use writer::Writer;

type Result<T = ()> = std::result::Result<T, StateError>;

/// A handle to a tenant's shared state. Clones refer to the same state. No file is created and no
/// thread is started until the first change.
#[derive(Clone)]
pub struct State(Arc<Shared>);

struct Shared {
    writer: Writer,
    replication: Option<Arc<dyn Replication>>,
    space: Arc<Space>,
    cached: RecordCache,
    background: Background,
}

impl State {
    /// Opens the state in the folder `root`, which the caller must have exclusive use of, or else a
    /// temporary state. It is charged to `space`.
    pub fn open(root: Option<&Path>, space: Arc<Space>) -> Result<Self> {
        let writer = Writer::open(root, space.clone())?;
        Ok(Self(Arc::new(Shared {
            writer,
            replication: None,
            space,
            cached: RecordCache::default(),
            background: Background::default(),
        })))
    }

    /// Opens a replicated state, whose local replica is in the folder `root`. This blocks until the
    /// replica has caught up.
    pub fn join(root: &Path, space: Arc<Space>, replication: Arc<dyn Replication>) -> Result<Self> {
        let writer = Writer::open(Some(root), space.clone())?;
        replication.follow(Replica::new(writer.committer()))?;
        Ok(Self(Arc::new(Shared {
            writer,
            replication: Some(replication),
            space,
            cached: RecordCache::default(),
            background: Background::default(),
        })))
    }

    /// Creates the state in the folder `root`, which must have none, from the entries of
    /// [`View::export`].
    pub fn create(root: &Path, entries: impl Iterator<Item = Result<(Bytes, Bytes)>>) -> Result {
        let path = database::path(root);
        if path.try_exists().map_err(StateError::broken)? {
            return Err(StateError::Conflict(format!("{} is there already", path.display())));
        }
        let entries = entries.map(|it| it.map(|(key, value)| (key[..].into(), value[..].into())));
        Database::create(root, entries)?;
        Database::put_in_place(root, None)
    }

    /// Reads the state in the folder `root`, which no worker may be using. This changes no file
    /// there.
    pub fn inspect<T>(root: &Path, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        Database::inspect(root, false, look)
    }

    /// Verifies the whole state in a folder that no worker is using, and counts its entries.
    pub fn verify(root: &Path) -> Result<u64> {
        Database::inspect(root, true, View::count)
    }

    /// Verifies this open state, and counts its entries. This blocks.
    pub fn check(&self) -> Result<u64> {
        self.0.writer.check()
    }

    /// Recovers what is intact in a damaged state, in a folder that no worker is using. Returns
    /// `None`, and changes nothing, if the state is not damaged.
    pub fn salvage(root: &Path) -> Result<Option<Salvaged>> {
        salvage::salvage(root)
    }

    /// For blocking work that holds this state, or anything else in its data folder.
    pub fn background(&self) -> &Background {
        &self.0.background
    }

    /// The connection to the cluster, if the state is replicated.
    pub fn replication(&self) -> Option<&Arc<dyn Replication>> {
        self.0.replication.as_ref()
    }

    /// A read barrier: completes once [`Self::read_local`] would see every change that any worker has
    /// acknowledged.
    pub async fn catch_up(&self) -> Result {
        match &self.0.replication {
            Some(replication) => replication.catch_up().await,
            None => Ok(()),
        }
    }

    /// Submits a change, and completes once it is durable. The change is applied even if the future
    /// is dropped.
    pub fn change(&self, effect: Effect) -> impl Future<Output = Result<Reply>> + Send + use<> {
        self.change_with_step(effect, None)
    }

    /// Like [`Self::change`], and atomically logs it as a `step` of a durable run, so that it is
    /// applied at most once.
    pub fn change_with_step(
        &self,
        effect: Effect,
        step: Option<Box<RunStep>>,
    ) -> impl Future<Output = Result<Reply>> + Send + use<> {
        let command = Command { time: now(), room: self.0.space.room_for_state(), effect, step };
        let answer = command.effect.check().and_then(|()| match &self.0.replication {
            // A replicated command must be applied whatever space is left, so a full disk refuses
            // it beforehand.
            Some(_) if !command.effect.is_always_allowed() && self.0.writer.is_full() => {
                Err(StateError::DiskFull)
            }
            Some(replication) => Ok(Either::Left(replication.submit(command))),
            None => self.0.writer.submit(command).map(Either::Right),
        });
        async move {
            match answer? {
                Either::Left(reply) => reply.await,
                Either::Right(reply) => reply.await.unwrap_or(Err(StateError::Closed)),
            }
        }
    }

    /// Like [`Self::change_with_step`], for a caller who expects no other change to share its sync.
    /// The commit may then run on the calling thread, which saves two thread wake-ups.
    pub async fn change_inline(&self, effect: Effect, step: Option<Box<RunStep>>) -> Result<Reply> {
        if self.0.replication.is_some() {
            return self.change_with_step(effect, step).await;
        }
        effect.check()?;
        match self.0.writer.try_inline(Command {
            time: now(),
            room: self.0.space.room_for_state(),
            effect,
            step,
        }) {
            ControlFlow::Break(reply) => reply,
            ControlFlow::Continue(Command { effect, step, .. }) => {
                self.change_with_step(effect, step).await
            }
        }
    }

    /// Does a small, linearizable read on the calling thread. The view has every change that was
    /// acknowledged before.
    pub async fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.catch_up().await?;
        self.read_local(look)
    }

    /// Like [`Self::read`], but on the blocking pool, for reads that may take long.
    pub async fn read_large<T: Send + 'static>(
        &self,
        look: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.catch_up().await?;
        let state = self.clone();
        self.0.background.run(move || state.read_local(look)).await
    }

    /// Reads the local copy on the calling thread. In a cluster it may lack the latest changes of
    /// other workers.
    pub fn read_local<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.0.writer.read(look).map_err(|error| match (error, &self.0.replication) {
            (StateError::Damaged(_), Some(replication)) => replication.report_damage(),
            (error, _) => error,
        })
    }

    /// Calls `listener` with each event, before the change that caused it is acknowledged. The
    /// listener must not block.
    pub fn listen(&self, listener: impl Fn(Event) + Send + 'static) {
        self.0.writer.listen(Box::new(listener));
    }

    /// Attaches `data` to a record in an in-memory LRU cache.
    pub fn cache(&self, book: &str, position: u64, data: &[u8]) -> Result {
        books::check_size(data)?;
        self.0.cached.put(book, position, data);
        Ok(())
    }

    /// The data that [`Self::cache`] last attached to a record, unless it has been evicted.
    pub fn cached(&self, book: &str, position: u64) -> Option<Bytes> {
        self.0.cached.get(book, position)
    }
}

/// The current time in milliseconds since 1970, the unit of all times in the state.
pub fn now() -> u64 {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// Converts a duration to milliseconds, saturating.
pub fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}
