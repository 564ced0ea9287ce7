//! A registered compute function: its settings, its code, and where it runs.

use std::sync::Arc;

use dandelion_compute_drivers::{Function, StartUp, WritableCode};
use dandelion_data::Error;
use dandelion_libc::python;
use dandelion_run::Bindings;

use crate::config::{FunctionConfig, Runtime};
use crate::deployment::{self, Deployment};
use crate::errors::invalid_function;
use crate::implementation::Implementation;
use crate::placement::{ALONE, Backends, Placement};
use crate::secrets::Filled;
use crate::snapshots;

/// A function that engines run.
pub struct ComputeFunction {
    /// Its settings.
    pub config: FunctionConfig,
    /// `None` only in a durable run that began under the first release.
    pub(crate) deployment: Option<Deployment>,
    /// The stand-ins that it is given for secrets.
    pub(crate) stand_ins: Vec<String>,
    /// At least one, and at most one for each machine. All have the same app's files.
    pub(crate) implementations: Vec<Implementation>,
    /// The implementation in use, as engines see it.
    pub function: Arc<Function>,
    /// Where it runs. This is an error only if it was registered on a worker with other backends or
    /// secrets.
    pub placement: Result<Placement, Error>,
    pub(crate) bindings: Option<Bindings>,
}

impl ComputeFunction {
    pub(crate) fn new(
        name: &str,
        config: FunctionConfig,
        deployment: Option<Deployment>,
        implementations: Vec<Implementation>,
        backends: &Backends,
    ) -> Self {
        let mut interface = deployment::interface(name, &config, deployment.as_ref());
        let filled = backends
            .secrets
            .fill(name, &mut interface)
            .map_err(|reason| invalid_function(name, reason));
        let Filled { stand_ins, has_values } = filled.clone().unwrap_or_default();
        let placement = filled.and_then(|_| backends.place(name, &config, &implementations));
        interface.writable_code = match &placement {
            Ok(placement) if placement.name == ALONE => WritableCode::Always,
            Ok(placement) if placement.fallback.is_some() => WritableCode::OnDemand,
            _ => WritableCode::Never,
        };
        let Implementation { description, code } = in_use(&implementations, &placement).clone();
        // The first release linked the runtime into a static interpreter.
        if config.runtime == Some(Runtime::Python) && description.facts.is_dynamic {
            let warms_up = interface.start_up == StartUp::Script;
            let is_sealed = interface.writable_code == WritableCode::Never;
            python::add_variables(&mut interface.environment, warms_up, is_sealed);
        }
        // A secret's value would be in the snapshot, and must not reach the disk.
        let files = backends.snapshots.as_ref().filter(|_| !has_values);
        let store = files.and_then(|files| snapshots::store(files, &description, &interface));
        let function = Arc::new(
            Function::new(code, interface, config.timeout)
                .with_snapshot_store(store)
                .in_pool(backends.pool.clone())
                .with_buffers(backends.buffers.clone()),
        );
        let bindings = config.reference.bindings(&config.inputs);
        Self { config, deployment, stand_ins, implementations, function, placement, bindings }
    }

    /// The index and the name of the backend that its calls go to now.
    #[inline]
    pub fn backend(&self) -> Option<(usize, &'static str)> {
        let placement = self.placement.as_ref().ok()?;
        let moved = placement.fallback.filter(|_| self.function.latest().unshareable().is_some());
        Some(moved.map_or((placement.index, placement.name), |index| (index, ALONE)))
    }

    /// Why it does not run on a faster backend, or on any.
    pub(crate) fn note(&self) -> Option<String> {
        match (&self.placement, self.function.latest().unshareable()) {
            (Err(error), _) => Some(error.to_string()),
            (Ok(placement), None) => placement.note.clone(),
            (Ok(Placement { name, .. }), Some(reason)) => {
                Some(format!("`{name}` cannot hold it, because {reason}"))
            }
        }
    }

    /// The implementation that runs here, or the first if none does.
    pub(crate) fn in_use(&self) -> &Implementation {
        in_use(&self.implementations, &self.placement)
    }
}

fn in_use<'a>(
    all: &'a [Implementation],
    placement: &Result<Placement, Error>,
) -> &'a Implementation {
    &all[placement.as_ref().map_or(0, |placement| placement.implementation)]
}
