//! Prepares a new function or implementation: validates it, stores its code, and precompiles it.

use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::{Code, Facts, inspect};
use dandelion_data::archive::Files;
use dandelion_data::{Bytes, Error};
use dandelion_store::Store;

use crate::code::{InMemory, OnDisk};
use crate::config::{FunctionConfig, Runtime};
use crate::deployment::Deployment;
use crate::errors::invalid_function;
use crate::function::ComputeFunction;
use crate::implementation::{Description, Implementation};
use crate::placement::Backends;
use crate::python;
use crate::python::Seeding;

const ONE_SCRIPT: &str = "it is a script, which has no implementations for other machines; \
                          replace the whole function, or use another name";

/// A function as its author registers it.
pub(crate) struct NewFunction<'a> {
    pub name: &'a str,
    pub binary: &'a Bytes,
    /// Its binaries for other machines.
    pub others: &'a [Bytes],
    pub config: &'a FunctionConfig,
    pub files: Option<&'a Files>,
}

impl NewFunction<'_> {
    /// Code goes to `store`, or stays in memory if there is none.
    pub fn prepare(
        self,
        backends: &Backends,
        mut store: Option<&mut Store>,
    ) -> Result<ComputeFunction, Error> {
        let Self { name, binary: source, others, config, files } = self;
        let mut config = config.clone();
        if config.runtime == Some(Runtime::Python) {
            python::infer_inputs(source, &mut config);
        }
        config.check().map_err(|reason| invalid_function(name, reason))?;
        let (binary, archives) = match config.runtime {
            Some(_) if !others.is_empty() => return Err(invalid_function(name, ONE_SCRIPT)),
            Some(Runtime::Python) => python::program(name, source, files)?,
            None => {
                (source.clone(), files.iter().map(|files| files.archive("app").into()).collect())
            }
        };
        let archive_hashes: Vec<_> = archives.iter().map(hash_and_size).collect();
        let mut implementations: Vec<Implementation> = Vec::new();
        for binary in [&binary].into_iter().chain(others) {
            let facts = check_binary(name, binary, &config, files.is_some())?;
            if implementations.iter().any(|earlier| earlier.machine() == facts.machine) {
                let reason = format!("two of its binaries are built for {}", facts.machine);
                return Err(invalid_function(name, reason + "; give one for each machine"));
            }
            let (hash, size) = hash_and_size(binary);
            let script = config.runtime.map(|_| hash_and_size(source));
            let description =
                Description { hash, size, facts, archives: archive_hashes.clone(), script };
            let implementation = store_code(description, binary, &archives, store.as_deref_mut())?;
            implementations.push(precompile(name, implementation, backends)?);
        }

        let archives = if store.is_some() { Vec::new() } else { archives };
        let mut deployment = Deployment::new();
        let compute = ComputeFunction::new(
            name,
            config,
            Some(deployment),
            implementations,
            archives,
            backends,
        );
        let placement = compute.placement.as_ref().map_err(Error::clone)?;
        let backend = backends.working.get(placement.index);
        let check =
            || backend.map_or(Ok(Seeding::MayVary), |it| python::check(name, &compute, &**it));
        // Calls must not share a generator that the script seeds while it starts.
        if compute.config.runtime == Some(Runtime::Python) && check()? == Seeding::MayVary {
            deployment.seeds_at_start = true;
            let ComputeFunction { config, implementations, archives, .. } = compute;
            return Ok(ComputeFunction::new(
                name,
                config,
                Some(deployment),
                implementations,
                archives,
                backends,
            ));
        }
        Ok(compute)
    }
}

impl ComputeFunction {
    /// The same function, with `binary` as its implementation for that binary's machine.
    pub(crate) fn with_implementation(
        &self,
        name: &str,
        binary: &Bytes,
        backends: &Backends,
        store: Option<&mut Store>,
    ) -> Result<Self, Error> {
        if self.config.runtime.is_some() {
            return Err(invalid_function(name, ONE_SCRIPT));
        }
        let archives = self.in_use().description.archives.clone();
        let facts = check_binary(name, binary, &self.config, !archives.is_empty())?;
        let (hash, size) = hash_and_size(binary);
        let description = Description { hash, size, facts, archives, script: None };
        let new =
            precompile(name, store_code(description, binary, &self.archives, store)?, backends)?;

        let mut implementations = self.implementations.clone();
        match implementations.iter_mut().find(|old| old.machine() == new.machine()) {
            Some(old) => *old = new,
            None => implementations.push(new),
        }
        let (config, archives) = (self.config.clone(), self.archives.clone());
        let compute = Self::new(name, config, self.deployment, implementations, archives, backends);
        compute.placement.as_ref().map_err(Error::clone)?;
        Ok(compute)
    }
}

fn hash_and_size(bytes: &Bytes) -> (Hash, usize) {
    (blake3::hash(bytes), bytes.len())
}

/// Inspects a binary, and checks that the settings suit it.
fn check_binary(
    name: &str,
    binary: &[u8],
    config: &FunctionConfig,
    has_files: bool,
) -> Result<Facts, Error> {
    let facts = inspect(binary, &config.interface(name))
        .map_err(|reason| invalid_function(name, reason))?;
    if !facts.is_program && (config.is_for_a_program() || has_files) {
        let reason = "it is a bare function, which has no arguments, environment, standard input or files; \
                      leave those settings out, or give it a `main`";
        return Err(invalid_function(name, reason));
    }
    Ok(facts)
}

/// Lets a backend that compiles do so now, so that no call has to wait for it.
fn precompile(
    name: &str,
    it: Implementation,
    backends: &Backends,
) -> Result<Implementation, Error> {
    if let Some(backend) = backends.working.iter().find(|backend| backend.machine() == it.machine())
    {
        backend.precompile(&*it.code).map_err(|reason| invalid_function(name, reason))?;
    }
    Ok(it)
}

/// Writes the code to `store`, or keeps it in memory. `archives` may be empty if they are stored
/// already.
fn store_code(
    description: Description,
    binary: &Bytes,
    archives: &[Bytes],
    store: Option<&mut Store>,
) -> Result<Implementation, Error> {
    let fingerprint = description.fingerprint();
    let (binary, archives) = (binary.clone(), archives.into());
    let code = InMemory { fingerprint, binary, archives, compiled: Default::default() };
    let code: Arc<dyn Code> = match store {
        Some(store) => {
            Arc::new(OnDisk::store(&mut store.code, &description, &code).map_err(Error::from)?)
        }
        None => Arc::new(code),
    };
    Ok(Implementation { description, code })
}
