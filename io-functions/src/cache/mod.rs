//! The response cache of `system_HTTPGet`: a shared cache in the sense of RFC 9111.
//!
//! It is stricter than the RFC. A response serves only requests with identical headers, whatever
//! its `Vary` says, since any header could hold a credential. There is no heuristic freshness.

mod entry;

use std::collections::BTreeMap;
use std::sync::Arc;

use blocking::unblock;
use dandelion_buffers::Buffers;
use dandelion_data::{Budget, LARGE};
use http::header::{CACHE_CONTROL, PRAGMA, RANGE};
use http::{HeaderName, Method};
use parking_lot::Mutex;

use crate::request::Request;
pub(crate) use entry::{Entry, Freshness};

/// One response may take at most the cache's size divided by this.
const LARGEST_PART: usize = 4;

/// The URL, followed by everything else that distinguishes requests, so that the keys of one URL
/// sort together.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(Arc<[u8]>);

pub(crate) struct Cache {
    size: usize,
    lru: Mutex<Lru>,
    /// The cache has its own budget, so that it takes no memory from runs. A large body stays
    /// charged here while a run uses it, even after eviction.
    buffers: Arc<Buffers>,
}

#[derive(Default)]
struct Lru {
    entries: BTreeMap<Key, Slot>,
    by_last_use: BTreeMap<u64, Key>,
    clock: u64,
    weight: usize,
}

struct Slot {
    entry: Arc<Entry>,
    last_use: u64,
    weight: usize,
}

impl Key {
    /// The key for `request`, whose response has the secrets with the names in `redacted` removed.
    /// Returns `None` if the request must bypass the cache: it is conditional, asks for a range, or
    /// wants the body of a redirect.
    pub fn of<'a>(request: &Request, redacted: impl Iterator<Item = &'a str>) -> Option<Self> {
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
        let mut key = url_prefix(request);
        for (name, value) in headers {
            key.extend([name.as_ref(), &b":"[..], value.as_bytes(), b"\n"].into_iter().flatten());
        }
        // A body is cached after redaction, so it is valid only for the same set of secrets.
        key.extend(redacted.flat_map(|name| [" ", name]).flat_map(str::bytes));
        Some(Self(key.into()))
    }
}

fn url_prefix(request: &Request) -> Vec<u8> {
    format!("{}\n", request.uri()).into()
}

impl Cache {
    pub fn new(size: usize) -> Self {
        Self { size, lru: Mutex::default(), buffers: Buffers::in_memory(Budget::new(size)) }
    }

    pub fn find(&self, key: &Key) -> Option<Arc<Entry>> {
        let mut lru = self.lru.lock();
        let Slot { entry, weight, .. } = lru.take(key)?;
        lru.put(key.clone(), entry.clone(), weight);
        Some(entry)
    }

    /// Removes the old entry for `key`, and caches `entry` if it is useful. A large body is copied
    /// to the cache's own buffers, unless it `is_owned` by them already.
    pub async fn insert(&self, key: Key, mut entry: Entry, is_owned: bool) {
        let weight = key.0.len() + entry.weight();
        let is_wanted = entry.is_useful() && weight <= self.size / LARGEST_PART;
        let evicted =
            self.lru.lock().make_room(&key, if is_wanted { self.size - weight } else { self.size });
        if !is_wanted {
            return;
        }
        if !is_owned && entry.body.size() >= LARGE {
            let (buffers, body) = (self.buffers.clone(), entry.body);
            let copy = unblock(move || {
                drop(evicted);
                buffers.release_idle();
                buffers.copy_of(body.data())
            });
            let Ok(copy) = copy.await else { return };
            entry.body = copy;
        }
        let mut lru = self.lru.lock();
        let _evicted = lru.make_room(&key, self.size - weight);
        lru.put(key, entry.into(), weight);
    }

    /// Removes every response for the URL of `request`.
    pub fn invalidate(&self, request: &Request) {
        let (url_prefix, mut lru) = (Key(url_prefix(request).into()), self.lru.lock());
        let keys = lru.entries.range(&url_prefix..).map(|(key, _)| key);
        let keys: Vec<_> =
            keys.take_while(|key| key.0.starts_with(&url_prefix.0)).cloned().collect();
        keys.iter().for_each(|key| drop(lru.take(key)));
    }
}

impl Lru {
    fn put(&mut self, key: Key, entry: Arc<Entry>, weight: usize) {
        self.clock += 1;
        self.weight += weight;
        self.by_last_use.insert(self.clock, key.clone());
        self.entries.insert(key, Slot { entry, last_use: self.clock, weight });
    }

    fn take(&mut self, key: &Key) -> Option<Slot> {
        let slot = self.entries.remove(key)?;
        self.by_last_use.remove(&slot.last_use);
        self.weight -= slot.weight;
        Some(slot)
    }

    /// Removes `key`, and evicts the least recently used entries until the rest weigh at most
    /// `weight`.
    fn make_room(&mut self, key: &Key, weight: usize) -> Vec<Slot> {
        let mut evicted = Vec::from_iter(self.take(key));
        while self.weight > weight
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            evicted.extend(self.take(&oldest));
        }
        evicted
    }
}
