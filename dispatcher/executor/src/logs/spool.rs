//! A bounded queue of records, and the thread that writes them to a ring. No run waits for the disk.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use dandelion_compute_drivers::wall_clock;
use dandelion_store::ring::{Ring, Segment};
use parking_lot::Mutex;

use super::record::Record;

/// After a write, records are gathered for this long.
const PERIOD: Duration = Duration::from_millis(50);

/// The most bytes that are gathered. The second half of that is only for small records, so that a function which
/// floods the log leaves room for the others.
const MAX_QUEUED: usize = 8 << 20;
const SMALL: usize = 1024;

pub(super) type Listener = Box<dyn Fn(&[u8]) + Send + Sync>;

pub(super) struct Spool {
    shared: Arc<Shared>,
    /// It starts with the first record.
    writer: OnceLock<Option<Thread>>,
    limit: usize,
}

struct Shared {
    queue: Mutex<Queue>,
    disk: Mutex<Disk>,
    /// It is given each block.
    listener: OnceLock<Listener>,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// How many lines have been dropped, by what was invoked and by function.
    dropped: HashMap<(String, String), u64>,
    is_writer_awake: bool,
    is_closed: bool,
}

struct Disk {
    ring: Ring,
    /// Whether the last write failed, so that an outage is reported only once.
    is_failing: bool,
}

impl Spool {
    pub fn open(folder: PathBuf, budget: usize) -> Self {
        let disk = Mutex::new(Disk { ring: Ring::open(folder, budget), is_failing: false });
        let shared = Arc::new(Shared { queue: Mutex::default(), disk, listener: OnceLock::new() });
        Self { shared, writer: OnceLock::new(), limit: MAX_QUEUED.min(budget / 2) }
    }

    pub fn listen(&self, listener: Listener) {
        self.shared.listener.get_or_init(|| listener);
    }

    /// Queues a record of about this `size`, or drops it.
    pub fn push(&self, size: usize, record: &Record<'_>) {
        let mut queue = self.shared.queue.lock();
        if queue.bytes.len() < if size <= SMALL { self.limit } else { self.limit / 2 } {
            record.write(&mut queue.bytes);
        } else {
            queue.count_as_dropped(record);
        }
        if !std::mem::replace(&mut queue.is_writer_awake, true) {
            drop(queue);
            self.writer.get_or_init(|| self.start_writer()).iter().for_each(Thread::unpark);
        }
    }

    /// Writes what is queued, and returns the segments. This blocks.
    pub fn flush(&self) -> Vec<Segment> {
        let disk = &mut *self.shared.disk.lock();
        self.shared.write(disk, &mut Vec::new());
        disk.ring.segments()
    }

    fn start_writer(&self) -> Option<Thread> {
        let shared = self.shared.clone();
        let writer = thread::Builder::new().name("logs".into()).spawn(move || shared.work());
        writer
            .map(|it| it.thread().clone())
            .map_err(|error| tracing::warn!("cannot write logs: {error}"))
            .ok()
    }
}

impl Shared {
    fn work(&self) {
        // The two buffers change places, so that a steady flow allocates nothing.
        let mut spare = Vec::new();
        loop {
            self.write(&mut self.disk.lock(), &mut spare);
            thread::sleep(PERIOD);
            let mut queue = self.queue.lock();
            if queue.is_closed {
                return;
            } else if queue.bytes.is_empty() {
                (queue.is_writer_awake, queue.bytes, spare) = (false, Vec::new(), Vec::new());
                drop(queue);
                thread::park();
            }
        }
    }

    fn write(&self, disk: &mut Disk, block: &mut Vec<u8>) {
        block.clear();
        let mut queue = self.queue.lock();
        if queue.is_closed {
            return;
        }
        std::mem::swap(&mut queue.bytes, block);
        let dropped = std::mem::take(&mut queue.dropped);
        drop(queue);
        for ((name, function), &lines) in &dropped {
            Record::Dropped { time: wall_clock(), name, function, lines }.write(block);
        }
        if block.is_empty() {
            return;
        }
        self.listener.get().inspect(|listener| listener(block));
        let written = disk.ring.append(block);
        if let Err(error) = &written {
            if !disk.is_failing {
                tracing::warn!(
                    "lines and traces are being dropped, as they cannot be written: {error}"
                );
            }
            let mut lost = Queue::default();
            Record::all_in(block).for_each(|(_, record)| lost.count_as_dropped(&record));
            let all = &mut self.queue.lock().dropped;
            lost.dropped.into_iter().for_each(|(key, lines)| *all.entry(key).or_default() += lines);
        }
        disk.is_failing = written.is_err();
    }
}

impl Queue {
    fn count_as_dropped(&mut self, record: &Record<'_>) {
        let (name, function, lines) = match *record {
            Record::Printed { name, function, text, .. } => {
                (name, function, text.lines().count() as u64)
            }
            Record::Dropped { name, function, lines, .. } => (name, function, lines),
            Record::Ended { .. } | Record::Failed { .. } => return,
        };
        *self.dropped.entry((name.into(), function.into())).or_default() += lines;
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        // Nothing may be written once the data folder is unlocked.
        let disk = &mut *self.shared.disk.lock();
        self.shared.write(disk, &mut Vec::new());
        self.shared.queue.lock().is_closed = true;
        self.writer.get().into_iter().flatten().for_each(Thread::unpark);
    }
}
