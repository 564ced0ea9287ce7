//! `record = "failures"`: the journal of a plain run. It is kept in memory, and is stored as an ended run only if the run fails.

use dandelion_compute_drivers::Preset;
use dandelion_data::units::Size;
use dandelion_data::{Code, Error, Item, Outputs, Reservation, Set};
use dandelion_executor::{Delivery, IoRequest, Journal, Outcome, Reading, RunSpec};
use dandelion_registry::Entry;
use dandelion_store::state::{Effect, Origin, RunId, Step, StoredError, StoredSets, new_run_id};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::durable::Durable;
use crate::implicit::ImplicitLog;
use crate::markers::{CATCH, IMPLICIT};
use crate::pack::pack;

/// The most steps of a recording, and the most bytes. It also takes no more than this fraction of the data budget.
const MAX_STEPS: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;
const BUDGET_DIVISOR: usize = 4;

struct Recorder<'a> {
    durable: &'a Durable,
    spec: &'a RunSpec,
    implicit: ImplicitLog,
    /// `None` once it has grown too large.
    kept: Mutex<Option<Kept>>,
}

struct Kept {
    inputs: Vec<Set>,
    steps: Vec<(u128, KeptStep)>,
    size: usize,
    reservation: Reservation,
}

enum KeptStep {
    Call { function: String, inputs: Vec<Set>, result: Result<Vec<Set>, StoredError> },
    Marker(Step),
}

impl Durable {
    /// Makes a plain run. If it fails, its trace names a run that can be replayed.
    pub async fn run_recorded(&self, spec: &RunSpec, inputs: Outputs) -> Result<Outcome, Error> {
        let (size, reservation) = (weight(&inputs), self.executor.budget.reservation());
        let kept = Some(Kept { inputs: inputs.to_vec(), steps: Vec::new(), size, reservation });
        let recorder =
            Recorder { durable: self, spec, implicit: ImplicitLog::default(), kept: kept.into() };
        self.executor.run(spec, inputs, Some(&recorder)).await
    }
}

impl Recorder<'_> {
    fn add(&self, id: u128, size: usize, step: KeptStep) {
        let most = MAX_BYTES.min(self.durable.executor.budget.limit() / BUDGET_DIVISOR);
        self.kept.lock().take_if(|kept| {
            kept.size += size;
            kept.steps.push((id, step));
            kept.size > most || kept.steps.len() > MAX_STEPS || kept.reservation.grow(size).is_err()
        });
    }

    fn add_marker(
        &self,
        id: u128,
        function: &str,
        inputs: StoredSets,
        result: Result<StoredSets, StoredError>,
    ) {
        let size = inputs.weight() + result.as_ref().map_or_else(error_weight, |_| 0);
        self.add(id, size, KeptStep::Marker(Step { function: function.into(), inputs, result }));
    }

    async fn add_readings(&self) -> Result<(), Error> {
        let add = |inputs| async {
            self.add_marker(fastrand::u128(..), IMPLICIT, inputs, Ok(StoredSets::default()));
            Ok(())
        };
        self.implicit.flush(add).await
    }

    /// `None` if the rations are spent.
    async fn store(&self, error: &Error) -> Result<Option<RunId>, Error> {
        self.add_readings().await?;
        let Some(Kept { inputs, steps, size, reservation: _held }) =
            self.kept.lock().take().filter(|it| it.size <= MAX_BYTES)
        else {
            let detail = format!(
                "it has over {} or {MAX_STEPS} steps, or the data budget is short",
                Size::of(MAX_BYTES)
            );
            return Err(Error::new(Code::LimitExceeded, detail));
        };
        if !self
            .durable
            .rations
            .lock()
            .take(&self.spec.entry.name, size + error_weight(&error.into()))
        {
            return Ok(None);
        }
        // Packed together, they make at most one object.
        let (id, mut all) = (new_run_id()?, inputs.clone());
        for (_, step) in &steps {
            if let KeptStep::Call { inputs, result, .. } = step {
                all.extend(inputs.iter().chain(result.iter().flatten()).cloned());
            }
        }
        let mut packed = pack(&self.durable.executor, id, &all).await?;
        let (mut sets, backing_object) =
            (std::mem::take(&mut packed.stored.sets).into_iter(), packed.stored.backing_object);
        let mut next = |own: &[Set]| StoredSets {
            sets: sets.by_ref().take(own.len()).collect(),
            backing_object,
        };
        let inputs = next(&inputs);
        let steps = Vec::from_iter(steps.into_iter().map(|(id, step)| match step {
            KeptStep::Marker(step) => (id, step),
            KeptStep::Call { function, inputs, result } => {
                (id, Step { function, inputs: next(&inputs), result: result.map(|it| next(&it)) })
            }
        }));
        let effect = |start| Effect::Record { start, steps: steps.clone(), error: error.into() };
        self.durable.store_run(id, self.spec, Origin::Recorded, &inputs, effect).await
    }
}

impl Journal for Recorder<'_> {
    fn durable_run(&self) -> Option<&RunId> {
        None
    }

    fn keep_failure<'a>(&'a self, error: &'a Error) -> BoxFuture<'a, Option<RunId>> {
        Box::pin(async move {
            if error.code() == Code::Overloaded {
                return None;
            }
            let name = &self.spec.entry.name;
            self.store(error)
                .await
                .map_err(|it| tracing::warn!("a failed run of `{name}` is not recorded: {it}"))
                .ok()?
        })
    }

    fn shards(&self) -> usize {
        self.durable.executor.max_shards
    }

    fn call<'a>(
        &'a self,
        id: u128,
        request: IoRequest<'a>,
        _: Option<&'a Entry>,
    ) -> BoxFuture<'a, Result<Vec<Set>, Error>> {
        Box::pin(async move {
            let (function, inputs) = (request.callee.name.clone(), request.inputs.clone());
            let made = request.make().await;
            let result = made.as_ref().cloned().map_err(StoredError::from);
            let size = weight(&inputs) + result.as_deref().map_or_else(error_weight, weight);
            self.add(id, size, KeptStep::Call { function, inputs, result });
            made
        })
    }

    fn log_catch(&self, id: u128, error: Error) -> BoxFuture<'_, Result<(), Error>> {
        self.add_marker(id, CATCH, StoredSets::default(), Err((&error).into()));
        Box::pin(async { Ok(()) })
    }

    fn note_delivery(&self, id: u128, delivery: &Delivery) {
        self.implicit.note_delivery(id, delivery);
    }

    fn preset(&self, id: u128) -> Preset {
        self.implicit.preset(id)
    }

    fn note_reading(&self, id: u128, reading: Reading) {
        self.implicit.note(id, reading);
    }

    fn flush_readings_if_full(&self) -> Option<BoxFuture<'_, Result<(), Error>>> {
        self.implicit.is_full().then(|| Box::pin(self.add_readings()) as _)
    }
}

fn weight(sets: &[Set]) -> usize {
    sets.iter().flatten().map(|item| Item::OVERHEAD + item.name().len() + item.data().len()).sum()
}

fn error_weight(error: &StoredError) -> usize {
    error.detail.len() + error.stderr.as_ref().map_or(0, String::len)
}
