//! Which runs could load an object, or pass its id on.

use dandelion_dsl::graph::Callee;

use crate::catalog::Catalog;
use crate::entry::{Body, Entry, Io};

/// How many callees are looked at before a run is simply taken to be one.
const MAX_LOOKS: usize = 64;

impl Catalog {
    /// Whether `entry` calls, directly or not, an I/O function for objects or shared state.
    pub fn may_use_object_ids(&self, entry: &Entry) -> bool {
        entry.composition().is_some() && self.reaches_ids(entry, &mut { MAX_LOOKS })
    }

    fn reaches_ids(&self, entry: &Entry, looks: &mut usize) -> bool {
        entry.steps().any(|step| step.callee == Callee::Dynamic)
            || entry.callees().iter().filter_map(|name| self.get(name)).any(|callee| {
                *looks = looks.saturating_sub(1);
                match &callee.body {
                    Body::Io(Io { properties, .. }) => {
                        properties.takes_references || properties.uses_state()
                    }
                    Body::Function(_) => false,
                    Body::Composition(_) => *looks == 0 || self.reaches_ids(callee, looks),
                }
            })
    }
}
