//! Checks a new function, and puts its code where it is kept.

use std::sync::Arc;

use dandelion_compute_drivers::{Backend, Code, inspect};
use dandelion_data::Bytes;
use dandelion_libc::Files;
use dandelion_store::Store;

use super::code::{InMemory, OnDisk};
use super::entry::{Compute, Description, Placement, invalid_function};
use super::python;
use crate::{Error, FunctionConfig, Runtime};

/// A function as its author gives it.
pub(super) struct Candidate<'a> {
    pub name: &'a str,
    pub binary: &'a Bytes,
    pub config: &'a FunctionConfig,
    pub files: Option<&'a Files>,
}

impl Candidate<'_> {
    pub fn admit(
        self,
        backends: &[Arc<dyn Backend>],
        store: Option<&mut Store>,
    ) -> Result<Compute, Error> {
        let Self { name, binary: source, config, files } = self;
        let mut config = config.clone();
        if config.runtime == Some(Runtime::Python) {
            python::infer_inputs(source, &mut config);
        }
        config.check().map_err(|reason| invalid_function(name, reason))?;
        let (binary, archives) = match config.runtime {
            Some(Runtime::Python) => python::program(name, source, files)?,
            None => {
                (source.clone(), files.iter().map(|files| files.archive("app").into()).collect())
            }
        };
        let facts = inspect(&binary, &config.interface(name))
            .map_err(|reason| invalid_function(name, reason))?;
        if !facts.is_program && (config.is_for_a_program() || files.is_some()) {
            let reason = "it is a bare function, which has no arguments, environment, standard input or files; \
                          leave those settings out, or give it a `main`";
            return Err(invalid_function(name, reason));
        }
        let placement = Placement::choose(name, &config, &facts, backends)?;

        let measure = |bytes: &Bytes| (blake3::hash(bytes), bytes.len());
        let (hash, size) = measure(&binary);
        let description = Description {
            hash,
            size,
            facts,
            archives: archives.iter().map(measure).collect(),
            script: config.runtime.map(|_| measure(source)),
        };
        let code = InMemory { fingerprint: description.fingerprint(), binary, archives };
        let code: Arc<dyn Code> = match store {
            Some(store) => Arc::new(
                OnDisk::store(&mut store.code, &description, &code).map_err(Error::from_store)?,
            ),
            None => Arc::new(code),
        };
        if config.runtime == Some(Runtime::Python) {
            python::check(name, &config, code.clone(), &*backends[placement.index])?;
        }
        Ok(Compute::new(name, config, description, code, Ok(placement)))
    }
}
