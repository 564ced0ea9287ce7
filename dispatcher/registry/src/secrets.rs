//! Substitutes secrets, or stand-ins for them, in a function's arguments and environment. The
//! function's record keeps only the names, so no value is stored or shown.

use std::borrow::Cow;
use std::sync::Arc;

use dandelion_compute_drivers::{Determinism, Interface};
use dandelion_io_functions::{IoFunction, Secret};

use dandelion_data::wording::listed;

/// One tenant's secrets.
#[derive(Clone, Default)]
pub struct Secrets {
    known: Arc<[Secret]>,
    /// Whether an unknown name gets a stand-in instead of an error, as it does in a replay.
    are_optional: bool,
}

/// What a function has been given for the secrets that it names.
#[derive(Clone, Default)]
pub(crate) struct Filled {
    pub stand_ins: Vec<String>,
    pub has_values: bool,
}

impl Secrets {
    /// The secrets that the I/O `functions` are configured with.
    pub(crate) fn of(functions: &[Arc<dyn IoFunction>]) -> Self {
        let known = functions.iter().map(|it| it.secrets()).find(|it| !it.is_empty());
        Self { known: known.unwrap_or_default().into(), are_optional: false }
    }

    pub(crate) fn can_be_sent(&self) -> bool {
        self.known.iter().any(Secret::has_hosts)
    }

    /// `text` with the name of each secret that `function` holds in place of its value.
    pub(crate) fn conceal<'a>(&self, function: &str, text: &'a str) -> Cow<'a, str> {
        self.known.iter().fold(text.into(), |text, secret| match secret.value_for(function) {
            Some(value) if text.contains(value) => {
                text.replace(value, &format!("{{{{secret:{}}}}}", secret.name())).into()
            }
            _ => text,
        })
    }

    pub(crate) fn optional(&self) -> Self {
        Self { are_optional: true, ..self.clone() }
    }

    /// Substitutes the secrets in `interface`. An error is the reason why `function` cannot run.
    pub(crate) fn fill(&self, function: &str, interface: &mut Interface) -> Result<Filled, String> {
        let mut filled = Filled::default();
        // A run that began under the first release keeps its text unchanged.
        if interface.determinism == Determinism::Frozen {
            return Ok(filled);
        }
        let key = blake3::derive_key("Dandelion stand-ins for secrets", &interface.deployment.seed);
        let mut replace = |name: &str| {
            let secret = self.known.iter().find(|secret| secret.name() == name);
            if let Some(value) = secret.and_then(|secret| secret.value_for(function)) {
                filled.has_values = true;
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
            filled.stand_ins.push(stand_in.clone());
            Ok(stand_in)
        };
        for text in interface.arguments.iter_mut().chain(&mut interface.environment) {
            *text = Secret::replace_names(text, &mut replace)?;
        }
        Ok(filled)
    }
}
