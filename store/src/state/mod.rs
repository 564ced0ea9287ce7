//! A tenant's shared state: log books, and the JSON objects, queues and durable runs that are kept in them.
//!
//! It is a state machine. Every change is a [`Command`], and commands are applied one after another by the
//! `machine`, which has no clock and no randomness of its own. The `writer` applies all that are waiting,
//! and answers them after one sync. Readers get a [`View`], which shows only what is on disk.
//!
//! In a cluster the commands of all workers are put in one order by [`Replication`], and each worker's [`Replica`]
//! applies them all. The `commons` are what only a cluster keeps here.

mod books;
mod cached;
mod command;
mod database;
mod error;
#[cfg(test)]
mod full_disk;
#[cfg(test)]
mod fuzz;
#[cfg(test)]
mod growth;
mod holds;
mod json;
mod keys;
mod machine;
mod queues;
mod replica;
mod replicated;
mod replication;
mod runs;
mod salvage;
mod single;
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
use parking_lot::Mutex;

use crate::Space;
pub use books::{MAX_RECORD, Record};
use cached::Cached;
pub use command::{Command, Effect, Event, MAX_BATCH, Reply, RunStep};
use database::Database;
pub use error::StateError;
pub use json::parse_json;
pub use keys::check_name;
pub use queues::{Message, PopOptions, Receipt};
pub use replica::Replica;
pub use replicated::{ObjectChange, ReplicatedObject};
pub use replication::{Blob, Pending, Replication};
pub use runs::{InvalidRunId, Origin, Run, RunId, Start, Status, Step, new_run_id};
pub use salvage::{Lost, Salvaged};
pub use stored::{StoredContent, StoredError, StoredItem, StoredSets};
pub use view::{Order, View};
use writer::Writer;

type Result<T = ()> = std::result::Result<T, StateError>;

/// Clones share all of it. Nothing is on disk, and no thread runs, until the first change.
#[derive(Clone)]
pub struct State(Arc<Shared>);

struct Shared {
    writer: Writer,
    streams: Option<Arc<dyn Replication>>,
    space: Arc<Space>,
    cached: Mutex<Cached>,
}

impl State {
    /// The state in the folder `root`, which the caller must have to itself, or else one that goes away
    /// with this process. It counts in `space`.
    pub fn open(root: Option<&Path>, space: Arc<Space>) -> Result<Self> {
        let writer = Writer::open(root, space.clone())?;
        Ok(Self(Arc::new(Shared { writer, streams: None, space, cached: Mutex::default() })))
    }

    /// The state in `streams`, of which the folder `root` keeps a copy. This blocks until that is current.
    pub fn join(root: &Path, space: Arc<Space>, streams: Arc<dyn Replication>) -> Result<Self> {
        let writer = Writer::open(Some(root), space.clone())?;
        streams.follow(Replica::new(writer.clerk()))?;
        Ok(Self(Arc::new(Shared {
            writer,
            streams: Some(streams),
            space,
            cached: Mutex::default(),
        })))
    }

    /// Makes the state in the folder `root`, which has none, from what [`View::export`] gave.
    pub fn create(root: &Path, entries: impl Iterator<Item = Result<(Bytes, Bytes)>>) -> Result {
        let path = database::path(root);
        if path.try_exists().map_err(StateError::broken)? {
            return Err(StateError::Conflict(format!("{} is there already", path.display())));
        }
        let entries = entries.map(|it| it.map(|(key, value)| (key[..].into(), value[..].into())));
        Database::create(root, entries)?;
        Database::put_in_place(root, None)
    }

    /// Looks at the state in the folder `root`, which no worker is using, and changes no file there.
    pub fn inspect<T>(root: &Path, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        Database::inspect(root, false, look)
    }

    /// Checks all of the state in such a folder, and counts its entries.
    pub fn verify(root: &Path) -> Result<u64> {
        Database::inspect(root, true, View::count)
    }

    /// The same for one that is in use. This blocks.
    pub fn check(&self) -> Result<u64> {
        self.0.writer.check()
    }

    /// Makes a damaged state usable again, in a folder that no worker is using. Gives `None`, and changes
    /// nothing, if it is not damaged.
    pub fn salvage(root: &Path) -> Result<Option<Salvaged>> {
        salvage::salvage(root)
    }

    /// Its part of the cluster, if it is in one.
    pub fn replication(&self) -> Option<&Arc<dyn Replication>> {
        self.0.streams.as_ref()
    }

    /// Completes once [`Self::read_now`] would see every change that has been answered, on any worker.
    pub async fn catch_up(&self) -> Result {
        match &self.0.streams {
            Some(streams) => streams.catch_up().await,
            None => Ok(()),
        }
    }

    /// Makes a change, and answers once that is on disk. It is made even if the future is dropped.
    pub fn change(&self, effect: Effect) -> impl Future<Output = Result<Reply>> + Send + use<> {
        self.change_with_step(effect, None)
    }

    /// The same as a `step` of a durable run: it is logged with the change, and never made twice.
    pub fn change_with_step(
        &self,
        effect: Effect,
        step: Option<Box<RunStep>>,
    ) -> impl Future<Output = Result<Reply>> + Send + use<> {
        let command = Command { time: now(), room: self.0.space.room_for_state(), effect, step };
        let answer = command.effect.check().and_then(|()| match &self.0.streams {
            // Once it is in the cluster's order, it is applied whatever room there is.
            Some(_) if !command.effect.is_always_allowed() && self.0.writer.is_full() => {
                Err(StateError::DiskFull)
            }
            Some(streams) => Ok(Either::Left(streams.submit(command))),
            None => self.0.writer.submit(command).map(Either::Right),
        });
        async move {
            match answer? {
                Either::Left(reply) => reply.await,
                Either::Right(reply) => reply.await.unwrap_or(Err(StateError::Closed)),
            }
        }
    }

    /// The same for a caller who knows that no other is likely to share its sync. It may then be made on
    /// this thread, which saves waking two.
    pub async fn change_inline(&self, effect: Effect, step: Option<Box<RunStep>>) -> Result<Reply> {
        if self.0.streams.is_some() {
            return self.change_with_step(effect, step).await;
        }
        effect.check()?;
        match self.0.writer.try_here(Command {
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

    /// Looks at a little of it. The view has every change that was answered before.
    pub async fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.catch_up().await?;
        self.read_now(look)
    }

    /// The same for much of it, on a thread that may wait for the disk.
    pub async fn read_aside<T: Send + 'static>(
        &self,
        look: impl FnOnce(&View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.catch_up().await?;
        let state = self.clone();
        blocking::unblock(move || state.read_now(look)).await
    }

    /// The same on this thread, but perhaps without the latest changes of other workers.
    pub fn read_now<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.0.writer.read(look).map_err(|error| match (error, &self.0.streams) {
            (StateError::Damaged(_), Some(streams)) => streams.report_damage(),
            (error, _) => error,
        })
    }

    /// Has `listener` told of each event, before the change that caused it is answered. It must not wait.
    pub fn listen(&self, listener: impl Fn(Event) + Send + 'static) {
        self.0.writer.listen(Box::new(listener));
    }

    /// Keeps `data` beside a record for as long as there is room in memory.
    pub fn cache(&self, book: &str, position: u64, data: &[u8]) -> Result {
        books::check_size(data)?;
        self.0.cached.lock().put(book, position, data);
        Ok(())
    }

    /// What [`Self::cache`] was last given for a record, if it is still there.
    pub fn cached(&self, book: &str, position: u64) -> Option<Bytes> {
        self.0.cached.lock().get(book, position)
    }
}

/// In milliseconds since 1970, as all times here are.
pub fn now() -> u64 {
    millis(UNIX_EPOCH.elapsed().unwrap_or_default())
}

/// A duration in the same unit.
pub fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("State").finish_non_exhaustive()
    }
}
