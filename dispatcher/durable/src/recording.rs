//! A durable run as one file, with its code and its objects, and the replay of such a file.
//!
//! After a line that names the format come parts. Each has a letter for its kind, its length in 8
//! little-endian bytes, and its bytes: first the head, then steps, files of code and objects, and an
//! empty part last. The head and the steps are in postcard's encoding, as in the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use dandelion_buffers::Draft;
use dandelion_data::{Bytes, Code, Error, Item, Object};
use dandelion_dsl::graph::Port;
use dandelion_executor::{Executor, Outcome, RunSpec, load};
use dandelion_io_functions::state::open_stored;
use dandelion_store::state::{RunId, Status, Step, StoredError, StoredSets};
use serde::{Deserialize, Serialize};

use crate::durable::Durable;
use crate::history::history;
use crate::journal::{Attempt, Logged};
use crate::watcher::{ReplayedStep, Watcher, step};

/// Format 2 may have steps for time and randomness, and is otherwise the same as format 1.
const FORMAT: &[u8] = b"Dandelion recording 2\n";
const FORMAT_1: &[u8] = b"Dandelion recording 1\n";

const HEAD: u8 = b'H';
const STEP: u8 = b'S';
const FILE: u8 = b'F';
const OBJECT: u8 = b'O';
const END: u8 = b'.';

#[derive(Serialize, Deserialize)]
struct Head {
    id: RunId,
    name: String,
    shards: usize,
    records: Bytes,
    inputs: StoredSets,
    /// `None` unless it has succeeded or failed.
    result: Option<Result<StoredSets, StoredError>>,
}

/// What came of a replay.
pub struct Replay {
    /// The outputs that the run declares.
    pub ports: Vec<Port>,
    /// What the replay gave.
    pub result: Result<Outcome, Error>,
    /// Whether that is what came of the run. `None` if the run had no result.
    pub is_same: Option<bool>,
}

impl Durable {
    /// The recording of a run, as far as that has got.
    pub async fn recording(self: &Arc<Self>, id: RunId) -> Result<Item, Error> {
        self.describe(id).await?;
        let executor = self.executor.clone();
        self.executor.state.background().run(move || record(&executor, id)).await
    }

    /// Repeats a recorded run with no I/O, and gives `watcher` each call as it ends. Last come the steps
    /// that an `or else` has made needless. It adds the recording's objects to its own, and blocks.
    pub async fn replay(
        self: &Arc<Self>,
        recording: Bytes,
        watcher: &(dyn Fn(ReplayedStep) + Sync),
    ) -> Result<Replay, Error> {
        let (executor, parts) = (&self.executor, parts(&recording)?);
        let of = |kind| parts.iter().filter(move |part| part.0 == kind).map(|part| part.1.clone());
        let head: Head = decode(&of(HEAD).next().unwrap_or_default())?;
        let steps: Vec<(u128, Step)> = of(STEP).map(|it| decode(&it)).collect::<Result<_, _>>()?;
        let _objects = executor.objects.put(&of(OBJECT).map(Item::new).collect::<Vec<_>>())?;
        let catalog = executor
            .registry
            .restore_recording(head.records, &of(FILE).collect::<Vec<_>>())?
            .catalog;
        let entry =
            catalog.get(&head.name).ok_or_else(|| unreadable("its code is missing"))?.clone();
        let sets = |stored| Ok::<_, Error>(open_stored(&executor.objects, stored)?);
        let inputs = Some(sets(head.inputs)?).filter(|it| it.len() == entry.inputs.len());
        let inputs = inputs.ok_or_else(|| unreadable("it is damaged"))?;

        let watcher = Watcher(watcher);
        let mut journal =
            Attempt::new(self, head.id, head.shards.max(1), false).watched_by(&watcher);
        for (id, step) in &steps {
            journal.load_step(*id, &step.function, Logged::Here(step.clone().into()))?;
        }
        let spec = RunSpec::new(catalog.clone(), entry);
        let result = executor.run(&spec, inputs.into(), Some(&journal)).await;
        let result = result.and_then(|outcome| spec.check(outcome));
        for (_, Step { function, inputs, result }) in
            steps.into_iter().filter(|it| !journal.has_reached(it.0))
        {
            let result = result.map_err(Error::from).and_then(sets);
            watcher.0(step(
                &function,
                catalog.get(&function).map(|it| &**it),
                sets(inputs)?,
                result,
            ));
        }
        let is_same = match (head.result, &result) {
            (None, _) => None,
            (Some(Ok(recorded)), Ok(outcome)) => {
                let mut recorded = sets(recorded)?;
                load(recorded.iter_mut().collect(), &executor.buffers).await?;
                Some(outcome.outputs().map(|(_, set)| set).eq(&recorded))
            }
            (Some(Err(recorded)), Err(error)) => Some(recorded.code == error.code().as_str()),
            _ => Some(false),
        };
        Ok(Replay { ports: spec.entry.outputs.clone(), result, is_same })
    }
}

fn record(executor: &Executor, id: RunId) -> Result<Item, Error> {
    let (run, inputs, result) = executor.state.read_local(|view| {
        let run = view.run(id)?;
        let has_result = run.end.is_some_and(|(_, status)| status != Status::Cancelled);
        Ok((run, view.inputs(id)?, has_result.then(|| view.result(id)).transpose()?))
    })?;
    let version = executor.versions.get(&run.pinned_version)?;
    let mut objects: BTreeSet<_> =
        inputs.objects().chain(result.iter().flatten().flat_map(StoredSets::objects)).collect();
    let mut draft = Draft::new(&executor.buffers, 0);
    draft.append(FORMAT)?;
    let mut add = |kind: u8, bytes: &[u8]| {
        let parts = [&[kind][..], &(bytes.len() as u64).to_le_bytes(), bytes];
        Ok::<_, Error>(parts.into_iter().try_for_each(|part| draft.append(part))?)
    };
    let (name, shards, records) = (run.name, run.shards, version.records.clone());
    add(HEAD, &encode(&Head { id, name, shards, records, inputs, result })?)?;
    for past in history(executor, id)? {
        let step = executor.state.read_local(|view| view.nth_step(past.run, past.index))?;
        objects.extend(step.1.stored_sets().flat_map(StoredSets::objects));
        add(STEP, &encode(&step)?)?;
    }
    version.for_each_file(|file| add(FILE, file))?;
    for id in objects {
        add(OBJECT, executor.objects.get(id)?.load(0..usize::MAX)?.data())?;
    }
    add(END, &[])?;
    Ok(draft.finish()?)
}

fn parts(recording: &Bytes) -> Result<Vec<(u8, Bytes)>, Error> {
    let other = || unreadable("it is not one, or is from a newer release");
    let body = [FORMAT, FORMAT_1].into_iter().find_map(|format| recording.strip_prefix(format));
    let (mut rest, mut parts) = (body.ok_or_else(other)?, Vec::new());
    while let Some((&[kind, ref length @ ..], after)) = rest.split_first_chunk::<9>()
        && let Some((part, after)) = after.split_at_checked(usize::from_le_bytes(*length))
    {
        if kind == END {
            return Ok(parts);
        }
        parts.push((kind, recording.slice_ref(part)));
        rest = after;
    }
    Err(unreadable("it is cut short"))
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    postcard::to_stdvec(value).map_err(|error| Error::new(Code::Internal, error.to_string()))
}

fn decode<T: for<'a> Deserialize<'a>>(bytes: &[u8]) -> Result<T, Error> {
    postcard::from_bytes(bytes).map_err(|_| unreadable("it is damaged"))
}

fn unreadable(cause: &str) -> Error {
    let detail =
        format!("cannot read the recording: {cause}; save one with `dandelion runs export`");
    Error::new(Code::InvalidRequest, detail)
}
