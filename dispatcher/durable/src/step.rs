//! The log record of a step that is being made.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dandelion_data::Set;
use dandelion_executor::StepLog;
use dandelion_io_functions::Committed;
use dandelion_store::state::{
    Effect, Reply, RunId, RunStep, StateError, Step, StoredError, StoredSets,
};
use futures_util::future::BoxFuture;

use crate::awaits::Awaits;
use crate::durable::Durable;
use crate::pack::pack;

/// Where one attempt writes its steps.
pub(crate) struct LogWriter {
    pub durable: Arc<Durable>,
    pub run: RunId,
    /// Whether only one step is on its way to the log.
    pub has_one_step: AtomicBool,
    pub awaits: Awaits,
}

pub(crate) struct PendingStep {
    writer: Arc<LogWriter>,
    id: u128,
    /// The two parts of its idempotency key.
    pub key: (RunId, u128),
    function: String,
    pub inputs: StoredSets,
    is_logged: AtomicBool,
}

impl LogWriter {
    pub fn step(self: &Arc<Self>, id: u128, function: &str, inputs: StoredSets) -> PendingStep {
        let (writer, key, function) = (self.clone(), (self.run, id), function.into());
        PendingStep { writer, id, key, function, inputs, is_logged: false.into() }
    }
}

impl PendingStep {
    pub fn is_logged(&self) -> bool {
        self.is_logged.load(Relaxed)
    }

    /// Makes a change and logs the step, both or neither. With no `result`, the state's reply is logged as that.
    pub async fn log(
        &self,
        effect: Effect,
        result: Option<Result<StoredSets, StoredError>>,
    ) -> Result<Reply, StateError> {
        let LogWriter { durable, run, has_one_step, .. } = &*self.writer;
        let (takes_reply, result) = (result.is_none(), result.unwrap_or(Ok(StoredSets::default())));
        let step = Step { function: self.function.clone(), inputs: self.inputs.clone(), result };
        let step = RunStep { run: *run, owner: durable.owner, id: self.id, step, takes_reply };
        let reply = durable.commit(effect, Some(step.into()), has_one_step.load(Relaxed)).await?;
        self.is_logged.store(true, Relaxed);
        Ok(reply)
    }
}

impl StepLog for PendingStep {
    /// It is also the same in every delivery of a message.
    fn idempotency_key(&self) -> String {
        format!("{}-{:032x}", self.key.0, self.key.1)
    }

    fn commit<'a>(
        &'a self,
        effect: Effect,
        outputs: Option<&'a [Set]>,
    ) -> BoxFuture<'a, Committed> {
        Box::pin(async move {
            let Some(outputs) = outputs else { return Ok(self.log(effect, None).await) };
            let packed = pack(&self.writer.durable.executor, self.writer.run, outputs).await?;
            Ok(self.log(effect, Some(Ok(packed.stored.clone()))).await)
        })
    }

    fn take_signal<'a>(&'a self, name: &'a str, timeout: Duration) -> BoxFuture<'a, Committed> {
        let log = |effect| self.log(effect, None);
        Box::pin(async move { Ok(self.writer.awaits.take(self.id, (name, timeout), log).await) })
    }
}
