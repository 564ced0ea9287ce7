//! Group commit: one thread applies all the commands that are waiting, syncs once, and answers them.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::database::{self, Database};
use super::machine::Machine;
use super::storage::{MIN_FREE, Slice, free_space};
use super::{Command, Event, Reply, Result, StateError, View};
use crate::Space;

/// With this many bytes of commands waiting, further ones are refused.
const MAX_WAITING: usize = 256 << 20;

/// A group takes no further command once it has this many bytes.
const MAX_GROUP: usize = 4 << 20;

/// A commit takes no further command once it changes this many keys, as each may copy a leaf in memory.
const MAX_KEYS: usize = 4096;

/// Whoever has just been answered often has another command, and waking a thread costs much of a sync.
const LINGER: Duration = Duration::from_micros(200);

/// A caller may commit a command of up to so many bytes itself, on a disk that syncs in this time.
const SLIGHT: usize = 16 << 10;
const QUICK: Duration = Duration::from_millis(2);

type Listener = Box<dyn Fn(Event) + Send>;

/// Dropping it waits for the commands that have been submitted.
pub(super) struct Writer {
    desk: Arc<Desk>,
    clerk: Arc<Mutex<Clerk>>,
}

struct Desk {
    inbox: Mutex<Inbox>,
    has_work: Condvar,
    /// `None` before the first change, and after a failure to open it again. No reader holds the
    /// lock for longer than it takes to get a view, since a waiting replacement holds up all others.
    database: RwLock<Option<Database>>,
    /// The folder that `state` is in. `None` for a temporary one.
    root: Option<PathBuf>,
    space: Arc<Space>,
    listener: Mutex<Option<Listener>>,
    /// Whether the last commit found the disk full.
    was_full: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    letters: VecDeque<Letter>,
    weight: usize,
    thread: Option<JoinHandle<()>>,
    is_closed: bool,
}

struct Letter {
    command: Command,
    weight: usize,
    answer: oneshot::Sender<Result<Reply>>,
}

/// What changes the database: the thread, or in a cluster a replica.
#[derive(Clone)]
pub(super) struct Clerk {
    desk: Arc<Desk>,
    temporary: Option<Arc<TempDir>>,
    /// Whether its last group took under [`QUICK`].
    is_quick: bool,
}

impl Writer {
    pub fn open(root: Option<&Path>, space: Arc<Space>) -> Result<Self> {
        let (inbox, has_work, database, listener, was_full) = Default::default();
        let root = root.inspect(|root| database::remove_replaced(root)).map(Path::to_owned);
        let desk = Desk { inbox, has_work, database, root, space, listener, was_full };
        desk.open_existing()?;
        let desk = Arc::new(desk);
        let clerk = Clerk { desk: desk.clone(), temporary: None, is_quick: false };
        Ok(Self { desk, clerk: Arc::new(clerk.into()) })
    }

    pub fn submit(&self, command: Command) -> Result<oneshot::Receiver<Result<Reply>>> {
        let ((answer, answered), weight) = (oneshot::channel(), command.weight());
        let mut inbox = self.desk.inbox.lock();
        if inbox.weight > MAX_WAITING {
            return Err(StateError::Busy("too many changes are waiting for the disk".into()));
        } else if inbox.thread.is_none() {
            let (desk, clerk) = (self.desk.clone(), self.clerk.clone());
            let thread =
                thread::Builder::new().name("state".into()).spawn(move || desk.work(&clerk));
            inbox.thread = Some(thread.map_err(StateError::broken)?);
        }
        inbox.weight += weight;
        inbox.letters.push_back(Letter { command, weight, answer });
        drop(inbox);
        self.desk.has_work.notify_one();
        Ok(answered)
    }

    /// Commits the command on this thread, unless that would have to wait for more than a quick sync.
    pub fn try_here(&self, command: Command) -> ControlFlow<Result<Reply>, Command> {
        let is_idle = self.desk.inbox.lock().letters.is_empty() && command.weight() <= SLIGHT;
        match self.clerk.try_lock().filter(|clerk| is_idle && clerk.is_quick) {
            Some(mut clerk) => ControlFlow::Break(
                clerk.commit_group(vec![command]).pop().unwrap_or(Err(StateError::Closed)),
            ),
            None => ControlFlow::Continue(command),
        }
    }

    pub fn clerk(&self) -> Clerk {
        self.clerk.lock().clone()
    }

    pub fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.desk.read(look)
    }

    /// Checks all files, and counts the entries.
    pub fn check(&self) -> Result<u64> {
        self.desk.open_existing()?;
        let finish = self.desk.database.read().as_ref().map(Database::begin_check);
        finish.map_or(Ok(0), |finish| finish?()?.count())
    }

    /// Whether the last commit found the disk full, and it still is.
    pub fn is_full(&self) -> bool {
        self.desk.was_full.load(Relaxed)
            && self.desk.database.read().as_ref().is_some_and(Database::is_full)
    }

    pub fn listen(&self, listener: Listener) {
        *self.desk.listener.lock() = Some(listener);
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let mut inbox = self.desk.inbox.lock();
        inbox.is_closed = true;
        let thread = inbox.thread.take();
        drop(inbox);
        self.desk.has_work.notify_one();
        thread.map(JoinHandle::join);
    }
}

impl Desk {
    fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        let current = || self.database.read().as_ref().map(Database::view);
        let view = match current() {
            Some(view) => view,
            None => self.open_existing().map(|()| current().unwrap_or_default())?,
        };
        look(&view)
    }

    fn open_existing(&self) -> Result {
        // With the lock, so that one that is being made or replaced is not taken for none.
        let database = self.database.read();
        match &self.root {
            Some(root) if database.is_none() && database::exists(root)? => {
                drop(database);
                self.open(root)
            }
            _ => Ok(()),
        }
    }

    /// Does nothing if it is open.
    fn open(&self, root: &Path) -> Result {
        self.open_in(&mut self.database.write(), root)
    }

    fn open_in(&self, place: &mut Option<Database>, root: &Path) -> Result {
        if place.is_none() {
            let database = Database::open(root)?;
            self.count(&database.view())?;
            *place = Some(database);
        }
        Ok(())
    }

    /// Tells the quota what is stored.
    fn count(&self, view: &View) -> Result {
        self.space.state.store(view.bytes()? + view.object_bytes()?, Relaxed);
        Ok(())
    }

    fn work(&self, clerk: &Mutex<Clerk>) {
        while let Some(group) = self.next_group() {
            let (commands, answers): (Vec<_>, Vec<_>) =
                group.into_iter().map(|it| (it.command, it.answer)).unzip();
            let replies = clerk.lock().commit_group(commands);
            answers.into_iter().zip(replies).for_each(|(answer, reply)| _ = answer.send(reply));
        }
    }

    /// The next group, or `None` once it is closed and there is none.
    fn next_group(&self) -> Option<Vec<Letter>> {
        let (idle, mut inbox) = (Instant::now(), self.inbox.lock());
        while inbox.letters.is_empty() && idle.elapsed() < LINGER {
            MutexGuard::unlocked(&mut inbox, thread::yield_now);
        }
        self.has_work.wait_while(&mut inbox, |inbox| inbox.letters.is_empty() && !inbox.is_closed);
        let (mut group, mut weight) = (Vec::with_capacity(inbox.letters.len()), 0);
        while let Some(letter) = inbox.letters.pop_front_if(|_| weight < MAX_GROUP) {
            weight += letter.weight;
            group.push(letter);
        }
        inbox.weight -= weight;
        (!group.is_empty()).then_some(group)
    }

    fn tell(&self, events: impl IntoIterator<Item = Event>) {
        if let Some(listener) = &*self.listener.lock() {
            events.into_iter().for_each(listener);
        }
    }
}

impl Clerk {
    fn commit_group(&mut self, commands: Vec<Command>) -> Vec<Result<Reply>> {
        let (begun, count) = (Instant::now(), commands.len());
        let (mut commands, mut replies) = (commands.into_iter(), Vec::with_capacity(count));
        while replies.len() < count {
            let some = self.commit(self.desk.root.is_some(), |machine, is_full| {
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
        self.is_quick = begun.elapsed() < QUICK;
        replies
    }

    pub fn read<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.desk.read(look)
    }

    /// Keeps the changes that `work` makes, on disk if they must `last`. It is told if the disk is full.
    pub fn commit<T>(
        &mut self,
        last: bool,
        work: impl FnOnce(&mut Machine, bool) -> Result<T>,
    ) -> Result<T> {
        self.prepare()?;
        let database = self.desk.database.read();
        let database = database.as_ref().ok_or(StateError::Closed)?;
        let is_full = database.is_full();
        self.desk.was_full.store(is_full, Relaxed);
        let mut machine = Machine::new(database.view())?;
        let outcome = work(&mut machine, is_full)?;
        let (changes, events) = machine.finish()?;
        database.commit(changes, last)?;
        let _ = self.desk.count(&database.view());
        self.desk.tell(events);
        Ok(outcome)
    }

    /// Puts a database with `entries` in the place of the one there is.
    pub fn replace(&mut self, entries: impl Iterator<Item = Result<(Slice, Slice)>>) -> Result {
        let root = self.desk.root.as_ref().ok_or(StateError::Closed)?;
        Database::create(root, entries)?;
        let mut place = self.desk.database.write();
        // This view keeps the removal of the old files until after the lock.
        let old = place.as_ref().map(Database::view);
        Database::put_in_place(root, place.take())?;
        self.desk.open_in(&mut place, root)?;
        drop((place, old));
        self.desk.tell([Event::Reopened]);
        Ok(())
    }

    /// Sees to it that the database is open.
    fn prepare(&mut self) -> Result {
        let desk = &*self.desk;
        if desk.database.read().is_some() {
            return Ok(());
        }
        let root = match (&desk.root, &mut self.temporary) {
            (Some(root), _) => root.as_path(),
            (None, Some(temporary)) => temporary.path(),
            (None, place) => place
                .insert(TempDir::with_prefix("dandelion-").map_err(StateError::broken)?.into())
                .path(),
        };
        if !database::exists(root)? && free_space(root) < MIN_FREE {
            return Err(StateError::DiskFull);
        }
        desk.open(root).map(|()| desk.tell([Event::Reopened]))
    }
}
