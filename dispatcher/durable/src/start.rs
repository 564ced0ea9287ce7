//! Starts durable runs, and waits for their outcomes.

use dandelion_data::{Code, Error, Outputs};
use dandelion_executor::{Outcome, RunSpec, cache_key};
use dandelion_run::Callable;
use dandelion_store::state::{Effect, Origin, Reply, Run, RunId, Start, StoredSets, new_run_id};

use crate::durable::Durable;
use crate::pack::pack;

impl Durable {
    /// Starts a run, on inputs in their declared order, and returns once that is on disk. If a run that is
    /// still kept was started with the same `key` and inputs, this only gives its id.
    pub async fn start(
        &self,
        spec: &RunSpec,
        inputs: Outputs,
        key: Option<&str>,
    ) -> Result<RunId, Error> {
        let origin = match key {
            None => Origin::Request(None),
            Some(key) => {
                let hash = cache_key(blake3::hash(spec.entry.name.as_bytes()), &inputs).await;
                Origin::keyed(key, hash.into())?
            }
        };
        let id = self.start_for(spec, origin, inputs).await?;
        id.ok_or_else(|| Error::new(Code::Internal, "the run was not started"))
    }

    /// Waits for a durable run of it, and gives what a plain run would have. The run
    /// becomes urgent, so it does not queue behind other durable runs.
    pub async fn outcome_of(&self, spec: &RunSpec, id: RunId) -> Result<Outcome, Error> {
        self.table.make_urgent(id);
        self.wait_for_run(id).await?;
        let outputs = self.run_outputs(id).await;
        let trace = if outputs.is_ok() {
            self.executor.tracer.trace_of(id)
        } else {
            self.trace_of_failure(id).await
        };
        let (names, outputs): (Vec<_>, _) =
            outputs.map_err(|error| error.with_trace(trace))?.into_iter().unzip();
        if !spec.entry.outputs.iter().map(|port| &port.name).eq(&names) {
            let detail = format!(
                "`{}` had other outputs when the run {id} was started with that key; ask for that run",
                spec.entry.name
            );
            return Err(Error::new(Code::Conflict, detail));
        }
        Ok(spec.past_outcome(outputs, trace))
    }

    /// Stores the start of a run. `None` if there is nothing for a trigger to do after all.
    pub(crate) async fn start_for(
        &self,
        spec: &RunSpec,
        origin: Origin,
        inputs: Outputs,
    ) -> Result<Option<RunId>, Error> {
        spec.entry.check_runnable()?;
        let id = new_run_id()?;
        let packed = pack(&self.executor, id, &inputs).await?;
        let started = self.store_run(id, spec, origin, &packed.stored, Effect::Start).await?;
        if started == Some(id) {
            self.executor.add_to_usage(&inputs);
        }
        Ok(started)
    }

    /// Pins the code of a new run, and makes the change that `effect` gives for its start.
    pub(crate) async fn store_run(
        &self,
        id: RunId,
        spec: &RunSpec,
        origin: Origin,
        inputs: &StoredSets,
        effect: impl Fn(Box<Start>) -> Effect,
    ) -> Result<Option<RunId>, Error> {
        let executor = &*self.executor;
        let version = executor.versions.pin(&spec.catalog, &spec.entry)?;
        let run = Run {
            name: spec.entry.name.clone(),
            outputs: spec.entry.outputs.iter().map(|port| port.name.clone()).collect(),
            pinned_version: version.hash,
            shards: executor.max_shards,
            origin,
            created: 0,
            end: None,
        };
        // The records of the version are sent only if the state turns out not to have them.
        for records in [None, Some(version.records.clone())] {
            let start =
                Start { id, run: run.clone(), owner: self.owner, inputs: inputs.clone(), records };
            if let Reply::Run(id) = executor.state.change(effect(Box::new(start))).await? {
                return Ok(id);
            }
        }
        Ok(None)
    }
}
