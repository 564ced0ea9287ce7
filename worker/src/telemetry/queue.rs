//! A bounded queue, and a thread that handles it in batches.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use crate::failure::{Failure, Result};

/// The most bytes that wait. Further items are dropped.
const MAX_WAITING: usize = 32 << 20;

/// Items are gathered for this long, or until they have this many bytes.
const BATCH: (Duration, usize) = (Duration::from_millis(500), 1 << 20);

pub struct Queue<T> {
    messages: Sender<Message<T>>,
    waiting: Arc<Waiting>,
}

#[derive(Default)]
struct Waiting {
    bytes: AtomicUsize,
    dropped: AtomicUsize,
}

enum Message<T> {
    /// With its size.
    Item(T, usize),
    /// The sender is dropped once every earlier item has been handled.
    Flush(Sender<()>),
}

impl<T: Send + 'static> Queue<T> {
    /// `noun` says what the items are.
    pub fn start(
        noun: &'static str,
        handle: impl FnMut(&[T]) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let ((messages, inbox), waiting) = (mpsc::channel(), Arc::<Waiting>::default());
        let queue = Arc::new(Self { messages, waiting: waiting.clone() });
        let thread = thread::Builder::new()
            .name(noun.into())
            .spawn(move || work(noun, &inbox, &waiting, handle));
        let no_thread = |error| format!("cannot start a thread: {error}; check `ulimit -u`");
        thread.map(|_| queue).map_err(no_thread).map_err(Failure::failed)
    }

    pub fn push(&self, item: T, size: usize) {
        if self.waiting.bytes.load(Relaxed) > MAX_WAITING {
            self.waiting.dropped.fetch_add(1, Relaxed);
        } else {
            self.waiting.bytes.fetch_add(size, Relaxed);
            let _ = self.messages.send(Message::Item(item, size));
        }
    }

    /// Drops `done` once all that is queued has been handled.
    pub fn flush(&self, done: &Sender<()>) {
        let _ = self.messages.send(Message::Flush(done.clone()));
    }
}

fn work<T>(
    noun: &str,
    inbox: &Receiver<Message<T>>,
    waiting: &Waiting,
    mut handle: impl FnMut(&[T]),
) {
    while let Ok(first) = inbox.recv() {
        let (due, mut batch, mut bytes, mut next) =
            (Instant::now() + BATCH.0, Vec::new(), 0, Some(first));
        while let Some(Message::Item(item, size)) =
            next.take_if(|it| matches!(it, Message::Item(..)))
        {
            bytes += size;
            batch.push(item);
            next = (bytes < BATCH.1)
                .then(|| inbox.recv_timeout(due.saturating_duration_since(Instant::now())).ok())
                .flatten();
        }
        handle(&batch);
        waiting.bytes.fetch_sub(bytes, Relaxed);
        if let count @ 1.. = waiting.dropped.swap(0, Relaxed) {
            tracing::warn!(
                count,
                "{noun} were dropped, as they came faster than they could be sent"
            );
        }
        if let Some(Message::Flush(done)) = next {
            drop(done);
        }
    }
}
