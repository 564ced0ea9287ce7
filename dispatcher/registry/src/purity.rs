//! Purity analysis, which decides whose results may be cached, and the fingerprints of code and
//! settings that go into cache keys. The hashes are a stored format.

use std::collections::BTreeMap;

use blake3::{Hash, Hasher};
use dandelion_compute_drivers::{Determinism, Interface, StartUp};
use dandelion_data::{Code, Error};
use dandelion_dsl::CALL_FUNCTION;
use dandelion_dsl::graph::Callee;

use crate::catalog::Catalog;
use crate::entry::Entry;
use crate::record;

/// A function's results can depend on the platform under it, so each release has its own keys.
const KEY_CONTEXT: &str = concat!("Dandelion ", env!("CARGO_PKG_VERSION"), " cached result");

impl Entry {
    /// A hash of its name, its settings, and the binary that is in use.
    fn digest(&self) -> &Hash {
        self.digest.get_or_init(|| {
            let mut hasher = Hasher::new();
            hasher.update(self.name.as_bytes()).update(b"\0");
            if let Some(compute) = self.function() {
                hasher.update(compute.in_use().description.hash.as_bytes());
                let Interface { arguments, environment, determinism, start_up, deployment, .. } =
                    compute.function.interface();
                hasher.update(&[*determinism as u8]);
                // A script may read the clock or random bytes while it starts, which no call
                // reports.
                if (*determinism, *start_up) == (Determinism::Off, StartUp::Script) {
                    hasher.update(&deployment.to_bytes());
                }
                // These hold the values of its secrets, which its record only names.
                for text in arguments.iter().chain(environment) {
                    hasher.update(text.as_bytes()).update(b"\0");
                }
            }
            hasher.update(&record::encode_settings(self).unwrap_or_default()).finalize()
        })
    }
}

impl Catalog {
    /// A hash of `entry` and all that it calls, or `None` if any of those is not pure.
    pub fn fingerprint(&self, entry: &Entry, max_shards: usize) -> Option<Hash> {
        let mut hasher = Hasher::new_derive_key(KEY_CONTEXT);
        hasher.update(entry.digest().as_bytes());
        for entry in self.pure_closure(entry).ok()?.into_values() {
            hasher.update(entry.digest().as_bytes());
            if entry.steps().any(|step| step.sharding.is_some()) {
                hasher.update(&max_shards.to_le_bytes());
            }
        }
        Some(hasher.finalize())
    }

    /// The name of something with effects that `entry` calls, directly or not.
    pub fn impure_callee<'a>(&'a self, entry: &'a Entry) -> Option<&'a str> {
        self.pure_closure(entry).err().map(|(_, callee)| callee)
    }

    /// Fails unless everything with `memoize` is pure.
    pub(crate) fn check_memoized(&self) -> Result<(), Error> {
        for entry in self.memoized.iter().filter_map(|name| self.get(name)) {
            self.pure_closure(entry).map_err(|(caller, callee)| {
                let name = &entry.name;
                let who = if caller == name {
                    "it".into()
                } else {
                    format!("`{caller}`, which it needs,")
                };
                let detail = format!(
                    "the results of `{name}` cannot be cached, since {who} calls `{callee}`; leave \
                     `memoize` off it, and put it on the parts that do no I/O"
                );
                let is_function = entry.function().is_some();
                Error::new(
                    if is_function { Code::InvalidFunction } else { Code::InvalidComposition },
                    detail,
                )
            })?;
        }
        Ok(())
    }

    /// `entry` and all that it calls, by name. The error is a caller and its impure callee.
    fn pure_closure<'a>(
        &'a self,
        entry: &'a Entry,
    ) -> Result<BTreeMap<&'a str, &'a Entry>, (&'a str, &'a str)> {
        let (mut all, mut next) = (BTreeMap::from([(&*entry.name, entry)]), vec![entry]);
        while let Some(caller) = next.pop() {
            if caller.steps().any(|step| step.callee == Callee::Dynamic) {
                return Err((&caller.name, CALL_FUNCTION));
            }
            for name in caller.callees() {
                let is_pure = |callee: &&Entry| callee.io().is_none_or(|io| io.properties.is_pure);
                let callee = self
                    .get(name)
                    .map(|it| &**it)
                    .filter(is_pure)
                    .ok_or((&*caller.name, &**name))?;
                next.extend(all.insert(name, callee).is_none().then_some(callee));
            }
        }
        Ok(all)
    }
}
