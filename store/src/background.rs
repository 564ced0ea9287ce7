//! Work on the blocking pool that uses a data folder.

use std::mem;
use std::sync::Arc;

use crossbeam_utils::sync::WaitGroup;
use parking_lot::Mutex;

/// Runs blocking work, and keeps count of it. Such work goes on when its future is dropped, and would otherwise
/// hold the folder open after its owner has gone. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Background(Arc<Mutex<WaitGroup>>);

impl Background {
    /// Does `work` on a thread that may block.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // A tuple's fields are dropped in order, so the count falls last even if `work` never runs.
        let job = (work, self.0.lock().clone());
        blocking::unblock(move || {
            let (work, _counted) = { job };
            work()
        })
        .await
    }

    /// Like [`Self::run`], but on this thread unless it `may_block`.
    pub async fn run_if<T: Send + 'static>(
        &self,
        may_block: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if may_block { self.run(work).await } else { work() }
    }

    /// Blocks until all the work that has been started has ended, and has dropped what it captured.
    pub fn wait(&self) {
        let started = mem::take(&mut *self.0.lock());
        started.wait();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;
    use std::thread::sleep;
    use std::time::Duration;

    use futures_lite::future::{block_on, poll_once};

    use super::*;

    #[test]
    fn work_whose_future_was_dropped_is_waited_for() {
        let (background, held, (begin, has_begun)) =
            (Background::default(), Arc::new(()), channel());
        let captured = held.clone();
        let mut future = Box::pin(background.run(move || {
            begin.send(()).unwrap();
            sleep(Duration::from_millis(50));
            Arc::strong_count(&captured)
        }));
        block_on(poll_once(&mut future));
        has_begun.recv().unwrap();
        drop(future);
        background.wait();
        assert_eq!(Arc::strong_count(&held), 1);
    }
}
