//! The I/O calls of a message's deliveries: their idempotency keys, and their results across a deployment.
//!
//! While the code stays the same, a delivery finds the calls of earlier ones by id, in its `history`. New
//! code may give a call another id, or its id to another call. So the calls that older code made are
//! matched by function and inputs, one to one. A result that is found so is copied to the run's own log.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use blake3::Hasher;
use dandelion_data::{Error, Object, ObjectId};
use dandelion_executor::Executor;
use dandelion_store::objects::Objects;
use dandelion_store::state::{
    Effect, Origin, Run, RunId, RunStep, State, StateError, StoredContent, StoredItem, StoredSets,
};
use parking_lot::Mutex;

use crate::durable::Durable;
use crate::inheritance::{Log, is_effect};

/// How much of an object is hashed at a time.
const CHUNK: usize = 4 << 20;

/// A hash of a call's function and inputs.
type Digest = u128;

pub(crate) struct Deliveries {
    /// The run of the first delivery. Every idempotency key begins with its id.
    pub first: RunId,
    calls: Mutex<Calls>,
    /// The run of the present delivery.
    run: RunId,
    state: State,
    /// The effects that this attempt has begun, each with the number of steps that were logged by then.
    begun: Mutex<HashMap<u128, u64>>,
}

/// What the deliveries so far have made of one call.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    /// The rest of its idempotency key.
    pub key: u128,
    /// The run and the number of the step, if that is inherited.
    pub result: Option<(RunId, u64)>,
    /// Its place among all steps, if it has been logged.
    order: Option<usize>,
}

#[derive(Default)]
struct Calls {
    by_id: HashMap<(Digest, u128), Call>,
    /// The ids of the calls of older code that nothing has been matched with, by their order.
    unmatched: BTreeMap<(Digest, usize), u128>,
    /// Whether keys are just ids, as they are in a run of an earlier release. Otherwise they cover the
    /// digest too, so that a request which new code has changed is not taken for the old one.
    has_plain_keys: bool,
}

impl Deliveries {
    /// The deliveries of a run's message, if it has one.
    pub async fn of(executor: &Arc<Executor>, id: RunId, run: &Run) -> Result<Option<Self>, Error> {
        if run.origin.message().is_none() {
            return Ok(None);
        }
        let (reader, may_block) = (executor.clone(), run.origin.previous().is_some());
        executor
            .state
            .background()
            .run_if(may_block, move || Self::read(&reader, id).map(Some))
            .await
    }

    /// Rebuilds the table of calls from the logs of the earlier deliveries.
    fn read(executor: &Executor, id: RunId) -> Result<Self, Error> {
        let runs = executor.state.read_local(|view| view.deliveries(id))?;
        let (first, Run { origin, pinned_version: version, .. }) = &runs[0];
        let has_plain_keys = matches!(origin, Origin::QueueV1(_));
        let (mut calls, mut version, mut order) =
            (Calls { has_plain_keys, ..Calls::default() }, version, 0);
        let is_redeployed = runs.iter().any(|(_, run)| run.pinned_version != *version);
        for (id, run) in runs.iter().filter(|_| is_redeployed) {
            if *std::mem::replace(&mut version, &run.pinned_version) != run.pinned_version {
                calls.redeploy();
            }
            let mut steps = Vec::new();
            let log = executor.state.read_local(|view| Log::read(view, *id))?;
            for (index, is_inherited) in (0..).zip(log.inherited()) {
                let (step_id, step) =
                    executor.state.read_local(|view| view.nth_step(*id, index))?;
                let digest = digest(&executor.objects, &step.function, &step.inputs)?;
                steps.push((digest, step_id, is_inherited.then_some((*id, index)), order));
                order += 1;
            }
            // A call that has kept its id goes first, in whatever order the two were logged.
            steps.sort_by_key(|&(digest, id, ..)| !calls.by_id.contains_key(&(digest, id)));
            for (digest, id, result, order) in steps {
                let Call { key, result: earlier, .. } = calls.take(digest, id);
                let call = Call { key, result: result.or(earlier), order: Some(order) };
                calls.by_id.insert((digest, id), call);
            }
        }
        let (state, begun) = (executor.state.clone(), Mutex::default());
        Ok(Self { first: *first, calls: calls.into(), run: id, state, begun })
    }

    /// Looks up a call that is not in the run's history. Ask once for each `id`.
    pub async fn take(
        &self,
        objects: &Objects,
        id: u128,
        function: &str,
        inputs: &StoredSets,
    ) -> Result<Call, Error> {
        if is_effect(function, inputs) {
            let logged = self.state.read_local(|view| view.count_steps(self.run))?;
            self.begun.lock().insert(id, logged);
        }
        let digest = if inputs.objects().next().is_some() {
            let (objects, function, inputs) =
                (objects.clone(), function.to_owned(), inputs.clone());
            self.state.background().run(move || digest(&objects, &function, &inputs)).await?
        } else {
            digest(objects, function, inputs)?
        };
        Ok(self.calls.lock().take(digest, id))
    }

    /// Logs what the next delivery needs to know of an attempt that has failed for good.
    pub async fn log_cut(self, durable: &Durable) -> Result<(), StateError> {
        let run = self.run;
        let log = self.state.read_large(move |view| Log::read(view, run)).await?;
        let Some((id, step)) = log.last_step(self.begun.into_inner()) else { return Ok(()) };
        let step = RunStep { run, owner: durable.owner, id, step, takes_reply: false };
        durable.commit(Effect::Nothing, Some(step.into()), false).await.map(drop)
    }
}

impl Calls {
    fn redeploy(&mut self) {
        let logged = |(&(digest, id), call): (&_, &Call)| Some(((digest, call.order?), id));
        self.unmatched = self.by_id.iter().filter_map(logged).collect();
        self.has_plain_keys = false;
    }

    /// The equal call with this `id`, or else the earliest that is unmatched, or else a new one. A call
    /// that takes another's place leaves its own key there, so no two ever have the same.
    fn take(&mut self, digest: Digest, id: u128) -> Call {
        let key = if self.has_plain_keys { id } else { id ^ digest };
        let own = self.by_id.remove(&(digest, id));
        let own = own.unwrap_or(Call { key, result: None, order: None });
        let earliest = self.unmatched.range((digest, 0)..=(digest, usize::MAX)).next();
        let order = own.order.or(earliest.map(|(&(_, order), _)| order));
        match order.and_then(|order| self.unmatched.remove(&(digest, order))) {
            Some(other) if other != id => self.by_id.insert((digest, other), own).unwrap_or(own),
            _ => own,
        }
    }
}

/// A hash of a call, which is the same wherever its bytes are kept. Idempotency keys depend on it,
/// so it is part of the stored format.
fn digest(objects: &Objects, function: &str, inputs: &StoredSets) -> Result<Digest, Error> {
    let mut hasher = Hasher::new_keyed(blake3::hash(function.as_bytes()).as_bytes());
    for set in &inputs.sets {
        hasher.update(&set.len().to_le_bytes());
        for StoredItem { name, key, content } in set {
            hasher.update(&key.map_or(u64::MAX, u64::from).to_le_bytes());
            hasher.update(&name.len().to_le_bytes()).update(name.as_bytes());
            hasher.update(&hash(objects, content)?);
        }
    }
    let mut digest = [0; 16];
    hasher.finalize_xof().fill(&mut digest);
    Ok(Digest::from_le_bytes(digest))
}

fn hash(objects: &Objects, content: &StoredContent) -> Result<[u8; 32], Error> {
    let (id, range) = match content {
        StoredContent::Bytes(bytes) => return Ok(blake3::hash(bytes).into()),
        StoredContent::Object(id, range) => (id, range),
    };
    let (object, mut hasher) = (objects.get(ObjectId::from_bytes(*id))?, Hasher::new());
    if *range == (0..object.size()) {
        return Ok(*id);
    }
    for start in range.clone().step_by(CHUNK) {
        hasher.update(object.load(start..range.end.min(start.saturating_add(CHUNK)))?.data());
    }
    Ok(hasher.finalize().into())
}
