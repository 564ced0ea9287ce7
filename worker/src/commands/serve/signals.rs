//! SIGTERM and SIGINT: the first drains the worker, and the second ends it at once.

use std::{io, process};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The signals that stop a worker.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for one. The next then ends the process.
    pub async fn first(mut self) {
        self.next().await;
        tracing::info!("finishing the requests in flight; signal again to stop at once");
        tokio::spawn(async move {
            self.next().await;
            process::exit(1)
        });
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
