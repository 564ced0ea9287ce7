//! Prepares a new function or implementation: validates it, stores its code, and precompiles it.

use std::io;
use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::{Code, Facts, Machine, inspect};
use dandelion_data::archive::Files;
use dandelion_data::{Blob, Bundle, Error};
use dandelion_store::Store;

use crate::app::Extras;
use crate::blobs::bytes_of;
use crate::code::{InMemory, OnDisk};
use crate::config::{FunctionConfig, Runtime, infer_server_sets};
use crate::deployment::Deployment;
use crate::errors::invalid_function;
use crate::function::ComputeFunction;
use crate::implementation::{Description, Implementation};
use crate::layers::Program;
use crate::placement::Backends;
use crate::script::{self, Seeding};
use crate::{javascript, layers, python};

const ONE_SCRIPT: &str = "it is a script, which has no implementations for other machines; \
                          replace the whole function, or use another name";

/// A function as its author registers it.
pub(crate) struct NewFunction<'a> {
    pub name: &'a str,
    /// Its binary or script, with the layers for that.
    pub source: &'a Bundle,
    pub config: &'a FunctionConfig,
    pub extras: &'a Extras,
}

impl NewFunction<'_> {
    /// Code goes to `store`, or stays in memory if there is none.
    pub fn prepare(
        self,
        backends: &Backends,
        mut store: Option<&mut Store>,
    ) -> Result<ComputeFunction, Error> {
        let (name, mut config) = (self.name, self.config.clone());
        let invalid = |reason| invalid_function(name, reason);
        infer_server_sets(&mut config);
        if config.runtime.is_some() {
            script::infer_sets(&bytes_of(&self.source.binary).map_err(unreadable)?, &mut config);
        }
        config.check().map_err(invalid)?;
        config.snapshot &= !self.extras.is_called_once;
        let Program { bundles, files } = self.program()?;
        let archives: Vec<_> = files.iter().map(hash_and_size).collect();
        let script = config.runtime.map(|_| hash_and_size(&self.source.binary));
        let mut implementations: Vec<Implementation> = Vec::new();
        for bundle in &bundles {
            let facts = check_bundle(name, bundle, &config, files.is_some())?;
            if implementations.iter().any(|earlier| earlier.machine() == facts.machine) {
                let reason = format!("two of its binaries are built for {}", facts.machine);
                return Err(invalid(reason + "; give one for each machine"));
            }
            let new = NewImplementation { name, bundle, facts, archives: archives.clone(), script };
            implementations.push(new.store(files.as_ref(), backends, store.as_deref_mut())?);
        }

        let mut deployment = Deployment::new();
        let compute =
            ComputeFunction::new(name, config, Some(deployment), implementations, backends);
        let placement = compute.placement.as_ref().map_err(Error::clone)?;
        let backend = backends.working.get(placement.index);
        let check = || {
            backend.map_or(Ok(Seeding::MayVary), |it| {
                script::check(name, &compute, &**it, &backends.secrets)
            })
        };
        // Calls must not share a generator that the script seeds while it starts.
        let is_checked = compute.config.runtime.is_some() && !self.extras.is_called_once;
        if is_checked && check()? == Seeding::MayVary {
            deployment.seeds_at_start = true;
            let ComputeFunction { config, implementations, .. } = compute;
            return Ok(ComputeFunction::new(
                name,
                config,
                Some(deployment),
                implementations,
                backends,
            ));
        }
        Ok(compute)
    }

    fn program(&self) -> Result<Program, Error> {
        let Self { name, source, config, extras } = *self;
        let Extras { others, interpreter, files, archive, .. } = extras;
        let invalid = |reason: &str| invalid_function(name, reason);
        if let Some(archive) = archive {
            if !files.is_empty() {
                return Err(invalid(
                    "it has both single files and an archive of them; give only one",
                ));
            }
            layers::check_app_files(archive).map_err(|reason| invalid(&reason))?;
        }
        match config.runtime {
            Some(_) if !others.is_empty() => Err(invalid(ONE_SCRIPT)),
            Some(Runtime::Python) => {
                let script = bytes_of(&source.binary).map_err(unreadable)?;
                let files = self.loose_files()?;
                python::program(name, &script, &source.layers, interpreter.as_ref(), files)
            }
            Some(Runtime::JavaScript) => {
                let script = bytes_of(&source.binary).map_err(unreadable)?;
                let files = self.loose_files()?;
                javascript::program(name, &script, &source.layers, interpreter.as_ref(), files)
            }
            None if interpreter.is_some() => Err(invalid(
                "it has an interpreter but no `runtime`; set that, or leave the interpreter out",
            )),
            None => {
                let packed = (!files.is_empty()).then(|| files.archive("app")).transpose();
                let files =
                    packed.map_err(|error| invalid(&error.to_string()))?.or(archive.clone());
                Ok(Program {
                    bundles: [source].into_iter().chain(others).cloned().collect(),
                    files,
                })
            }
        }
    }

    /// The files in `/app`, for a runtime to add to. Those of an archive are mapped, not copied.
    fn loose_files(&self) -> Result<Files, Error> {
        let Some(archive) = &self.extras.archive else { return Ok(self.extras.files.clone()) };
        Files::unpack(&bytes_of(archive).map_err(unreadable)?, "app")
            .map_err(|error| invalid_function(self.name, error))
    }
}

impl ComputeFunction {
    /// The same function, with `bundle` as its implementation for that binary's machine.
    pub(crate) fn with_implementation(
        &self,
        name: &str,
        bundle: &Bundle,
        backends: &Backends,
        store: Option<&mut Store>,
    ) -> Result<Self, Error> {
        if self.config.runtime.is_some() {
            return Err(invalid_function(name, ONE_SCRIPT));
        }
        let archives = self.in_use().description.archives.clone();
        let facts = check_bundle(name, bundle, &self.config, !archives.is_empty())?;
        let new = NewImplementation { name, bundle, facts, archives, script: None };
        let new = new.store(None, backends, store)?;

        let mut implementations = self.implementations.clone();
        match implementations.iter_mut().find(|old| old.machine() == new.machine()) {
            Some(old) => *old = new,
            None => implementations.push(new),
        }
        let compute =
            Self::new(name, self.config.clone(), self.deployment, implementations, backends);
        compute.placement.as_ref().map_err(Error::clone)?;
        Ok(compute)
    }
}

/// A checked binary, with its layers.
struct NewImplementation<'a> {
    name: &'a str,
    bundle: &'a Bundle,
    facts: Facts,
    archives: Vec<(Hash, usize)>,
    script: Option<(Hash, usize)>,
}

impl NewImplementation<'_> {
    /// Writes the code to `store`, or keeps it in memory. `files` may be left out if they are kept already.
    fn store(
        self,
        files: Option<&Blob>,
        backends: &Backends,
        store: Option<&mut Store>,
    ) -> Result<Implementation, Error> {
        let Self { name, bundle, facts, archives, script } = self;
        let system = layers::system(&facts).map_err(unreadable_because)?;
        let (hash, size) = hash_and_size(&bundle.binary);
        let layers = bundle.layers.iter().map(hash_and_size).collect();
        let description = Description {
            hash,
            size,
            facts,
            system: system.as_ref().map(hash_and_size),
            layers,
            archives,
            script,
        };
        let blobs = bundle.blobs().chain(&system).chain(files);
        let code: Arc<dyn Code> = match store {
            Some(store) => {
                let code = OnDisk::find(&mut store.code, &backends.blobs, &description);
                for blob in blobs {
                    store.code.put(blob.hash(), &bytes_of(blob).map_err(unreadable)?)?;
                }
                Arc::new(code)
            }
            None => {
                let _held: Vec<_> = blobs.map(|blob| backends.blobs.put(blob)).collect();
                let code = InMemory::find(&description, |hash| backends.blobs.get(hash));
                Arc::new(code.ok_or_else(|| unreadable(io::ErrorKind::NotFound.into()))?)
            }
        };
        // A backend that compiles does so now, so that no call has to wait for it.
        let machine = description.facts.machine;
        if let Some(backend) = backends.working.iter().find(|backend| backend.machine() == machine)
        {
            backend.precompile(&*code).map_err(|reason| invalid_function(name, reason))?;
        }
        Ok(Implementation { description, code })
    }
}

fn hash_and_size(blob: &Blob) -> (Hash, usize) {
    (blob.hash(), blob.size())
}

fn unreadable(error: io::Error) -> Error {
    unreadable_because(format!("cannot read the function's code: {error}"))
}

fn unreadable_because(reason: String) -> Error {
    Error::new(dandelion_data::Code::Internal, reason)
}

/// Inspects a binary, and checks that its layers and the settings suit it.
fn check_bundle(
    name: &str,
    bundle: &Bundle,
    config: &FunctionConfig,
    has_files: bool,
) -> Result<Facts, Error> {
    let (binary, has_layers) =
        (bytes_of(&bundle.binary).map_err(unreadable)?, !bundle.layers.is_empty());
    layers::check(&binary, &bundle.layers).map_err(|reason| invalid_function(name, reason))?;
    let mut facts = inspect(&binary, &config.interface(name))
        .map_err(|reason| invalid_function(name, reason))?;
    if config.runtime == Some(Runtime::JavaScript) {
        javascript::amend(name, &mut facts)?;
    }
    if !facts.is_program && (config.is_for_a_program() || has_files || has_layers) {
        let reason = "it is a bare function, which has no arguments, environment, standard input, files or `calls`; \
                      leave those settings out, or give it a `main`";
        return Err(invalid_function(name, reason));
    } else if facts.machine == Machine::Wasm && config.server {
        let reason = "it is a Wasm module, which has no sockets to listen on; build it for Linux";
        return Err(invalid_function(name, reason));
    } else if facts.machine == Machine::Wasm && has_layers {
        let reason = "it is a Wasm module, which has files only in /app; copy those that it needs into the app";
        return Err(invalid_function(name, reason));
    }
    Ok(facts)
}
