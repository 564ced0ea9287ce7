//! The totals of a run, and the time of each of its steps.

use std::collections::HashMap;
use std::time::Duration;

use dandelion_compute_drivers::Record;
use dandelion_data::wording::end_of;
use dandelion_registry::Entry;
use dandelion_run::Site;
use dandelion_scheduler::Work;
use smallvec::SmallVec;

use crate::outcome::StepTime;
use crate::peers::Reading;
use crate::trace::CACHE;

/// What is noted of a run beside its outputs.
#[derive(Default)]
pub(crate) struct Tally {
    pub backends: SmallVec<[&'static str; 2]>,
    pub steps: Vec<StepTime>,
    pub work: Work,
    /// Whether every call that was looked up was found. `None` if none was.
    pub is_cache_hit: Option<bool>,
    /// How many I/O calls may have changed something that another run would change again.
    pub effects: usize,
    /// The last reading of implicit inputs by any call.
    pub reading: Option<Reading>,
    /// What its last call has printed, if that is for another worker's log.
    pub printed: Option<Box<str>>,
    /// Where each step is in `steps`. `None` unless the run is timed.
    index: Option<HashMap<[usize; 5], usize>>,
}

impl Tally {
    pub fn new(is_timed: bool) -> Self {
        Self { index: is_timed.then(HashMap::new), ..Self::default() }
    }

    pub fn is_timed(&self) -> bool {
        self.index.is_some()
    }

    pub fn note_backend(&mut self, backend: Option<&'static str>) {
        self.backends.extend(backend.filter(|name| !self.backends.contains(name)));
    }

    pub fn note(
        &mut self,
        site: &Site<'_, Entry>,
        backend: Option<&'static str>,
        Record { elapsed, stderr, asked, .. }: &Record,
    ) {
        let Some(index) = &mut self.index else { return };
        let (plan, line, column) = site
            .caller
            .map_or((0, 0, 0), |(plan, at)| (std::ptr::from_ref(plan).addr(), at.line, at.column));
        // One `system_Call` can have many callees, and hits are counted apart.
        let callee = std::ptr::from_ref(site.callee).addr();
        let key = [plan, line, column, callee, usize::from(backend == Some(CACHE))];
        let index = *index.entry(key).or_insert(self.steps.len());
        if index == self.steps.len() {
            self.steps.push(StepTime {
                function: site.callee.name.clone(),
                caller: site.caller.map(|(plan, position)| (plan.name.clone(), position.line)),
                backend,
                calls: 0,
                total: Duration::ZERO,
                stderr: None,
                asked: Vec::new(),
            });
        }
        let step = &mut self.steps[index];
        step.calls += 1;
        step.total += *elapsed;
        for request in asked.words() {
            // A function chooses the number of a system call, so the list must be bounded.
            if !step.asked.contains(&request) && step.asked.len() < 16 {
                step.asked.push(request);
            }
        }
        step.stderr = step.stderr.take().or_else(|| stderr.as_deref().map(|it| end_of(it).into()));
    }
}
