//! Large items that stay with the worker that has them, so that the call which reads one can go there.
//!
//! Such an item is only a saving. If its lender is lost, or has let it go, it is made again.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use dandelion_buffers::Draft;
use dandelion_compute_drivers::Preset;
use dandelion_data::{Bytes, Error, Item, Object, ObjectId, Set, Unloadable};
use dandelion_executor::{Executor, Reach, RunSpec};
use dandelion_io_functions::disk::aside;
use futures_lite::future::block_on;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use super::Remote;
use super::wire::{Request, encode};

/// How long an item is kept after its last use: while it is lent, and as a copy that may be wanted again.
const LENT_FOR: Duration = Duration::from_secs(10 * 60);
const KEPT_FOR: Duration = Duration::from_secs(2);

/// How much of one is asked for at a time, and how many such pieces at once.
const PIECE: usize = 1 << 20;
const PIECES: usize = 4;

/// A recipe keeps its inputs, and so theirs. After this many in a row, the bytes are fetched instead.
const MAX_DEPTH: usize = 4;

#[derive(Clone, Default)]
pub(super) struct Stash(Arc<Mutex<HashMap<ObjectId, Stashed>>>);

struct Stashed {
    item: Item,
    loans: usize,
    used: Instant,
}

/// Keeps an item in the stash.
pub(super) struct Loan {
    pub id: ObjectId,
    stash: Option<Stash>,
}

/// The call that made some items.
pub(super) struct Recipe {
    records: Bytes,
    name: String,
    inputs: Vec<Set>,
    preset: Preset,
    depth: usize,
}

/// An item that another worker has.
pub(super) struct Lent {
    remote: Weak<Remote>,
    id: ObjectId,
    size: usize,
    lender: u64,
    /// How it was made: by which call, as which item of which output.
    origin: Option<(Arc<Recipe>, usize, usize)>,
    /// Its bytes, once they have come.
    bytes: Mutex<Option<Item>>,
}

impl Stash {
    pub async fn lend(&self, item: &Item) -> Loan {
        let (whole, is_known) = (item.clone(), item.known_id().is_some());
        let id = aside(!is_known, move || whole.id()).await;
        self.keep(id, item, 1);
        Loan { id, stash: Some(self.clone()) }
    }

    pub fn get(&self, id: ObjectId) -> Option<Item> {
        let mut items = self.0.lock();
        let stashed = items.get_mut(&id)?;
        stashed.used = Instant::now();
        Some(stashed.item.clone())
    }

    pub fn take_back(&self, id: ObjectId) {
        let mut items = self.0.lock();
        items.entry(id).and_modify(|it| it.loans = it.loans.saturating_sub(1));
        let _freed = items.get(&id).is_some_and(|it| it.loans == 0).then(|| items.remove(&id));
        drop(items);
    }

    pub fn expire(&self) {
        let is_stale =
            |it: &Stashed| it.used.elapsed() > if it.loans > 0 { LENT_FOR } else { KEPT_FOR };
        let _freed: Vec<_> = self.0.lock().extract_if(|_, it| is_stale(it)).collect();
    }

    fn keep(&self, id: ObjectId, item: &Item, loans: usize) {
        let new = || Stashed { item: item.clone(), loans: 0, used: Instant::now() };
        let mut items = self.0.lock();
        let stashed = items.entry(id).or_insert_with(new);
        (stashed.loans, stashed.used) = (stashed.loans + loans, Instant::now());
    }
}

impl Loan {
    /// It then ends with a [`Request::Return`].
    pub fn leave_to_the_borrower(mut self) {
        self.stash = None;
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.stash.iter().for_each(|stash| stash.take_back(self.id));
    }
}

impl Recipe {
    pub fn new(records: Bytes, name: &str, inputs: Vec<Set>, preset: Preset) -> Arc<Self> {
        let lent = inputs
            .iter()
            .flatten()
            .filter_map(|item| (&*item.reference()?.object as &dyn Any).downcast_ref::<Lent>());
        let depth = 1 + lent.filter_map(|it| Some(it.origin.as_ref()?.0.depth)).max().unwrap_or(0);
        Arc::new(Self { records, name: name.into(), inputs, preset, depth })
    }

    pub fn is_too_deep(&self) -> bool {
        self.depth > MAX_DEPTH
    }

    async fn cook(&self, executor: &Arc<Executor>) -> Result<Vec<Set>, Error> {
        let version = executor.versions.adopt(self.records.clone()).await?;
        let spec = RunSpec::named(version.catalog.clone(), &self.name)?;
        let inputs = self.inputs.iter().cloned().collect();
        let made = executor.subrun(&spec, inputs, Reach::HereIfAble, Some(self.preset)).await?;
        Ok(made.result?.into_vec())
    }
}

impl Lent {
    pub fn item(
        remote: &Remote,
        id: ObjectId,
        size: usize,
        lender: u64,
        origin: Option<(Arc<Recipe>, usize, usize)>,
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
            let request = Request::Fetch(*self.id.as_bytes(), start..self.size.min(start + PIECE));
            remote.tenant.ask(self.lender, encode(&request))
        };
        let mut pieces = stream::iter((0..self.size).step_by(PIECE)).map(ask).buffered(PIECES);
        let mut draft = Draft::new(&executor.buffers, self.size);
        while let Some(piece) = pieces.next().await {
            let Some(piece) = piece else { return Ok(None) };
            draft.append(&piece)?;
        }
        let item = draft.finish()?;
        remote.stash.keep(self.id, &item, 0);
        Ok(Some(item))
    }

    async fn find(&self) -> Result<Item, Unloadable> {
        let lost = |cause: &dyn std::fmt::Display| {
            Unloadable::Damaged(format!("an item was lost with the worker that had it: {cause}"))
        };
        let stopping = || lost(&"this one is stopping");
        let remote = self.remote.upgrade().ok_or_else(stopping)?;
        let executor = remote.executor().ok_or_else(stopping)?;
        if let Some(item) = remote.stash.get(self.id) {
            return Ok(item);
        } else if let Some(item) = self.fetch(&executor, &remote).await? {
            return Ok(item);
        }
        let (recipe, output, index) =
            self.origin.as_ref().ok_or_else(|| lost(&"it was not made for this worker"))?;
        let outputs = recipe.cook(&executor).await.map_err(|error| lost(&error))?;
        let item =
            outputs.get(*output).and_then(|set| set.get(*index)).filter(|it| it.id() == self.id);
        item.cloned().ok_or_else(|| lost(&"its function does not repeat itself"))
    }
}

impl Object for Lent {
    fn id(&self) -> ObjectId {
        self.id
    }

    fn size(&self) -> usize {
        self.size
    }

    fn at_hand(&self, range: Range<usize>) -> Option<Item> {
        Some(self.bytes.try_lock()?.as_ref()?.slice(range))
    }

    fn load(&self, range: Range<usize>) -> Result<Item, Unloadable> {
        let mut bytes = self.bytes.lock();
        let item = bytes.take().map_or_else(|| block_on(self.find()), Ok)?;
        Ok(bytes.insert(item).slice(range))
    }

    fn lender(&self) -> Option<u64> {
        Some(self.lender)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(remote) = self.origin.as_ref().and_then(|_| self.remote.upgrade()) {
            remote.tenant.tell(self.lender, encode(&Request::Return(*self.id.as_bytes())));
        }
    }
}

impl std::fmt::Debug for Lent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {:016x}", self.id, self.lender)
    }
}
