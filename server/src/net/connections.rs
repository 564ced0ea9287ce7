//! A listener's open connections, and the one watchdog that closes those that are idle or stalled.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, timeout};

use super::activity::{Activity, Connection};
use super::listener::Listener;
use super::socket::serve;
use super::threads::Threads;
use crate::router::Router;

/// How many connections over `--max-connections` are accepted at once, to be sent a 503. Further
/// ones wait in the listen backlog.
const MAX_OVER_LIMIT: usize = 256;

/// How often the watchdog runs, and so how late a time-out may be.
const TICK: Duration = Duration::from_millis(250);

/// How long a connection with no request may take to close when asked to.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Connections {
    router: Arc<Router>,
    threads: Arc<Threads>,
    /// Whether they are to the web listener.
    is_web: bool,
    tasks: JoinSet<()>,
    open: HashMap<Id, OpenConnection>,
    /// How many of the open connections are over the limit.
    over_limit: usize,
    ticks: Interval,
}

struct OpenConnection {
    connection: Arc<Connection>,
    /// Whether it was over the limit when the watchdog last ran.
    is_over_limit: bool,
    task: AbortHandle,
    /// `None` once it has been asked to close.
    close: Option<oneshot::Sender<()>>,
    seen: Activity,
    /// When `seen` last changed.
    since: Instant,
    _runtime: Arc<Handle>,
}

impl Connections {
    pub fn new(router: Arc<Router>, threads: Arc<Threads>, is_web: bool) -> Self {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            router,
            threads,
            is_web,
            tasks: JoinSet::new(),
            open: HashMap::new(),
            over_limit: 0,
            ticks,
        }
    }

    /// Serves `listener` until `shutdown` completes, and then drains.
    pub async fn serve(mut self, mut listener: Listener, shutdown: impl Future<Output = ()>) {
        let mut shutdown = std::pin::pin!(shutdown);
        loop {
            let has_room = self.has_room();
            tokio::select! {
                biased;
                () = &mut shutdown => break,
                () = self.maintain() => {}
                (stream, peer) = listener.accept(), if has_room => self.open(stream, peer),
            }
        }
        drop(listener);
        self.drain().await;
    }

    fn has_room(&self) -> bool {
        !self.is_full() || self.over_limit < MAX_OVER_LIMIT
    }

    fn is_full(&self) -> bool {
        self.open.len() - self.over_limit >= self.router.options.max_connections
    }

    fn open(&mut self, stream: TcpStream, peer: IpAddr) {
        let is_over_limit = self.is_full();
        let connection = Arc::new(Connection::new(
            self.router.clone(),
            self.is_web.then_some(peer),
            is_over_limit,
        ));
        self.over_limit += usize::from(is_over_limit);
        let (close, closed) = oneshot::channel();
        let (runtime, served) = (self.threads.least_busy(), connection.clone());
        // A socket belongs to the runtime that it is registered with.
        let stream = stream.into_std();
        let work = async move {
            if let Ok(stream) = stream.and_then(TcpStream::from_std) {
                serve(stream, served, closed).await;
            }
        };
        let task = self.tasks.spawn_on(work, &runtime);
        let (seen, since) = (Activity::default(), Instant::now());
        self.open.insert(
            task.id(),
            OpenConnection {
                connection,
                is_over_limit,
                task,
                close: Some(close),
                seen,
                since,
                _runtime: runtime,
            },
        );
    }

    /// Waits until a connection ends or the watchdog is due, and handles that. With no connections
    /// it waits for ever, so an idle server never wakes. It is cancel-safe.
    async fn maintain(&mut self) {
        tokio::select! {
            Some(ended) = self.tasks.join_next_with_id() => self.forget(ended),
            _ = self.ticks.tick(), if !self.open.is_empty() => {
                let now = Instant::now();
                for each in self.open.values_mut() {
                    if each.is_over_limit && !each.connection.slot.is_over_limit() {
                        each.is_over_limit = false;
                        self.over_limit -= 1;
                    }
                    each.check(now);
                }
            }
            else => std::future::pending().await,
        }
    }

    fn forget(&mut self, ended: Result<(Id, ()), JoinError>) {
        let id = ended.map_or_else(|error| error.id(), |(id, ())| id);
        if self.open.remove(&id).is_some_and(|each| each.is_over_limit) {
            self.over_limit -= 1;
        }
    }

    /// Lets the requests in flight finish, for up to `--drain-timeout`.
    async fn drain(mut self) {
        let now = Instant::now();
        self.open.values_mut().for_each(|each| each.ask_to_close(now));
        let limit = self.router.options.drain_timeout;
        let drained = async {
            while !self.open.is_empty() {
                self.maintain().await;
            }
        };
        if timeout(limit, drained).await.is_err() {
            let open = self.open.values().map(|each| each.connection.activity().open);
            let open: usize = open.sum();
            if open > 0 {
                tracing::warn!(requests = open, "stopping what outlasted --drain-timeout");
            }
        }
        self.tasks.shutdown().await;
    }
}

impl OpenConnection {
    fn check(&mut self, now: Instant) {
        let activity = self.connection.activity();
        let has_moved = activity != self.seen;
        self.seen = activity;
        // Activity does not extend a connection over the limit, or an HTTP/2 client could keep it
        // open by repeating its request.
        if has_moved && !self.is_over_limit {
            self.since = now;
        }
        let (options, idle_for) = (&self.connection.router.options, now - self.since);
        let limit = match self.close {
            Some(_) if self.is_over_limit => GRACE,
            // Only sending can stall here: a run has its own limits, and a body its own timer.
            _ if activity.open > 0 && !self.is_over_limit => {
                if activity.sending > 0 && idle_for >= options.stall_timeout {
                    self.task.abort();
                }
                return;
            }
            None => GRACE,
            Some(_) if activity == Activity::default() => options.header_timeout,
            Some(_) => options.idle_timeout,
        };
        if idle_for >= limit {
            match self.close {
                Some(_) => self.ask_to_close(now),
                None => self.task.abort(),
            }
        }
    }

    fn ask_to_close(&mut self, now: Instant) {
        if let Some(close) = self.close.take() {
            // It fails if the connection has just ended by itself.
            let _ = close.send(());
            self.since = now;
        }
    }
}
