//! Puts secrets, or stand-ins for them, where a function's arguments and environment name them. Its record
//! keeps the names, so no value is stored or shown.

use std::sync::Arc;

use dandelion_compute_drivers::{Determinism, Interface};
use dandelion_io_functions::{IoFunction, Secret};

use dandelion_data::wording::listed;

/// One tenant's.
#[derive(Clone, Default)]
pub struct Secrets {
    known: Arc<[Secret]>,
    /// Whether a name that is not known gets a stand-in, as in a replay, and is no mistake.
    are_optional: bool,
}

impl Secrets {
    /// Those that `functions` fill in.
    pub fn of(functions: &[Arc<dyn IoFunction>]) -> Self {
        let known = functions.iter().map(|it| it.secrets()).find(|it| !it.is_empty());
        Self { known: known.unwrap_or_default().into(), are_optional: false }
    }

    pub fn optional(&self) -> Self {
        Self { are_optional: true, ..self.clone() }
    }

    /// Gives the stand-ins that it has put in, or the reason why `function` cannot run.
    pub(crate) fn fill(
        &self,
        function: &str,
        interface: &mut Interface,
    ) -> Result<Vec<String>, String> {
        let mut stand_ins = Vec::new();
        // A run that the first release began goes on with the text that it had.
        if interface.determinism == Determinism::Frozen {
            return Ok(stand_ins);
        }
        let key = blake3::derive_key("Dandelion stand-ins for secrets", &interface.deployment.seed);
        let mut replace = |name: &str| {
            let secret = self.known.iter().find(|secret| secret.name() == name);
            if let Some(value) = secret.and_then(|secret| secret.value_for(function)) {
                return Ok(value.into());
            } else if secret.is_none() && !self.are_optional {
                return Err(format!(
                    "its `env` or `args` name the secret `{name}`, and the worker's secrets are: {}; \
                     add it to the file of --secrets, or to the tenant's `secrets`",
                    listed(self.known.iter().map(Secret::name))
                ));
            }
            let tag = blake3::keyed_hash(&key, name.as_bytes()).as_bytes().as_chunks().0[0];
            let stand_in = Secret::stand_in(name, u128::from_le_bytes(tag));
            stand_ins.push(stand_in.clone());
            Ok(stand_in)
        };
        for text in interface.arguments.iter_mut().chain(&mut interface.environment) {
            *text = Secret::replace_names(text, &mut replace)?;
        }
        Ok(stand_ins)
    }
}
