//! What is known of the runs of one version of a name. Its entry in the registry holds this.

use std::sync::{Arc, OnceLock};

use dandelion_registry::Entry;
use dandelion_scheduler::WorkEstimate;

use crate::trace::{NameMeter, Tracer};

#[derive(Default)]
pub(crate) struct Statistics {
    /// What its runs have been taking, for admission control.
    pub expected: WorkEstimate,
    meter: OnceLock<Arc<NameMeter>>,
}

impl Statistics {
    #[inline]
    pub fn of<'a>(entry: &'a Entry, tracer: &Tracer) -> (&'a Self, &'a NameMeter) {
        let statistics: &Self = entry.statistics();
        (statistics, statistics.meter.get_or_init(|| tracer.meter(&entry.name)))
    }
}
