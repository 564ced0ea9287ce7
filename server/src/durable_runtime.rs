//! The Tokio runtime that drives durable runs, apart from the threads that serve connections.

use std::io;

use dandelion_dispatcher::Dispatcher;
use tokio::runtime::{Builder, Runtime};

/// Holds `None` only while it is being stopped.
pub(crate) struct DurableRuntime(Option<Runtime>);

impl DurableRuntime {
    pub fn start() -> io::Result<Self> {
        Ok(Self(Some(Builder::new_multi_thread().thread_name("runs").enable_all().build()?)))
    }

    pub fn spawn(&self, dispatcher: Dispatcher) {
        self.0.iter().for_each(move |runtime| {
            let dispatcher = dispatcher.clone();
            runtime.spawn(async move { dispatcher.work().await });
        });
    }

    /// Returns once every run has been dropped. They resume from their logs at the next start.
    pub async fn stop(mut self) {
        let runtime = self.0.take();
        blocking::unblock(|| drop(runtime)).await;
    }
}

impl Drop for DurableRuntime {
    fn drop(&mut self) {
        // A plain drop would block, which Tokio forbids in a task.
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
