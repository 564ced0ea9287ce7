//! `system_Store`, `system_Load` and `system_Slice`.

mod range;

use std::sync::Arc;

use dandelion_data::units::Size;
use dandelion_data::wording::quoted;
use dandelion_data::{Budget, InvalidId, Item, Object, ObjectId, Reservation, Set, decode_lines};
use dandelion_store::objects::{ObjectError, Objects};
use tokio::sync::Semaphore;

use crate::function::{IoCall, IoError, IoFunction, IoFuture, Properties};
use range::ByteRange;

/// The name of the function that stores objects.
pub const STORE: &str = "system_Store";

/// How many items are stored together. This bounds the work that goes on after a run is stopped.
const BATCH: usize = 1024;

/// How many threads each function of a tenant may have waiting for the disk.
const THREADS: usize = 8;

/// An id or a range of up to this many bytes is not worth handing to another thread.
const ONE_LINE: usize = 80;

/// The most bytes of ids or ranges in one item.
const MAX_LIST: usize = 128 << 20;

#[derive(Clone, Copy)]
enum Operation {
    Store,
    Load,
    Slice,
}

struct Function {
    operation: Operation,
    objects: Objects,
    threads: Arc<Semaphore>,
}

/// All three, on one tenant's objects.
pub(crate) fn functions(objects: &Objects) -> [Arc<dyn IoFunction>; 3] {
    [Operation::Store, Operation::Load, Operation::Slice].map(|operation| {
        let threads = Arc::new(Semaphore::new(THREADS));
        Arc::new(Function { operation, objects: objects.clone(), threads }) as _
    })
}

impl IoFunction for Function {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Store => STORE,
            Operation::Load => "system_Load",
            Operation::Slice => "system_Slice",
        }
    }

    fn inputs(&self) -> &[&str] {
        match self.operation {
            Operation::Store => &["items"],
            Operation::Load => &["ids"],
            Operation::Slice => &["item", "range"],
        }
    }

    fn outputs(&self) -> &[&str] {
        match self.operation {
            Operation::Store => &["ids"],
            Operation::Load => &["items"],
            Operation::Slice => &["part"],
        }
    }

    fn properties(&self) -> Properties {
        let is_pure = !matches!(self.operation, Operation::Store);
        Properties { is_pure, takes_references: true, ..Properties::default() }
    }

    fn call(&self, IoCall { inputs, budget, .. }: IoCall) -> IoFuture<'_> {
        let mut inputs = inputs.into_iter();
        let [first, second] = [(); 2].map(|()| inputs.next().unwrap_or_default());
        Box::pin(async move {
            Ok(vec![match self.operation {
                Operation::Store => self.store(first).await?,
                Operation::Load => self.load(first, budget).await?,
                Operation::Slice => self.slice(first, second, budget).await?,
            }])
        })
    }
}

impl Function {
    async fn store(&self, items: Set) -> Result<Set, IoError> {
        let mut ids = Vec::new();
        for start in (0..items.len()).step_by(BATCH) {
            let (objects, batch) = (self.objects.clone(), items.slice(start..start + BATCH));
            let stored =
                self.on_blocking_pool(move || objects.put(&batch).map_err(failure)).await?;
            let named = items[start..].iter().zip(stored);
            ids.extend(named.map(|(item, it)| item.holding(Item::new(it.id().to_string()))));
        }
        Ok(ids.into())
    }

    async fn load(&self, lists: Set, budget: Budget) -> Result<Set, IoError> {
        let at_hand = |list: &Item| {
            let text = Some(list.data()).filter(|text| text.len() <= ONE_LINE)?;
            let id = str::from_utf8(text).ok()?.trim().parse().ok()?;
            Some(list.holding(Item::of_object(self.objects.get_cached(id)?)))
        };
        if lists.len() <= BATCH
            && let Some(references) = lists.iter().map(at_hand).collect()
        {
            return Ok(references);
        }
        let objects = self.objects.clone();
        self.on_blocking_pool(move || {
            let mut references = Charged::new(&budget);
            for list in &lists {
                each_line(list, "ids", |line| {
                    // As `b3sum` and `dandelion objects put` write them.
                    let (id, name) = line.split_once("  ").unwrap_or((line, list.name()));
                    let reference = objects.reference(parse_id(id)?).map_err(failure)?;
                    references.push(list.holding(reference).with_name(name))
                })?;
            }
            Ok(references.items.into())
        })
        .await
    }

    async fn slice(&self, items: Set, ranges: Set, budget: Budget) -> Result<Set, IoError> {
        let is_small = matches!((&*items, &*ranges), ([_], [range])
            if range.reference().is_none() && range.size() <= ONE_LINE);
        let work = move || {
            let mut parts = Charged::new(&budget);
            let mut ranges_asked = Vec::new();
            for range in &ranges {
                let before = ranges_asked.len();
                each_line(range, "range", |line| {
                    parts.held.grow(size_of::<ByteRange>())?;
                    parse_range(line).map(|range| ranges_asked.push(range))
                })?;
                if ranges_asked.len() == before {
                    return Err(IoError::Invalid(format!("`range` is blank; {}", ByteRange::RULE)));
                }
            }
            for item in &items {
                ranges_asked
                    .iter()
                    .try_for_each(|range| parts.push(item.slice(range.within(item.size()))))?;
            }
            Ok(parts.items.into())
        };
        if is_small { work() } else { self.on_blocking_pool(work).await }
    }

    /// Does `work` on a thread that may block.
    async fn on_blocking_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        // The semaphore is never closed.
        let thread = self.threads.clone().acquire_owned().await;
        self.objects.background().run(move || (work(), thread).0).await
    }
}

/// Results, which may be many more than the inputs.
struct Charged {
    items: Vec<Item>,
    held: Reservation,
}

impl Charged {
    fn new(budget: &Budget) -> Self {
        Self { items: Vec::new(), held: budget.reservation() }
    }

    fn push(&mut self, item: Item) -> Result<(), IoError> {
        self.held.grow(item.weight())?;
        self.items.push(item);
        Ok(())
    }
}

/// Gives `take` the lines of an item of the input `name`, trimmed, but for blank ones.
fn each_line(
    item: &Item,
    name: &str,
    take: impl FnMut(&str) -> Result<(), IoError>,
) -> Result<(), IoError> {
    if item.size() > MAX_LIST {
        let limit = Size::of(MAX_LIST);
        let detail = format!("an item of `{name}` is over the limit of {limit}; give several");
        return Err(IoError::TooLarge(detail));
    }
    let loaded = item.reference().map(|it| it.object.load(it.range.clone())).transpose();
    let loaded = loaded.map_err(IoError::Object)?;
    let text = decode_lines(loaded.as_ref().unwrap_or(item).data())
        .map_err(|error| IoError::Invalid(format!("`{name}` must be text: {error}")))?;
    text.lines().map(str::trim).filter(|line| !line.is_empty()).try_for_each(take)
}

fn parse_id(line: &str) -> Result<ObjectId, IoError> {
    line.parse().map_err(|rule: InvalidId| {
        IoError::Invalid(format!("{} is not an id: {rule}; give one to a line", quoted(line)))
    })
}

fn parse_range(line: &str) -> Result<ByteRange, IoError> {
    ByteRange::parse(line).ok_or_else(|| {
        IoError::Invalid(format!("{} is not a range; {}", quoted(line), ByteRange::RULE))
    })
}

fn failure(error: ObjectError) -> IoError {
    IoError::Object(error.into())
}
