//! Options for a function's sets that have no place in the manifest or the API. The adapter for the
//! reference implementation's interface sets them.

use std::collections::BTreeMap;

use dandelion_data::Set;
use dandelion_run::Bindings;

/// Options for a function's sets, each by the name of the set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SetOptions {
    /// The name that the function and replies use for a set, where that would not be a valid name
    /// here.
    pub labels: BTreeMap<String, String>,
    /// Inputs that always have these items, whatever a caller gives.
    pub fixed: BTreeMap<String, Set>,
    /// The fewest bytes of an input that `anyEach` and `anyKeyed` should give one call.
    pub least_bytes: BTreeMap<String, usize>,
}

impl SetOptions {
    /// The name that the function uses for `set`.
    pub fn label<'a>(&'a self, set: &'a str) -> &'a str {
        self.labels.get(set).map_or(set, String::as_str)
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The options by position among `inputs`, so that a call looks up no name.
    pub(crate) fn bindings(&self, inputs: &[String]) -> Option<Bindings> {
        (!self.fixed.is_empty() || !self.least_bytes.is_empty()).then(|| Bindings {
            sets: inputs.iter().map(|name| self.fixed.get(name).cloned()).collect(),
            min_bytes: inputs.iter().map(|name| self.least_bytes.get(name).copied()).collect(),
        })
    }
}
