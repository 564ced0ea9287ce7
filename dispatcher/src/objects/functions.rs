//! `system_Store`, `system_Load` and `system_Slice`.

use std::sync::Arc;

use blocking::unblock;
use dandelion_data::units::Size;
use dandelion_data::{Budget, InvalidId, Item, Object, ObjectId, Reservation, Set, text};
use dandelion_io_functions::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_store::objects::{ObjectError, Objects};
use tokio::sync::Semaphore;

use super::range::Cut;
use dandelion_data::wording::quoted;

pub(super) const STORE: &str = "system_Store";

/// How many items are stored together, and so how many more are after a run has been stopped.
const BATCH: usize = 1024;

/// How many threads each function of a tenant may have waiting for the disk.
const THREADS: usize = 8;

/// An id or a range of up to this many bytes is not worth handing to another thread.
const ONE_LINE: usize = 80;

/// The most bytes of ids or ranges in one item.
const MAX_LIST: usize = 128 << 20;

#[derive(Clone, Copy)]
enum Verb {
    Store,
    Load,
    Slice,
}

struct Function {
    verb: Verb,
    objects: Objects,
    threads: Arc<Semaphore>,
}

/// Adds those whose names an embedder has not taken.
pub(crate) fn with_object_functions(
    mut functions: Vec<Arc<dyn IoFunction>>,
    objects: &Objects,
) -> Vec<Arc<dyn IoFunction>> {
    for verb in [Verb::Store, Verb::Load, Verb::Slice] {
        let threads = Arc::new(Semaphore::new(THREADS));
        let function = Function { verb, objects: objects.clone(), threads };
        if functions.iter().all(|other| other.name() != function.name()) {
            functions.push(Arc::new(function));
        }
    }
    functions
}

impl IoFunction for Function {
    fn name(&self) -> &str {
        match self.verb {
            Verb::Store => STORE,
            Verb::Load => "system_Load",
            Verb::Slice => "system_Slice",
        }
    }

    fn inputs(&self) -> &[&str] {
        match self.verb {
            Verb::Store => &["items"],
            Verb::Load => &["ids"],
            Verb::Slice => &["item", "range"],
        }
    }

    fn outputs(&self) -> &[&str] {
        match self.verb {
            Verb::Store => &["ids"],
            Verb::Load => &["items"],
            Verb::Slice => &["part"],
        }
    }

    fn takes_references(&self) -> bool {
        true
    }

    fn is_pure(&self) -> bool {
        !matches!(self.verb, Verb::Store)
    }

    fn call(&self, IoCall { inputs, budget, .. }: IoCall) -> IoFuture<'_> {
        let mut inputs = inputs.into_iter();
        let [first, second] = [(); 2].map(|()| inputs.next().unwrap_or_default());
        Box::pin(async move {
            Ok(vec![match self.verb {
                Verb::Store => self.store(first).await?,
                Verb::Load => self.load(first, budget).await?,
                Verb::Slice => self.slice(first, second, budget).await?,
            }])
        })
    }
}

impl Function {
    async fn store(&self, items: Set) -> Result<Set, IoError> {
        let mut ids = Vec::new();
        for start in (0..items.len()).step_by(BATCH) {
            let (objects, batch) = (self.objects.clone(), items.slice(start..start + BATCH));
            let stored = self.aside(move || objects.put(&batch).map_err(failure)).await?;
            let named = items[start..].iter().zip(stored);
            ids.extend(named.map(|(item, it)| item.holding(Item::new(it.id().to_string()))));
        }
        Ok(ids.into())
    }

    async fn load(&self, lists: Set, budget: Budget) -> Result<Set, IoError> {
        let at_hand = |list: &Item| {
            let text = Some(list.data()).filter(|text| text.len() <= ONE_LINE)?;
            let id = str::from_utf8(text).ok()?.trim().parse().ok()?;
            Some(list.holding(Item::of_object(self.objects.at_hand(id)?)))
        };
        if lists.len() <= BATCH
            && let Some(references) = lists.iter().map(at_hand).collect()
        {
            return Ok(references);
        }
        let objects = self.objects.clone();
        self.aside(move || {
            let mut references = Paid::new(&budget);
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
        let is_slight = matches!((&*items, &*ranges), ([_], [range])
            if range.reference().is_none() && range.size() <= ONE_LINE);
        let work = move || {
            let mut parts = Paid::new(&budget);
            let mut cuts = Vec::new();
            for range in &ranges {
                let before = cuts.len();
                each_line(range, "range", |line| {
                    parts.held.grow(size_of::<Cut>())?;
                    parse_cut(line).map(|cut| cuts.push(cut))
                })?;
                if cuts.len() == before {
                    return Err(IoError::Invalid(format!("`range` is blank; {}", Cut::RULE)));
                }
            }
            for item in &items {
                cuts.iter().try_for_each(|cut| parts.push(item.slice(cut.within(item.size()))))?;
            }
            Ok(parts.items.into())
        };
        if is_slight { work() } else { self.aside(work).await }
    }

    /// Does `work` on a thread that may block.
    async fn aside<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // The semaphore is never closed.
        let thread = self.threads.clone().acquire_owned().await;
        unblock(move || (work(), thread).0).await
    }
}

/// Results, which may be many more than the inputs.
struct Paid {
    items: Vec<Item>,
    held: Reservation,
}

impl Paid {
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
    let text = text::decode(loaded.as_ref().unwrap_or(item).data())
        .map_err(|error| IoError::Invalid(format!("`{name}` must be text: {error}")))?;
    text.lines().map(str::trim).filter(|line| !line.is_empty()).try_for_each(take)
}

fn parse_id(line: &str) -> Result<ObjectId, IoError> {
    line.parse().map_err(|rule: InvalidId| {
        IoError::Invalid(format!("{} is not an id: {rule}; give one to a line", quoted(line)))
    })
}

fn parse_cut(line: &str) -> Result<Cut, IoError> {
    Cut::parse(line)
        .ok_or_else(|| IoError::Invalid(format!("{} is not a range; {}", quoted(line), Cut::RULE)))
}

fn failure(error: ObjectError) -> IoError {
    IoError::Object(error.into())
}
