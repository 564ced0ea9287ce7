//! Ring buffers of the latest traces. Failed and slow runs each have their own, so that a flood of
//! good ones does not evict them.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Call, Trace};

/// The most traces of each kind, and the most bytes of all but the latest.
const MAX_COUNT: usize = 200;
const MAX_WEIGHT: usize = 2 << 20;

#[derive(Default)]
pub(super) struct Recent([Mutex<TraceRing>; 3]);

#[derive(Default)]
struct TraceRing {
    traces: VecDeque<(Arc<Trace>, usize)>,
    weight: usize,
}

impl Recent {
    pub fn add(&self, trace: Arc<Trace>, is_slow: bool) {
        let (kind, weight) =
            (if trace.error.is_some() { 2 } else { usize::from(is_slow) }, trace.weight());
        let mut ring = self.0[kind].lock();
        while (ring.traces.len() >= MAX_COUNT || ring.weight > MAX_WEIGHT)
            && let Some((_, weight)) = ring.traces.pop_front()
        {
            ring.weight -= weight;
        }
        ring.weight += weight;
        ring.traces.push_back((trace, weight));
    }

    pub fn all(&self) -> Vec<Arc<Trace>> {
        let mut all = Vec::new();
        self.0
            .iter()
            .for_each(|ring| all.extend(ring.lock().traces.iter().map(|(trace, _)| trace.clone())));
        all.sort_by_key(|trace| Reverse(trace.started));
        all
    }
}

impl Trace {
    /// Roughly the memory that it takes.
    pub fn weight(&self) -> usize {
        let texts = |call: &Call| {
            [&call.stderr, &call.error].into_iter().flatten().map(String::len).sum::<usize>()
        };
        let error =
            self.error.as_ref().map_or(0, |it| it.detail().len() + it.stderr().map_or(0, str::len));
        size_of::<Self>()
            + error
            + self
                .calls
                .iter()
                .map(|call| size_of::<Call>() + 128 + size_of_val(&*call.waits) + texts(call))
                .sum::<usize>()
    }
}
