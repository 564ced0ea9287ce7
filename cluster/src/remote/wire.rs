//! The requests between workers, in postcard's encoding, and the sending side of a remote call.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::{BACKENDS, Preset, new_seed};
use dandelion_data::{Bytes, Item, LARGE, ObjectId, Set};
use dandelion_executor::{Executor, Question, Reading, RemoteCall, load};
use dandelion_store::state::StoredError;
use serde::{Deserialize, Serialize};

use super::Remote;
use super::items::{Hold, Lineage, RemoteItem};

/// The most bytes of a call's small items, either way.
pub(crate) const MAX_MESSAGE: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// Asks the worker to catch up. Answered with nothing, once it has.
    CatchUp,
    /// Answered with an [`Answer`], or refused.
    Call { records: Bytes, name: String, inputs: Sets, seed: [u8; 32], time: Option<u64> },
    /// Answered with that range of a remote item.
    Fetch([u8; 32], Range<usize>),
    /// The asker has finished with a remote item.
    Release([u8; 32]),
    /// Answered with the ids, one after another, of the objects that it holds or has used within this time.
    InUse(Option<Duration>),
    /// Answered with its id, and the number of its oldest run in flight.
    OldestRun,
    /// Carries the answers to [`Self::OldestRun`]. Answered with the object ids that the worker's
    /// runs, from that one on, have been given.
    Referenced(Vec<(u64, u64)>),
    /// Answered by [`Executor::answer`].
    Search(Question),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub backend: String,
    pub elapsed: Duration,
    pub result: Result<Sets, StoredError>,
    pub reading: Option<Reading>,
    pub printed: Option<Box<str>>,
}

pub(super) type Sets = Vec<Vec<(String, Option<u32>, Data)>>;

#[derive(Serialize, Deserialize)]
pub(super) enum Data {
    Bytes(Bytes),
    /// A range of a stored object.
    Stored([u8; 32], Range<usize>),
    /// A range of an item of `size` bytes, which `lender` has.
    Remote {
        id: [u8; 32],
        size: usize,
        lender: u64,
        range: Range<usize>,
    },
}

impl Remote {
    /// Has `worker` call the function `name` of the pinned version `records`. `None` if the worker
    /// is lost, or refuses.
    pub(super) async fn call(
        &self,
        executor: &Executor,
        worker: u64,
        records: Bytes,
        name: &str,
        mut inputs: Vec<Set>,
        preset: Option<Preset>,
    ) -> Option<RemoteCall> {
        // The seed is drawn here, since an output that is lost with that worker must be made again.
        let Preset { seed, time } =
            preset.unwrap_or_else(|| Preset { seed: new_seed(), time: None });
        let ask = async |inputs: &[Set]| {
            let (inputs, _holds) = self.send(inputs).await?;
            let request =
                Request::Call { records: records.clone(), name: name.into(), inputs, seed, time };
            decode::<Answer>(&self.tenant.ask(worker, encode(&request)).await?)
        };
        let mut answer = ask(&inputs).await;
        let is_remote =
            |item: &Item| item.reference().is_some_and(|it| it.object.remote_holder().is_some());
        let is_heard = self.tenant.workers().iter().any(|it| it.id == worker);
        if answer.is_none() && is_heard && inputs.iter().flatten().any(is_remote) {
            // An input may have been lost with its holder, and only this worker can recompute it.
            load(inputs.iter_mut().collect(), &executor.buffers).await.ok()?;
            answer = ask(&inputs).await;
        }
        let Answer { backend, elapsed, result, reading, printed } = answer?;
        let backend = BACKENDS.into_iter().find(|&it| it == backend);
        let result = match result {
            Ok(outputs) => {
                let lineage = Lineage::new(
                    records,
                    name,
                    inputs,
                    Preset { seed, time: reading.and_then(|it| it.time) },
                );
                let mut outputs = self.receive(executor, outputs, Some(&lineage)).await?;
                if lineage.is_too_deep() {
                    load(outputs.iter_mut().collect(), &executor.buffers).await.ok()?;
                }
                Ok(outputs)
            }
            Err(error) => Err(error.into()),
        };
        Some(RemoteCall { worker, backend, elapsed, result, reading, printed })
    }

    /// Encodes `sets`. Large items stay here as remote items, for as long as their holds last.
    /// `None` if the rest is too large for a message.
    pub(super) async fn send(&self, sets: &[Set]) -> Option<(Sets, Vec<Hold>)> {
        let (mut sent, mut holds, mut size) = (Sets::new(), Vec::new(), 0);
        for set in sets {
            let mut items = Vec::with_capacity(set.len());
            for item in set {
                size += 64 + item.name().len();
                let data = match item.reference() {
                    Some(it) => {
                        let (id, range) = (*it.object.id().as_bytes(), it.range.clone());
                        let remote = |lender| Data::Remote {
                            id,
                            size: it.object.size(),
                            lender,
                            range: range.clone(),
                        };
                        it.object.remote_holder().map_or(Data::Stored(id, range.clone()), remote)
                    }
                    None if item.size() >= LARGE => {
                        let (hold, size) = (self.items.share(item).await, item.size());
                        let id = *hold.id.as_bytes();
                        holds.push(hold);
                        Data::Remote { id, size, lender: self.me, range: 0..size }
                    }
                    None => {
                        size += item.size();
                        Data::Bytes(item.data().clone())
                    }
                };
                items.push((item.name().into(), item.own_key(), data));
            }
            sent.push(items);
        }
        (size <= MAX_MESSAGE).then_some((sent, holds))
    }

    /// Decodes `sets`. Remote items with a `lineage` are released at their holder when they are
    /// dropped.
    pub(super) async fn receive(
        &self,
        executor: &Executor,
        sets: Sets,
        lineage: Option<&Arc<Lineage>>,
    ) -> Option<Vec<Set>> {
        let mut received = Vec::new();
        for (output, set) in sets.into_iter().enumerate() {
            let mut items = Vec::with_capacity(set.len());
            for (index, (name, key, data)) in set.into_iter().enumerate() {
                let item = match data {
                    Data::Bytes(bytes) => Item::new(bytes),
                    Data::Stored(id, range) => {
                        let (id, objects) = (ObjectId::from_bytes(id), executor.objects.clone());
                        let object = match objects.get_cached(id) {
                            Some(object) => object,
                            None => blocking::unblock(move || objects.get(id)).await.ok()?,
                        };
                        Item::of_object(object).slice(range)
                    }
                    Data::Remote { id, size, lender, range } => {
                        let origin = lineage.map(|lineage| (lineage.clone(), output, index));
                        RemoteItem::item(self, ObjectId::from_bytes(id), size, lender, origin)
                            .slice(range)
                    }
                };
                items.push(key.into_iter().fold(item.with_name(&name), Item::with_key));
            }
            received.push(items.into());
        }
        Some(received)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Bytes {
    // Only a writer can fail, and a `Vec` does not.
    postcard::to_stdvec(value).unwrap_or_default().into()
}

pub(super) fn decode<T: for<'a> Deserialize<'a>>(bytes: &[u8]) -> Option<T> {
    postcard::from_bytes(bytes).ok()
}
