//! Answers the requests of other workers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dandelion_compute_drivers::Preset;
use dandelion_data::{Bytes, Code, ObjectId};
use dandelion_executor::{Executor, Reach, RunSpec, Subrun};
use dandelion_registry::ELSEWHERE;
use dandelion_run::Callable;

use super::Remote;
use super::items::Hold;
use super::wire::{Answer, Request, Sets, encode};

impl Remote {
    /// `None` refuses: the asker then turns to another worker.
    pub(super) async fn serve(&self, executor: &Arc<Executor>, request: Request) -> Option<Bytes> {
        match request {
            Request::CatchUp => {
                self.on_change(executor).await;
                Some(Bytes::new())
            }
            Request::Call { records, name, inputs, seed, time } => {
                self.serve_call(executor, records, &name, inputs, Preset { seed, time }).await
            }
            Request::Fetch(id, range) => {
                let item = self.items.get(ObjectId::from_bytes(id))?;
                // The item may be on disk. The usual blocking pool is not used, since all its
                // threads may be waiting for the asker's.
                let read = move || item.data().get(range).map(Bytes::copy_from_slice);
                tokio::task::spawn_blocking(read).await.ok()?
            }
            Request::InUse(age) => {
                Some(executor.objects.in_use(age).iter().flat_map(|id| *id.as_bytes()).collect())
            }
            Request::OldestRun => Some(encode(&(self.me, executor.references.oldest()))),
            Request::Referenced(oldest) => {
                let own = oldest.into_iter().find(|&(worker, _)| worker == self.me);
                Some(encode(&executor.references.since(own.map_or(1, |(_, run)| run))))
            }
            Request::Search(question) => executor.answer(question).await.ok(),
            Request::Release(id) => {
                self.items.release(ObjectId::from_bytes(id));
                None
            }
        }
    }

    async fn serve_call(
        &self,
        executor: &Arc<Executor>,
        records: Bytes,
        name: &str,
        inputs: Sets,
        preset: Preset,
    ) -> Option<Bytes> {
        let mut permit = executor.runs.reservation();
        permit.grow(1).ok()?;
        let version = executor.versions.adopt(records).await.ok()?;
        let entry = version
            .catalog
            .get(name)
            .filter(|it| it.backend().is_some_and(|index| index != ELSEWHERE))?;
        let inputs = self
            .receive(executor, inputs, None)
            .await
            .filter(|it| it.len() == entry.inputs.len())?;
        let spec = RunSpec::new(version.catalog.clone(), entry.clone());
        let Subrun { result, backend, engine_time, reading, printed } =
            executor.subrun(&spec, inputs.into(), Reach::Here, Some(preset)).await.ok()?;
        let result = match result {
            Ok(outputs) => {
                let (outputs, holds) = self.send(&outputs).await?;
                holds.into_iter().for_each(Hold::leave_to_the_peer);
                Ok(outputs)
            }
            // An input that cannot be had here is no fault of the function's.
            Err(error) if error.code().is_caught() && error.code() != Code::NotFound => {
                Err((&error).into())
            }
            Err(_) => return None,
        };
        self.calls_served.fetch_add(1, Relaxed);
        let backend = backend.unwrap_or_default().into();
        Some(encode(&Answer { backend, elapsed: engine_time, result, reading, printed }))
    }
}
