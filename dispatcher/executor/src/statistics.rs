//! What is known of the runs of one registered name. Its entry in the registry holds this.

use dandelion_registry::Entry;
use dandelion_scheduler::WorkEstimate;

use crate::trace::NameMeter;

#[derive(Default)]
pub(crate) struct Statistics {
    /// What its runs have been taking, for admission control.
    pub expected: WorkEstimate,
    pub meter: NameMeter,
}

impl Statistics {
    #[inline]
    pub fn of(entry: &Entry) -> &Self {
        entry.statistics()
    }
}
