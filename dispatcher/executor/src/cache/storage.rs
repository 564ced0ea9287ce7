//! Where results are kept: all of them in the data folder, and the small ones in an LRU cache in
//! memory too.
//!
//! It is a write-behind cache: a run does not wait for a write, and a result can be found while it
//! is pending. Nothing here can fail a run, since a result that cannot be written or read is
//! computed again.

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use blake3::Hash;
use dandelion_buffers::{Buffers, map_file};
use dandelion_compute_drivers::host;
use dandelion_data::{Bytes, Item, LARGE, Outputs};
use dandelion_store::CacheFiles;
use dandelion_store::state::{Blob, Replication};
use lru::LruCache;
use parking_lot::{Condvar, Mutex};

use super::format;

/// The most bytes of results in memory, and the most of pending ones.
const IN_MEMORY: usize = 64 << 20;

/// One result may take at most the cache's size divided by this.
const LARGEST_DIVISOR: usize = 4;

pub(super) struct ResultStore {
    files: Option<CacheFiles>,
    /// Set in a cluster, which then keeps the results. The files are only local copies.
    replication: Option<Arc<dyn Replication>>,
    buffers: Arc<Buffers>,
    memory_limit: usize,
    largest: usize,
    state: Mutex<State>,
    is_flushed: Condvar,
}

struct State {
    memory: LruCache<Hash, Bytes>,
    memory_bytes: usize,
    /// The results that have yet to be written, and their order. The first is being written.
    pending: HashMap<Hash, Outputs>,
    queue: VecDeque<Hash>,
    pending_weight: usize,
}

impl ResultStore {
    pub fn new(
        folder: Option<&Path>,
        limit: usize,
        buffers: Arc<Buffers>,
        replication: Option<Arc<dyn Replication>>,
    ) -> Self {
        let files = folder.map(|folder| CacheFiles::new(folder.join("results"), limit));
        let affordable = host::memory_limit().map_or(usize::MAX, |memory| memory / 16);
        let memory_limit = IN_MEMORY.min(limit).min(affordable);
        let largest = if files.is_some() { limit } else { memory_limit } / LARGEST_DIVISOR;
        let (pending, queue) = Default::default();
        let state = State {
            memory: LruCache::unbounded(),
            memory_bytes: 0,
            pending,
            queue,
            pending_weight: 0,
        };
        Self {
            files,
            replication,
            buffers,
            memory_limit,
            largest,
            state: Mutex::new(state),
            is_flushed: Condvar::new(),
        }
    }

    pub fn in_memory(&self, key: &Hash) -> Option<Outputs> {
        let mut state = self.state.lock();
        let Some(bytes) = state.memory.get(key).cloned() else {
            return state.pending.get(key).cloned();
        };
        drop(state);
        // So that its file counts as used too.
        self.files.iter().for_each(|files| _ = files.may_have(key));
        format::read(key, &Item::new(bytes))
    }

    pub async fn on_disk(self: &Arc<Self>, key: Hash) -> Option<Outputs> {
        self.files.as_ref().filter(|files| self.replication.is_some() || files.may_have(&key))?;
        let results = self.clone();
        blocking::unblock(move || results.read(&key)).await
    }

    pub fn put(self: &Arc<Self>, key: Hash, outputs: &Outputs) {
        let (size, weight) = (format::size(outputs), weight(outputs));
        let mut state = self.state.lock();
        if size > self.largest
            || state.pending_weight > IN_MEMORY
            || state.pending.contains_key(&key)
        {
            return;
        }
        state.pending.insert(key, outputs.clone());
        state.pending_weight += weight;
        state.queue.push_back(key);
        if state.queue.len() == 1 {
            let results = self.clone();
            blocking::unblock(move || results.write_pending()).detach();
        }
    }

    pub fn each(&self, mut take: impl FnMut(&mut dyn Read)) {
        let state = self.state.lock();
        let pending = state.pending.values().flatten().flatten().map(Item::data);
        let in_memory: Vec<_> =
            pending.chain(state.memory.iter().map(|it| it.1)).cloned().collect();
        drop(state);
        in_memory.iter().for_each(|bytes| take(&mut &bytes[..]));
        self.files.iter().flat_map(CacheFiles::all).for_each(|mut file| take(&mut file));
    }

    /// Waits until nothing is pending.
    pub fn flush(&self) {
        self.is_flushed.wait_while(&mut self.state.lock(), |state| !state.queue.is_empty());
    }

    fn write_pending(&self) {
        let mut state = self.state.lock();
        while let Some(&key) = state.queue.front() {
            let outputs = state.pending.get(&key).cloned().unwrap_or_default();
            drop(state);
            self.write(&key, &outputs);
            state = self.state.lock();
            state.pending_weight -= weight(&outputs);
            state.pending.remove(&key);
            state.queue.pop_front();
        }
        self.is_flushed.notify_all();
    }

    fn write(&self, key: &Hash, outputs: &Outputs) {
        let mut bytes = Vec::new();
        let is_small = self.files.is_none() || format::size(outputs) < LARGE;
        if is_small && format::write(key, outputs, &mut bytes).is_err() {
            return;
        }
        let written = self.files.as_ref().map(|files| {
            files.put(key, |out| {
                if is_small { out.write_all(&bytes) } else { format::write(key, outputs, out) }
            })
        });
        if let Some(Err(error)) = written {
            tracing::warn!("a result could not be cached in the data folder: {error}");
        } else if let Some(replication) = &self.replication
            && let Some(mut file) = self.files.as_ref().and_then(|files| files.open(key))
            && let Err(error) = replication.put_blob(Blob::Result((*key).into()), &mut file)
        {
            tracing::warn!("a result could not be cached in NATS: {error}");
        }
        if is_small {
            self.keep_in_memory(*key, bytes.into_boxed_slice().into());
        }
    }

    fn read(&self, key: &Hash) -> Option<Outputs> {
        let files = self.files.as_ref()?;
        let mut file = files.open(key).or_else(|| {
            let replication = self.replication.as_ref()?;
            files.put(key, |out| replication.get_blob(Blob::Result((*key).into()), out)).ok()?;
            files.open(key)
        })?;
        let whole = match usize::try_from(file.metadata().ok()?.len()).ok()? {
            len @ LARGE.. => self.buffers.adopt(map_file(file, len, None, ()).ok()?).ok()?,
            len => {
                let mut bytes = vec![0; len];
                file.read_exact(&mut bytes).ok()?;
                Item::new(bytes)
            }
        };
        let outputs = format::is_intact(whole.data()).then(|| format::read(key, &whole)).flatten();
        match &outputs {
            None => files.remove(key),
            Some(_) if whole.place().is_none() => self.keep_in_memory(*key, whole.data().clone()),
            Some(_) => {}
        }
        outputs
    }

    fn keep_in_memory(&self, key: Hash, bytes: Bytes) {
        let cost = |bytes: Bytes| Item::OVERHEAD + bytes.len();
        let state = &mut *self.state.lock();
        state.memory_bytes += cost(bytes.clone());
        state.memory_bytes -= state.memory.put(key, bytes).map_or(0, cost);
        while state.memory_bytes > self.memory_limit
            && let Some((_, oldest)) = state.memory.pop_lru()
        {
            state.memory_bytes -= cost(oldest);
        }
    }
}

fn weight(outputs: &Outputs) -> usize {
    2 * Item::OVERHEAD + outputs.iter().map(|set| set.weight()).sum::<usize>()
}
