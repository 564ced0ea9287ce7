//! Group commit: one thread applies all waiting commands, syncs once, and replies to them.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::database::{self, Database};
use super::machine::Machine;
use super::storage::{MIN_FREE, Slice, free_space};
use super::{Command, Event, Reply, Result, StateError, View};
use crate::space::Space;

/// With this many bytes of commands waiting, further ones are refused.
const MAX_WAITING: usize = 256 << 20;

/// A group takes no further command once it has this many bytes.
const MAX_GROUP: usize = 4 << 20;

/// A commit takes no further command once it changes this many keys, as each may copy a leaf in memory.
const MAX_KEYS: usize = 4096;

/// How long the thread spins before it sleeps. A caller that just got a reply often has another
/// command, and a wake-up costs a good part of a sync.
const LINGER: Duration = Duration::from_micros(200);

/// A command of up to this size may be committed inline by its caller, if the disk syncs within
/// `FAST_SYNC`.
const MAX_INLINE: usize = 16 << 10;
const FAST_SYNC: Duration = Duration::from_millis(2);

type Listener = Box<dyn Fn(Event) + Send>;

/// Dropping it waits for the commands that have been submitted.
pub(super) struct Writer {
    shared: Arc<Shared>,
    committer: Arc<Mutex<Committer>>,
}

struct Shared {
    inbox: Mutex<Inbox>,
    has_work: Condvar,
    /// `None` before the first change, and after a failure to reopen. Readers hold the lock only to
    /// take a view, because a waiting writer blocks all other readers.
    database: ShardedLock<Option<Database>>,
    /// The data folder, or `None` for a temporary state.
    root: Option<PathBuf>,
    space: Arc<Space>,
    listeners: Mutex<Vec<Listener>>,
    /// Whether the last commit found the disk full.
    was_full: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    requests: VecDeque<Request>,
    weight: usize,
    thread: Option<JoinHandle<()>>,
    is_closed: bool,
}

struct Request {
    command: Command,
    weight: usize,
    answer: oneshot::Sender<Result<Reply>>,
}

/// Commits to the database. It is used by the writer's thread, by an inline caller, or in a cluster
/// by the replica.
#[derive(Clone)]
pub(super) struct Committer {
    shared: Arc<Shared>,
    temporary: Option<Arc<TempDir>>,
    /// Whether the last group took less than [`FAST_SYNC`].
    is_fast: bool,
}

impl Writer {
    pub fn open(root: Option<&Path>, space: Arc<Space>) -> Result<Self> {
        let (inbox, has_work, database, listeners, was_full) = Default::default();
        let root = root.inspect(|root| database::remove_replaced(root)).map(Path::to_owned);
        let shared = Shared { inbox, has_work, database, root, space, listeners, was_full };
        shared.open_existing()?;
        let shared = Arc::new(shared);
        let committer = Committer { shared: shared.clone(), temporary: None, is_fast: false };
        Ok(Self { shared, committer: Arc::new(committer.into()) })
    }

    pub fn submit(&self, command: Command) -> Result<oneshot::Receiver<Result<Reply>>> {
        let ((answer, answered), weight) = (oneshot::channel(), command.weight());
        let mut inbox = self.shared.inbox.lock();
        if inbox.weight > MAX_WAITING {
            return Err(StateError::Busy("too many changes are waiting for the disk".into()));
        } else if inbox.thread.is_none() {
            let (shared, committer) = (self.shared.clone(), self.committer.clone());
            let thread =
                thread::Builder::new().name("state".into()).spawn(move || shared.work(&committer));
            inbox.thread = Some(thread.map_err(StateError::broken)?);
        }
        inbox.weight += weight;
        inbox.requests.push_back(Request { command, weight, answer });
        drop(inbox);
        self.shared.has_work.notify_one();
        Ok(answered)
    }

    /// Commits the command on this thread if the writer is idle and the disk is fast. Otherwise
    /// hands the command back.
    pub fn try_inline(&self, command: Command) -> ControlFlow<Result<Reply>, Command> {
        let is_idle =
            self.shared.inbox.lock().requests.is_empty() && command.weight() <= MAX_INLINE;
        match self.committer.try_lock().filter(|committer| is_idle && committer.is_fast) {
            Some(mut committer) => ControlFlow::Break(
                committer.commit_group(vec![command]).pop().unwrap_or(Err(StateError::Closed)),
            ),
            None => ControlFlow::Continue(command),
        }
    }

    pub fn committer(&self) -> Committer {
        self.committer.lock().clone()
    }

    pub fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.shared.read(look)
    }

    /// Verifies all files, and counts the entries.
    pub fn check(&self) -> Result<u64> {
        self.shared.open_existing()?;
        let finish = self.shared.database().as_ref().map(Database::begin_check);
        finish.map_or(Ok(0), |finish| finish?()?.count())
    }

    /// Whether the last commit found the disk full, and it still is.
    pub fn is_full(&self) -> bool {
        self.shared.was_full.load(Relaxed)
            && self.shared.database().as_ref().is_some_and(Database::is_full)
    }

    pub fn listen(&self, listener: Listener) {
        self.shared.listeners.lock().push(listener);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let mut inbox = self.shared.inbox.lock();
        inbox.is_closed = true;
        let thread = inbox.thread.take();
        drop(inbox);
        self.shared.has_work.notify_one();
        thread.map(JoinHandle::join);
    }
}

impl Shared {
    /// The lock is sharded by thread, so that the cores do not all contend for it.
    fn database(&self) -> ShardedLockReadGuard<'_, Option<Database>> {
        self.database.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn database_mut(&self) -> ShardedLockWriteGuard<'_, Option<Database>> {
        self.database.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let current = || self.database().as_ref().map(Database::view);
        let view = match current() {
            Some(view) => view,
            None => self.open_existing().map(|()| current().unwrap_or_default())?,
        };
        look(&view)
    }

    fn open_existing(&self) -> Result {
        // The lock is held so that a database that is being created or replaced does not look
        // absent.
        let database = self.database();
        match &self.root {
            Some(root) if database.is_none() && database::exists(root)? => {
                drop(database);
                self.open(root)
            }
            _ => Ok(()),
        }
    }

    /// Opens the database, unless it is open.
    fn open(&self, root: &Path) -> Result {
        self.open_in(&mut self.database_mut(), root)
    }

    fn open_in(&self, slot: &mut Option<Database>, root: &Path) -> Result {
        if slot.is_none() {
            let database = Database::open(root)?;
            self.count(&database.view())?;
            *slot = Some(database);
        }
        Ok(())
    }

    /// Updates the state's share of the tenant's [`Space`].
    fn count(&self, view: &View) -> Result {
        self.space.state.store(view.bytes()? + view.object_bytes()?, Relaxed);
        Ok(())
    }

    fn work(&self, committer: &Mutex<Committer>) {
        while let Some(group) = self.next_group() {
            let (commands, answers): (Vec<_>, Vec<_>) =
                group.into_iter().map(|it| (it.command, it.answer)).unzip();
            let replies = committer.lock().commit_group(commands);
            answers.into_iter().zip(replies).for_each(|(answer, reply)| _ = answer.send(reply));
        }
    }

    /// Waits for the next group. Returns `None` once the inbox is closed and empty.
    fn next_group(&self) -> Option<Vec<Request>> {
        let (idle, mut inbox) = (Instant::now(), self.inbox.lock());
        while inbox.requests.is_empty() && idle.elapsed() < LINGER {
            MutexGuard::unlocked(&mut inbox, thread::yield_now);
        }
        self.has_work.wait_while(&mut inbox, |inbox| inbox.requests.is_empty() && !inbox.is_closed);
        let (mut group, mut weight) = (Vec::with_capacity(inbox.requests.len()), 0);
        while let Some(request) = inbox.requests.pop_front_if(|_| weight < MAX_GROUP) {
            weight += request.weight;
            group.push(request);
        }
        inbox.weight -= weight;
        (!group.is_empty()).then_some(group)
    }

    fn emit(&self, events: impl IntoIterator<Item = Event>) {
        let listeners = self.listeners.lock();
        events.into_iter().for_each(|event| listeners.iter().for_each(|listener| listener(event)));
    }
}

impl Committer {
    fn commit_group(&mut self, commands: Vec<Command>) -> Vec<Result<Reply>> {
        let (begun, count) = (Instant::now(), commands.len());
        let (mut commands, mut replies) = (commands.into_iter(), Vec::with_capacity(count));
        while replies.len() < count {
            let some = self.commit(self.shared.root.is_some(), |machine, is_full| {
                let mut replies = Vec::new();
                while machine.count_changes() < MAX_KEYS
                    && let Some(command) = commands.next()
                {
                    replies.push(match is_full && !command.effect.is_always_allowed() {
                        true => Err(StateError::DiskFull),
                        false => machine.apply(command),
                    });
                }
                Ok(replies)
            });
            match some {
                Ok(some) => replies.extend(some),
                Err(error) => replies.resize(count, Err(error)),
            }
        }
        self.is_fast = begun.elapsed() < FAST_SYNC;
        replies
    }

    pub fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.shared.read(look)
    }

    /// Commits the changes that `work` makes, durably if `sync` is set. `work` is told whether the
    /// disk is full.
    pub fn commit<T>(
        &mut self,
        sync: bool,
        work: impl FnOnce(&mut Machine, bool) -> Result<T>,
    ) -> Result<T> {
        self.prepare()?;
        let database = self.shared.database();
        let database = database.as_ref().ok_or(StateError::Closed)?;
        let is_full = database.is_full();
        self.shared.was_full.store(is_full, Relaxed);
        let mut machine = Machine::new(database.view())?;
        let outcome = work(&mut machine, is_full)?;
        let (changes, events) = machine.finish()?;
        database.commit(changes, sync)?;
        let _ = self.shared.count(&database.view());
        self.shared.emit(events);
        Ok(outcome)
    }

    /// Replaces the database with one that holds `entries`.
    pub fn replace(&mut self, entries: impl Iterator<Item = Result<(Slice, Slice)>>) -> Result {
        let root = self.shared.root.as_ref().ok_or(StateError::Closed)?;
        Database::create(root, entries)?;
        let mut slot = self.shared.database_mut();
        // Holding this view defers the deletion of the old files until the lock is released.
        let old = slot.as_ref().map(Database::view);
        Database::put_in_place(root, slot.take())?;
        self.shared.open_in(&mut slot, root)?;
        drop((slot, old));
        self.shared.emit([Event::Reopened]);
        Ok(())
    }

    /// Opens or creates the database if necessary.
    fn prepare(&mut self) -> Result {
        let shared = &*self.shared;
        if shared.database().is_some() {
            return Ok(());
        }
        let root = match (&shared.root, &mut self.temporary) {
            (Some(root), _) => root.as_path(),
            (None, Some(temporary)) => temporary.path(),
            (None, slot) => slot
                .insert(TempDir::with_prefix("dandelion-").map_err(StateError::broken)?.into())
                .path(),
        };
        if !database::exists(root)? && free_space(root) < MIN_FREE {
            return Err(StateError::DiskFull);
        }
        shared.open(root).map(|()| shared.emit([Event::Reopened]))
    }
}
