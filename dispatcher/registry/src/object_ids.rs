//! Finds out whether a run could load an object or store its id. The garbage collector must treat
//! the ids that such a run holds as roots.

use dandelion_dsl::graph::Callee;

use crate::catalog::Catalog;
use crate::entry::{Body, Entry, Io};

/// After visiting this many callees, the search assumes that the answer is yes.
const MAX_VISITS: usize = 64;

impl Catalog {
    /// Whether `entry` may call, directly or not, an I/O function for objects or shared state.
    #[inline]
    pub fn may_use_object_ids(&self, entry: &Entry) -> bool {
        (entry.composition().is_some() || !entry.callees().is_empty())
            && self.reaches_object_ids(entry, &mut { MAX_VISITS })
    }

    fn reaches_object_ids(&self, entry: &Entry, visits_left: &mut usize) -> bool {
        entry.steps().any(|step| step.callee == Callee::Dynamic)
            || entry.callees().iter().filter_map(|name| self.get(name)).any(|callee| {
                *visits_left = visits_left.saturating_sub(1);
                match &callee.body {
                    Body::Io(Io { properties, .. }) => {
                        properties.takes_references || properties.uses_state()
                    }
                    Body::Function(_) if callee.callees().is_empty() => false,
                    Body::Function(_) | Body::Composition(_) => {
                        *visits_left == 0 || self.reaches_object_ids(callee, visits_left)
                    }
                }
            })
    }
}
