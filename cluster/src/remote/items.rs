//! Remote items: large items that stay with the worker that made them, so that the call which reads
//! one can move there in place of the data.
//!
//! A remote item is not stored. If its holder is lost or has dropped it, it is recomputed from its
//! lineage, which is the call that made it.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dandelion_buffers::Draft;
use dandelion_compute_drivers::Preset;
use dandelion_data::{Bytes, Error, Item, Object, ObjectId, Set, Unloadable};
use dandelion_executor::{Executor, Reach, RunSpec};
use dandelion_io_functions::disk::unblock_if;
use futures_lite::future::block_on;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::Remote;
use super::wire::{Request, encode};

/// How long an item is kept after its last use: while another worker refers to it, and as a copy
/// that may be wanted again.
const HELD_FOR: Duration = Duration::from_secs(10 * 60);
const KEPT_FOR: Duration = Duration::from_secs(2);

/// The bytes of one request for an item, and how many such requests are in flight at once.
const CHUNK: usize = 1 << 20;
const WINDOW: usize = 4;

/// A lineage keeps its inputs, and so theirs. After this many calls in a row, the bytes are fetched
/// instead.
const MAX_DEPTH: usize = 4;

/// The items that this worker holds for others, or has fetched from them.
#[derive(Clone, Default)]
pub(super) struct ItemTable(Arc<Mutex<HashMap<ObjectId, Kept>>>);

struct Kept {
    item: Item,
    holds: usize,
    used: Instant,
}

/// Keeps an item in the [`ItemTable`].
pub(super) struct Hold {
    pub id: ObjectId,
    items: Option<ItemTable>,
}

/// The call that made some items.
pub(super) struct Lineage {
    records: Bytes,
    name: String,
    inputs: Vec<Set>,
    preset: Preset,
    depth: usize,
}

/// An item that another worker has.
pub(super) struct RemoteItem {
    remote: Weak<Remote>,
    id: ObjectId,
    size: usize,
    lender: u64,
    /// How it was made: by which call, as which item of which output.
    origin: Option<(Arc<Lineage>, usize, usize)>,
    /// Its bytes, once they have come.
    bytes: Mutex<Option<Item>>,
}

impl ItemTable {
    pub async fn share(&self, item: &Item) -> Hold {
        let (whole, is_known) = (item.clone(), item.known_id().is_some());
        let id = unblock_if(!is_known, move || whole.id()).await;
        self.keep(id, item, 1);
        Hold { id, items: Some(self.clone()) }
    }

    pub fn get(&self, id: ObjectId) -> Option<Item> {
        let mut items = self.0.lock();
        let kept = items.get_mut(&id)?;
        kept.used = Instant::now();
        Some(kept.item.clone())
    }

    pub fn release(&self, id: ObjectId) {
        let mut items = self.0.lock();
        items.entry(id).and_modify(|it| it.holds = it.holds.saturating_sub(1));
        let _freed = items.get(&id).is_some_and(|it| it.holds == 0).then(|| items.remove(&id));
        drop(items);
    }

    pub fn expire(&self) {
        let is_stale =
            |it: &Kept| it.used.elapsed() > if it.holds > 0 { HELD_FOR } else { KEPT_FOR };
        let _freed: Vec<_> = self.0.lock().extract_if(|_, it| is_stale(it)).collect();
    }

    fn keep(&self, id: ObjectId, item: &Item, holds: usize) {
        let new = || Kept { item: item.clone(), holds: 0, used: Instant::now() };
        let mut items = self.0.lock();
        let kept = items.entry(id).or_insert_with(new);
        (kept.holds, kept.used) = (kept.holds + holds, Instant::now());
    }
}

impl Hold {
    /// The hold then lasts until the peer sends [`Request::Release`].
    pub fn leave_to_the_peer(mut self) {
        self.items = None;
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.items.iter().for_each(|items| items.release(self.id));
    }
}

impl Lineage {
    pub fn new(records: Bytes, name: &str, inputs: Vec<Set>, preset: Preset) -> Arc<Self> {
        let remote_items = inputs.iter().flatten().filter_map(|item| {
            (&*item.reference()?.object as &dyn Any).downcast_ref::<RemoteItem>()
        });
        let depth =
            1 + remote_items.filter_map(|it| Some(it.origin.as_ref()?.0.depth)).max().unwrap_or(0);
        Arc::new(Self { records, name: name.into(), inputs, preset, depth })
    }

    pub fn is_too_deep(&self) -> bool {
        self.depth > MAX_DEPTH
    }

    async fn recompute(&self, executor: &Arc<Executor>) -> Result<Vec<Set>, Error> {
        let version = executor.versions.adopt(self.records.clone()).await?;
        let spec = RunSpec::named(version.catalog.clone(), &self.name)?;
        let inputs = self.inputs.iter().cloned().collect();
        let made = executor.subrun(&spec, inputs, Reach::HereIfAble, Some(self.preset)).await?;
        Ok(made.result?.into_vec())
    }
}

impl RemoteItem {
    pub fn item(
        remote: &Remote,
        id: ObjectId,
        size: usize,
        lender: u64,
        origin: Option<(Arc<Lineage>, usize, usize)>,
    ) -> Item {
        Item::of_object(Arc::new(Self {
            remote: remote.this.clone(),
            id,
            size,
            lender,
            origin,
            bytes: Mutex::default(),
        }))
    }

    async fn fetch(
        &self,
        executor: &Executor,
        remote: &Remote,
    ) -> Result<Option<Item>, Unloadable> {
        let ask = |start: usize| {
            let request = Request::Fetch(*self.id.as_bytes(), start..self.size.min(start + CHUNK));
            remote.tenant.ask(self.lender, encode(&request))
        };
        let mut chunks = stream::iter((0..self.size).step_by(CHUNK)).map(ask).buffered(WINDOW);
        let mut draft = Draft::new(&executor.buffers, self.size);
        while let Some(chunk) = chunks.next().await {
            let Some(chunk) = chunk else { return Ok(None) };
            draft.append(&chunk)?;
        }
        let item = draft.finish()?;
        remote.items.keep(self.id, &item, 0);
        Ok(Some(item))
    }

    async fn find(&self) -> Result<Item, Unloadable> {
        let lost = |cause: &dyn std::fmt::Display| {
            Unloadable::Damaged(format!("an item was lost with the worker that had it: {cause}"))
        };
        let stopping = || lost(&"this one is stopping");
        let remote = self.remote.upgrade().ok_or_else(stopping)?;
        let executor = remote.executor().ok_or_else(stopping)?;
        if let Some(item) = remote.items.get(self.id) {
            return Ok(item);
        } else if let Some(item) = self.fetch(&executor, &remote).await? {
            return Ok(item);
        }
        let (lineage, output, index) =
            self.origin.as_ref().ok_or_else(|| lost(&"it was not made for this worker"))?;
        let outputs = lineage.recompute(&executor).await.map_err(|error| lost(&error))?;
        let item =
            outputs.get(*output).and_then(|set| set.get(*index)).filter(|it| it.id() == self.id);
        item.cloned().ok_or_else(|| lost(&"its function does not repeat itself"))
    }
}

impl Object for RemoteItem {
    fn id(&self) -> ObjectId {
        self.id
    }

    fn size(&self) -> usize {
        self.size
    }

    fn cached(&self, range: Range<usize>) -> Option<Item> {
        Some(self.bytes.try_lock()?.as_ref()?.slice(range))
    }

    fn load(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let mut bytes = self.bytes.lock();
        let item = bytes.take().map_or_else(|| block_on(self.find()), Ok)?;
        Ok(bytes.insert(item).slice(range))
    }

    fn remote_holder(&self) -> Option<u64> {
        Some(self.lender)
    }
}

impl Drop for RemoteItem {
    fn drop(&mut self) {
        if let Some(remote) = self.origin.as_ref().and_then(|_| self.remote.upgrade()) {
            remote.tenant.tell(self.lender, encode(&Request::Release(*self.id.as_bytes())));
        }
    }
}

impl std::fmt::Debug for RemoteItem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:016x}", self.id, self.lender)
    }
}
