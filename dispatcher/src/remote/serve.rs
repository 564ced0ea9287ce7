//! Answers other workers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_compute_drivers::Preset;
use dandelion_data::{Bytes, ObjectId};

use super::lent::Loan;
use super::wire::{Answer, Request, Sets, decode, encode};
use super::{Member, Remote};
use crate::Code;
use crate::dispatcher::Shared;
use crate::invocation::{Invocation, Reach};
use crate::registry::ELSEWHERE;

impl Member {
    /// `None` refuses: the asker then turns to another worker.
    pub async fn answer(self, request: Bytes) -> Option<Bytes> {
        let shared = self.0.upgrade()?;
        let remote = shared.remote.as_ref()?;
        match decode(&request)? {
            Request::CatchUp => {
                remote.take_notice(&shared).await;
                Some(Bytes::new())
            }
            Request::Call { records, name, inputs, seed, time } => {
                call(&shared, remote, records, &name, inputs, Preset { seed, time }).await
            }
            Request::Fetch(id, range) => {
                let item = remote.stash.get(ObjectId::from_bytes(id))?;
                // It may be on disk. Not in the usual pool, whose threads may all be waiting for the asker's.
                let read = move || item.data().get(range).map(Bytes::copy_from_slice);
                tokio::task::spawn_blocking(read).await.ok()?
            }
            Request::InUse(age) => {
                Some(shared.objects.in_use(age).iter().flat_map(|id| *id.as_bytes()).collect())
            }
            Request::OldestRun => Some(encode(&(remote.me, shared.mentions.oldest()))),
            Request::Mentioned(oldest) => {
                let own = oldest.into_iter().find(|&(worker, _)| worker == remote.me);
                Some(encode(&shared.mentions.since(own.map_or(1, |(_, run)| run))))
            }
            Request::Return(id) => {
                remote.stash.take_back(ObjectId::from_bytes(id));
                None
            }
        }
    }
}

async fn call(
    shared: &Arc<Shared>,
    remote: &Remote,
    records: Bytes,
    name: &str,
    inputs: Sets,
    preset: Preset,
) -> Option<Bytes> {
    let mut place = shared.runs.reservation();
    place.grow(1).ok()?;
    let edition = shared.durable.editions.adopt(shared, records).await.ok()?;
    let entry = edition
        .catalog
        .get(name)
        .filter(|it| it.backend().is_some_and(|index| index != ELSEWHERE))?;
    let inputs =
        remote.receive(shared, inputs, None).await.filter(|it| it.len() == entry.inputs.len())?;
    let called = Invocation::within(
        shared,
        &edition.catalog,
        entry,
        inputs.into(),
        Reach::Here,
        Some(preset),
    );
    let (result, tally) = called.await.ok()?;
    let result = match result {
        Ok(outputs) => {
            let (outputs, loans) = remote.send(&outputs).await?;
            loans.into_iter().for_each(Loan::leave_to_the_borrower);
            Ok(outputs)
        }
        // An input that cannot be had here is no fault of the function's.
        Err(error) if error.code().is_caught() && error.code() != Code::NotFound => {
            Err((&error).into())
        }
        Err(_) => return None,
    };
    remote.calls_served.fetch_add(1, Relaxed);
    let backend = tally.backends.first().copied().unwrap_or_default().into();
    Some(encode(&Answer { backend, elapsed: tally.work.engines, result, reading: tally.reading }))
}
