//! The threads that serve connections, one for each core, each with a runtime of its own.
//!
//! In a work-stealing runtime, every request with a body wakes a second thread, which costs more
//! than a short call. Here a connection stays on one thread.

use std::io;
use std::num::NonZero;
use std::sync::{Arc, mpsc};
use std::thread::{self, available_parallelism};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

pub(crate) struct Threads(Vec<Thread>);

/// The thread ends when this is dropped.
struct Thread {
    /// Each of its connections holds a clone, so the count of those is its load.
    runtime: Arc<Handle>,
    _stop: oneshot::Sender<()>,
}

impl Threads {
    pub fn start() -> io::Result<Self> {
        let start = |index: usize| {
            // The thread is spawned first. If that failed after the runtime was built, dropping the
            // runtime inside the caller's would panic.
            let ((give, given), (stop, stopped)) = (mpsc::channel::<Runtime>(), oneshot::channel());
            thread::Builder::new()
                .name(format!("http-{index}"))
                .spawn(move || given.recv().map(|runtime| runtime.block_on(stopped)))?;
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let handle = runtime.handle().clone();
            give.send(runtime).map_err(io::Error::other)?;
            Ok(Thread { runtime: Arc::new(handle), _stop: stop })
        };
        (0..available_parallelism().map_or(1, NonZero::get))
            .map(start)
            .collect::<io::Result<_>>()
            .map(Self)
    }

    /// The runtime with the fewest connections. The caller holds it while its connection is open.
    pub fn least_busy(&self) -> Arc<Handle> {
        let runtimes = self.0.iter().map(|thread| &thread.runtime);
        runtimes
            .min_by_key(|runtime| Arc::strong_count(runtime))
            .unwrap_or(&self.0[0].runtime)
            .clone()
    }
}
