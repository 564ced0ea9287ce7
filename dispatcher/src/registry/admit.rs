//! Checks a new function, and puts its code where it is kept.

use std::sync::Arc;

use dandelion_compute_drivers::{Backend, Code, inspect};
use dandelion_data::Bytes;
use dandelion_libc::Files;
use dandelion_store::Store;

use super::code::{InMemory, OnDisk};
use super::entry::{Compute, Description, Placement, invalid_function};
use crate::{Error, FunctionConfig};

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
        let Self { name, binary, config, files } = self;
        config.check().map_err(|reason| invalid_function(name, reason))?;
        let facts = inspect(binary, &config.interface(name))
            .map_err(|reason| invalid_function(name, reason))?;
        if !facts.is_program && (config.is_for_a_program() || files.is_some()) {
            let reason = "it is a bare function, which has no arguments, environment, standard input or files; \
                          leave those settings out, or give it a `main`";
            return Err(invalid_function(name, reason));
        }
        let placement = Placement::choose(name, config, &facts, backends)?;

        let archives = files.iter().map(|files| files.archive("app").into()).collect();
        let code = InMemory { hash: blake3::hash(binary), binary: binary.clone(), archives };
        let archives =
            code.archives.iter().map(|archive| (blake3::hash(archive), archive.len())).collect();
        let description = Description { hash: code.hash, size: binary.len(), facts, archives };
        let code: Arc<dyn Code> = match store {
            Some(store) => Arc::new(
                OnDisk::store(&mut store.code, &description, &code).map_err(Error::from_store)?,
            ),
            None => Arc::new(code),
        };
        Ok(Compute::new(name, config.clone(), description, code, Ok(placement)))
    }
}
