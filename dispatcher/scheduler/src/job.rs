//! A queued chain, and the estimates of what it costs.

use std::sync::Arc;
use std::time::Duration;

use dandelion_compute_drivers::{Call, Chain, Engine, Overhead};

use crate::mailbox::{Tag, Ticket};
use crate::policy::{self, QUANTUM, SHORT_CALL};

/// What a call costs beyond its time on the engine.
const CALL_OVERHEAD: Duration = Duration::from_nanos(200);

pub(crate) struct Job<T> {
    pub chain: Chain,
    pub tag: Tag<T>,
}

/// How long a chain is likely to take. A function that has never run counts as a whole batch.
pub(crate) fn estimate(chain: &Chain) -> Duration {
    let repeats = chain.chunk_by(|a, b| Arc::ptr_eq(&a.function, &b.function));
    let each = |calls: &[Call]| CALL_OVERHEAD + calls[0].function.estimate().unwrap_or(QUANTUM);
    repeats.map(|calls| each(calls) * u32::try_from(calls.len()).unwrap_or(u32::MAX)).sum()
}

impl<T> Job<T> {
    /// How long the job would block a caller that ran it inline, on `engine` or else on the best one
    /// that there could be. This estimate alone decides whether a job runs inline.
    ///
    /// Only the first job of a batch may load a function, since the loads would add up.
    pub fn inline_cost(&self, engine: Option<&Engine>, is_first: bool) -> Duration {
        let function = &self.chain[0].function;
        let is_unmeasured = || self.chain.len() == 1 && function.estimate().is_none();
        let overhead = match engine {
            // Too long for any limit, so its inputs need not be weighed under the scheduler's lock.
            Some(_) if self.tag.cost > QUANTUM && !is_unmeasured() => Overhead::Slow,
            Some(engine) => engine.overhead(&self.chain),
            None if is_unmeasured() && function.is_small_and_cold() => Overhead::QuickLoad,
            None => Overhead::Reset,
        };
        match overhead {
            Overhead::Reset => self.tag.cost,
            // A small function that has never run is assumed to be short.
            Overhead::QuickLoad if is_first => function.estimate().unwrap_or(SHORT_CALL),
            Overhead::QuickLoad | Overhead::Slow => Duration::MAX,
        }
    }
}

impl<T: Ticket> policy::Job for Job<T> {
    fn backend(&self) -> usize {
        self.tag.backend
    }

    fn submitted_cost(&self) -> Duration {
        self.tag.cost
    }

    fn cost(&self) -> Duration {
        estimate(&self.chain)
    }

    fn is_measured(&self) -> bool {
        self.chain.iter().all(|call| call.function.estimate().is_some())
    }

    fn is_cancelled(&self) -> bool {
        self.tag.is_cancelled()
    }

    fn max_wait(&self) -> Option<Duration> {
        (!self.tag.mailbox.has_begun()).then_some(self.tag.mailbox.max_wait)
    }
}
