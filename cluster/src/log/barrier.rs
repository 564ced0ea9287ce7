//! Linearizable reads. A reader needs the end of the log as of some moment after it came.
//!
//! No read of JetStream's gives that: a leader that has been cut off goes on answering `STREAM.INFO` and
//! `MSG.GET` for 10 to 20 s, and it checks a publish's conditions by itself too. Only a stored message has
//! been through Raft. So readers wait for this worker's next batch, which is empty if it has no commands.

use std::sync::atomic::Ordering::Relaxed;

use dandelion_store::state::{Pending, StateError};
use tokio::sync::oneshot;

use super::Log;
use crate::nats::Result;

pub(super) type Reader = oneshot::Sender<Result<(), StateError>>;

impl Log {
    /// Completes once the replica has all that was stored before this call.
    pub fn catch_up(&self) -> Pending<()> {
        let (reader, answer) = oneshot::channel();
        self.readers.lock().push(reader);
        self.has_work.notify_one();
        Box::pin(async { answer.await.unwrap_or(Err(StateError::Closed)) })
    }

    /// Catches up without a write, and says whether that was possible. It is if the stream has a
    /// single copy, whose server cannot have been deposed.
    pub(super) async fn catch_up_by_asking(&self) -> Result<bool> {
        if !self.has_one_copy.load(Relaxed) {
            return Ok(false);
        }
        let before = *self.applied.borrow();
        let last = self.state().await?.last_sequence;
        let is_verified = self.verified.load(Relaxed) == self.shared.nats.connection();
        if !self.has_one_copy.load(Relaxed) || !is_verified {
            return Ok(false);
        } else if last < before {
            return Err(self.halt_for_fork());
        }
        self.wait_for_applied(last).await.map(|()| true)
    }
}
