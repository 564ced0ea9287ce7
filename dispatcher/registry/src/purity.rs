//! Whose results may be cached, and what stands for their code and settings in a key.

use std::collections::BTreeMap;

use blake3::{Hash, Hasher};
use dandelion_compute_drivers::{Determinism, Interface, StartUp};
use dandelion_data::{Code, Error};
use dandelion_dsl::CALL_FUNCTION;
use dandelion_dsl::graph::{Callee, Step};

use crate::catalog::Catalog;
use crate::entry::Entry;
use crate::record;

/// What a function gives can depend on the platform under it, so no other release shares these keys.
const RELEASE: &str = concat!("Dandelion ", env!("CARGO_PKG_VERSION"), " cached result");

impl Entry {
    pub(crate) fn steps(&self) -> impl Iterator<Item = &Step> {
        let plans = self.composition().into_iter().flat_map(|composition| &composition.plan);
        plans.flat_map(|plan| &plan.graph.blocks).flat_map(|block| &block.steps)
    }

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
                // What a script's start-up has read is no call's reading.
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
    /// A hash of `entry` and all that it calls, unless one of those is not pure.
    pub fn fingerprint(&self, entry: &Entry, most_shards: usize) -> Option<Hash> {
        let mut hasher = Hasher::new_derive_key(RELEASE);
        hasher.update(entry.digest().as_bytes());
        for entry in self.reach(entry).ok()?.into_values() {
            hasher.update(entry.digest().as_bytes());
            if entry.steps().any(|step| step.sharding.is_some()) {
                hasher.update(&most_shards.to_le_bytes());
            }
        }
        Some(hasher.finalize())
    }

    /// Something with effects that `entry` calls, directly or not.
    pub fn impure_callee<'a>(&'a self, entry: &'a Entry) -> Option<&'a str> {
        self.reach(entry).err().map(|(_, callee)| callee)
    }

    /// Fails unless every composition with `memoize` is pure.
    pub(crate) fn check_memoized(&self) -> Result<(), Error> {
        for entry in self.memoized.iter().filter_map(|name| self.get(name)) {
            self.reach(entry).map_err(|(caller, callee)| {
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
                Error::new(Code::InvalidComposition, detail)
            })?;
        }
        Ok(())
    }

    /// `entry` and all that it calls, by name; or else a caller and the thing with effects that it calls.
    fn reach<'a>(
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
