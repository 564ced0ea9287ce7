//! One call of an I/O function, and the handle that the built-in ones are given.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_data::{Code, Error, Set};
use dandelion_io_functions::state::sleep_until;
use dandelion_io_functions::{Callee, Committed, Environment, RunHandle};
use dandelion_registry::{Catalog, Entry, Io};
use dandelion_store::objects::Objects;
use dandelion_store::state::{Effect, State, millis};
use futures_util::future::BoxFuture;

use super::Reach;
use super::journal::StepLog;
use crate::executor::Executor;
use crate::load::load;
use crate::logs::TraceIds;
use crate::spec::RunSpec;
use crate::trace::{Identity, Parent};

/// An I/O call that is ready to be made.
pub struct IoRequest<'a> {
    pub(super) executor: &'a Arc<Executor>,
    pub(super) catalog: &'a Arc<Catalog>,
    /// What it calls.
    pub callee: &'a Entry,
    /// The same, as an I/O function.
    pub io: &'a Io,
    /// A set for each input.
    pub inputs: Vec<Set>,
    /// Whether a logged result may answer it only if the logged inputs are the same, since a function's code has
    /// asked for it.
    pub must_match: bool,
    pub(super) parent: Option<Parent>,
    /// Its run's, if it calls functions itself.
    pub(super) identity: Option<&'a Identity<'a>>,
}

struct Handle {
    catalog: Arc<Catalog>,
    log: Option<Arc<dyn StepLog>>,
    executor: Arc<Executor>,
    /// What was invoked, and the ids under which the functions that it calls print.
    identity: Option<(String, TraceIds)>,
}

impl IoRequest<'_> {
    /// Makes the call once. A durable run passes the call's `log` record.
    pub async fn attempt(&self, log: Option<Arc<dyn StepLog>>) -> Result<Vec<Set>, Error> {
        let &Self { executor, catalog, callee, io: Io { function, properties }, .. } = self;
        let (name, mut inputs) = (&callee.name, self.inputs.clone());
        if !properties.takes_references {
            load(inputs.iter_mut().collect(), &executor.buffers).await?;
        }
        let idempotency_key = log.as_ref().map(|log| log.idempotency_key());
        let mut environment = Environment::new(executor.buffers.clone());
        if !function.secrets().is_empty() {
            // The stand-in for a secret may come through a queue, from a function that this run's
            // catalog does not have.
            let current = executor.registry.catalog();
            environment.stand_ins = vec![catalog.stand_ins.clone(), current.stand_ins.clone()];
        }
        if properties.uses_state() {
            let identity = self.identity.map(|it| (it.name.into(), it.ids_for_lines()));
            let handle =
                Handle { catalog: catalog.clone(), log, executor: executor.clone(), identity };
            environment.run = Some(Box::new(handle));
        }
        let mut call = environment.call(inputs);
        call.idempotency_key = idempotency_key;
        call.traceparent = self.parent.as_ref().map(Parent::to_string);
        call.tracestate = self.parent.as_ref().and_then(|it| it.state.as_deref()).map(String::from);
        let outputs = function.call(call).await.map_err(|error| error.into_error(name))?;
        let (given, declared) = (outputs.len(), callee.outputs.len());
        if given != declared {
            let detail = format!("`{name}` gave {given} outputs, and declares {declared}");
            return Err(Error::new(Code::Internal, detail).of_function(name));
        }
        Ok(outputs)
    }

    /// If the run must wait before it gets these `outputs`: until when, in milliseconds since 1970.
    pub fn wake_at(&self, outputs: &[Set]) -> Option<u64> {
        let time = self.io.function.wake_at(outputs).filter(|_| self.io.properties.is_timer)?;
        Some(millis(time.duration_since(UNIX_EPOCH).ok()?))
    }

    /// Makes the call for a run that is not durable.
    pub async fn make(self) -> Result<Vec<Set>, Error> {
        let outputs = self.attempt(None).await?;
        if let Some(time) = self.wake_at(&outputs) {
            sleep_until(time).await;
        }
        Ok(outputs)
    }
}

impl RunHandle for Handle {
    fn state(&self) -> &State {
        &self.executor.state
    }

    fn objects(&self) -> &Objects {
        &self.executor.objects
    }

    fn is_durable(&self) -> bool {
        self.log.is_some()
    }

    fn commit<'a>(
        &'a self,
        effect: Effect,
        outputs: Option<&'a [Set]>,
    ) -> BoxFuture<'a, Committed> {
        match &self.log {
            Some(log) => log.commit(effect, outputs),
            None => Box::pin(async { Ok(self.state().change(effect).await) }),
        }
    }

    fn take_signal<'a>(
        &'a self,
        name: &'a str,
        timeout: Duration,
    ) -> Option<BoxFuture<'a, Committed>> {
        Some(self.log.as_ref()?.take_signal(name, timeout))
    }

    fn find(&self, name: &str) -> Option<Callee<'_>> {
        let entry = self.catalog.get(name).filter(|entry| entry.io().is_none())?;
        let effect = self.catalog.impure_callee(entry);
        Some(Callee { inputs: entry.inputs.len(), outputs: entry.outputs.len(), effect })
    }

    fn call<'a>(
        &'a self,
        name: &'a str,
        inputs: Vec<Set>,
    ) -> BoxFuture<'a, Result<Vec<Set>, Error>> {
        Box::pin(async move {
            let (catalog, reach) = (self.catalog.clone(), Reach::HereIfAble);
            let spec = RunSpec::named(catalog, name)?;
            let inputs = inputs.into_iter().take(spec.entry.inputs.len()).collect();
            let identity = self.identity.as_ref().map(|(name, ids)| Identity::with_ids(name, *ids));
            let call = self.executor.subrun_as(&spec, inputs, reach, None, identity.as_ref());
            Ok(call.await?.result?.into_vec())
        })
    }
}
