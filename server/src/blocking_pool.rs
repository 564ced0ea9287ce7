//! Work that blocks or takes long, kept off the threads that serve connections.

use std::sync::Arc;

use dandelion_dispatcher::{Code, Error};
use tokio::sync::{Semaphore, oneshot};

/// Work on at most this many bytes costs less than handing it to another thread.
pub(crate) const SMALL: usize = 64 << 10;

/// A bounded queue for a bounded number of threads.
pub(crate) struct BlockingPool {
    /// What the jobs are, in the plural, for the error when the queue is full.
    name: &'static str,
    queue: Semaphore,
    threads: Arc<Semaphore>,
}

impl BlockingPool {
    pub fn new(name: &'static str, threads: usize, queue: usize) -> Self {
        Self { name, queue: Semaphore::new(queue), threads: Semaphore::new(threads).into() }
    }

    /// Runs `work` once a thread is free, or fails at once if the queue is full. Dropping the
    /// future cancels work that is still queued. Work that has begun goes on, so it must own its
    /// [`Charge`](crate::charge::Charge).
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, result) = oneshot::channel();
        self.run_boxed(Box::new(move || _ = sender.send(work()))).await?;
        result.await.map_err(|error| Error::new(Code::Internal, error.to_string()))?
    }

    /// This is not generic, so that Tokio's task code is compiled once and not for each caller.
    async fn run_boxed(&self, work: Box<dyn FnOnce() + Send>) -> Result<(), Error> {
        let _queued = self.queue.try_acquire().map_err(|_| {
            let detail = format!("too many {} are waiting; try again shortly", self.name);
            Error::new(Code::Overloaded, detail)
        })?;
        // The semaphore is never closed.
        let thread = self.threads.clone().acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _thread = thread;
            work();
        });
        task.await.map_err(|error| Error::new(Code::Internal, error.to_string()))
    }

    /// Runs work on `size` bytes inline if that is small, and otherwise as [`Self::run`] does.
    pub async fn run_sized<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if size <= SMALL { work() } else { self.run(work).await }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_pool_refuses_work_and_cancelled_work_never_runs() {
        let pool = BlockingPool::new("jobs", 1, 2);
        let (release, released) = std::sync::mpsc::channel();
        let mut running = Box::pin(pool.run(move || Ok(released.recv().unwrap())));
        let mut waiting = Box::pin(pool.run::<()>(|| panic!("it was abandoned")));
        assert!((&mut running).now_or_never().is_none() && (&mut waiting).now_or_never().is_none());
        assert_eq!(pool.run(|| Ok(())).await.unwrap_err().code(), Code::Overloaded);
        drop(waiting);
        release.send(1).unwrap();
        assert_eq!((running.await, pool.run(|| Ok(2)).await), (Ok(1), Ok(2)));
    }
}
