//! A cancellation token, for stopping some of a run's calls while the run goes on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use event_listener::Event;

/// A flag that its clones share, and that stays set.
#[derive(Clone, Default)]
pub struct Cancel(Arc<(AtomicBool, Event)>);

impl Cancel {
    /// Sets the flag, and wakes those who wait for it.
    #[inline]
    pub fn set(&self) {
        if !self.0.0.swap(true, SeqCst) {
            self.0.1.notify(usize::MAX);
        }
    }

    /// Whether the flag is set.
    #[inline]
    pub fn is_set(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    /// The output of `future`, or `None` as soon as `cancel` is set, which drops the future.
    pub async fn unless<T>(cancel: Option<Self>, future: impl Future<Output = T>) -> Option<T> {
        let Some(cancel) = cancel else { return Some(future.await) };
        let listener = cancel.0.1.listen();
        if cancel.is_set() {
            return None;
        }
        let cancelled = async {
            listener.await;
            None
        };
        futures_lite::future::or(cancelled, async { Some(future.await) }).await
    }
}
