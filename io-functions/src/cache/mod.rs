//! The responses that `system_HTTPGet` keeps: a shared cache in the sense of RFC 9111.
//!
//! It is stricter than that asks. A response serves only requests with all the same headers, whatever
//! its `Vary` says, since any header could hold a key; and none is fresh unless it says so itself.

mod entry;

use std::collections::BTreeMap;
use std::sync::Arc;

use blocking::unblock;
use dandelion_data::{Budget, LARGE};
use dandelion_memory_domains::Buffers;
use http::header::{CACHE_CONTROL, PRAGMA, RANGE};
use http::{HeaderName, Method};
use parking_lot::Mutex;

use crate::client::Request;
use crate::secrets::Echoes;
pub(crate) use entry::{Entry, Verdict};

/// One response may take this part of the cache.
const LARGEST_PART: usize = 4;

/// The URL, and then all else that tells requests apart, so that the keys of one URL stand together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(Arc<[u8]>);

pub(crate) struct Cache {
    size: usize,
    shelves: Mutex<Shelves>,
    /// Its own, so that it takes nothing from runs. A large body counts here for as long as a run
    /// has it too, even after it has been evicted.
    buffers: Arc<Buffers>,
}

#[derive(Default)]
struct Shelves {
    entries: BTreeMap<Key, Shelved>,
    by_last_use: BTreeMap<u64, Key>,
    clock: u64,
    weight: usize,
}

struct Shelved {
    entry: Arc<Entry>,
    last_use: u64,
    weight: usize,
}

impl Key {
    /// `None` if only the server can answer `request`: it has conditions or a range of its own, or
    /// wants the body of a redirect, which is not kept.
    pub fn of(request: &Request, echoes: &Echoes<'_>) -> Option<Self> {
        let is_special = |name: &HeaderName| name == RANGE || name.as_str().starts_with("if-");
        if request.method() != Method::GET
            || !request.follows_redirects()
            || request.headers().keys().any(is_special)
        {
            return None;
        }
        let mut headers: Vec<_> = request.headers().iter().collect();
        headers.retain(|(name, _)| ![CACHE_CONTROL, PRAGMA].contains(name));
        headers.sort_by_key(|(name, _)| name.as_str());
        let mut key = start(request);
        for (name, value) in headers {
            key.extend([name.as_ref(), &b":"[..], value.as_bytes(), b"\n"].into_iter().flatten());
        }
        // A body is kept with these taken out of it.
        key.extend(echoes.names().flat_map(|name| [" ", name]).flat_map(str::bytes));
        Some(Self(key.into()))
    }
}

fn start(request: &Request) -> Vec<u8> {
    format!("{}\n", request.uri()).into()
}

impl Cache {
    pub fn new(size: usize) -> Self {
        Self { size, shelves: Mutex::default(), buffers: Buffers::in_memory(Budget::new(size)) }
    }

    pub fn find(&self, key: &Key) -> Option<Arc<Entry>> {
        let mut shelves = self.shelves.lock();
        let Shelved { entry, weight, .. } = shelves.take(key)?;
        shelves.put(key.clone(), entry.clone(), weight);
        Some(entry)
    }

    /// Keeps `entry` if it is worth it, and in any case forgets what `key` had. A large body is copied
    /// unless `is_ours`.
    pub async fn keep(&self, key: Key, mut entry: Entry, is_ours: bool) {
        let weight = key.0.len() + entry.weight();
        let is_wanted = entry.is_useful() && weight <= self.size / LARGEST_PART;
        let evicted = self
            .shelves
            .lock()
            .make_room(&key, if is_wanted { self.size - weight } else { self.size });
        if !is_wanted {
            return;
        }
        if !is_ours && entry.body.size() >= LARGE {
            let (buffers, body) = (self.buffers.clone(), entry.body);
            let copy = unblock(move || {
                drop(evicted);
                buffers.rest();
                buffers.copy_of(body.data())
            });
            let Ok(copy) = copy.await else { return };
            entry.body = copy;
        }
        let mut shelves = self.shelves.lock();
        let _evicted = shelves.make_room(&key, self.size - weight);
        shelves.put(key, entry.into(), weight);
    }

    /// Forgets every response from the URL of `request`.
    pub fn forget(&self, request: &Request) {
        let (start, mut shelves) = (Key(start(request).into()), self.shelves.lock());
        let keys = shelves.entries.range(&start..).map(|(key, _)| key);
        let keys: Vec<_> = keys.take_while(|key| key.0.starts_with(&start.0)).cloned().collect();
        keys.iter().for_each(|key| drop(shelves.take(key)));
    }
}

impl Shelves {
    fn put(&mut self, key: Key, entry: Arc<Entry>, weight: usize) {
        self.clock += 1;
        self.weight += weight;
        self.by_last_use.insert(self.clock, key.clone());
        self.entries.insert(key, Shelved { entry, last_use: self.clock, weight });
    }

    fn take(&mut self, key: &Key) -> Option<Shelved> {
        let shelved = self.entries.remove(key)?;
        self.by_last_use.remove(&shelved.last_use);
        self.weight -= shelved.weight;
        Some(shelved)
    }

    /// Takes out `key`, and the least recently used until the rest weigh at most `weight`.
    fn make_room(&mut self, key: &Key, weight: usize) -> Vec<Shelved> {
        let mut evicted = Vec::from_iter(self.take(key));
        while self.weight > weight
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            evicted.extend(self.take(&oldest));
        }
        evicted
    }
}
