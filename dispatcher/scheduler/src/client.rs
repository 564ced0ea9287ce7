//! A run's side of the scheduler: it submits chains, and finds their reports in its mailbox.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use dandelion_compute_drivers::{Chain, Report};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Ticket;
use super::admission::Admitted;
use super::queue::{Tag, Task, cost};
use super::{BRIEF, Floor, InlinePermit, QUANTUM};
use dandelion_data::Cancel;
use dandelion_data::Error;

/// The most chains that a run has with the scheduler, for each core.
const MAX_CHAINS: usize = 1024;

/// What became of a chain.
pub enum Answer {
    /// An engine ran it, perhaps only in part.
    Ran(Report),
    /// The scheduler gave up on it, and so on its run.
    Refused(Error),
    /// It was called off before it began.
    Dropped,
}

pub(crate) type Letter<T> = (T, Answer);

pub(crate) struct Mailbox<T: Ticket> {
    contents: Mutex<Contents<T>>,
    is_cancelled: AtomicBool,
    /// Whether anything of the run has been done, after which it is not refused as overload.
    has_begun: AtomicBool,
    /// How long it may wait to begin, as far as its deadline goes.
    pub max_wait: Duration,
}

struct Contents<T: Ticket> {
    letters: SmallVec<[Letter<T>; 1]>,
    /// What their chains were expected to take.
    cost: Duration,
    waker: Option<Waker>,
}

/// Dropping it cancels all that it has submitted.
pub struct Client<'a, T: Ticket> {
    floor: &'a Floor<T>,
    tenant: usize,
    _admitted: Admitted<'a>,
    mailbox: Arc<Mailbox<T>>,
    unsent: SmallVec<[Task<T>; 1]>,
    /// The chains that have no answer yet, and what they are expected to take.
    chains: usize,
    cost: Duration,
}

impl<T: Ticket> Mailbox<T> {
    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub fn begin(&self) {
        if !self.has_begun() {
            self.has_begun.store(true, Relaxed);
        }
    }

    /// Delivers the answers to these tasks, which must all be this mailbox's.
    pub fn deliver<'a>(&self, answers: impl Iterator<Item = (&'a Tag<T>, Answer)>) {
        let mut contents = self.contents.lock();
        contents.letters.reserve(answers.size_hint().0);
        for (tag, answer) in answers {
            // The run, or what an `or else` tried, is over. Its other calls need not wait to hear that.
            match (&answer, &tag.cancel) {
                (Answer::Ran(Report { failure: None, .. }) | Answer::Dropped, _) => {}
                (Answer::Ran(_), Some(cancel)) => cancel.set(),
                (Answer::Ran(_), None) | (Answer::Refused(_), _) => {
                    self.is_cancelled.store(true, Relaxed);
                }
            }
            contents.cost += tag.cost;
            contents.letters.push((tag.ticket, answer));
        }
        let waker = contents.waker.take();
        drop(contents);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<'a, T: Ticket> Client<'a, T> {
    pub(crate) fn new(
        floor: &'a Floor<T>,
        tenant: usize,
        admitted: Admitted<'a>,
        max_wait: Duration,
    ) -> Self {
        Self {
            floor,
            tenant,
            _admitted: admitted,
            mailbox: Arc::new(Mailbox {
                contents: Mutex::new(Contents {
                    letters: SmallVec::new(),
                    cost: Duration::ZERO,
                    waker: None,
                }),
                is_cancelled: false.into(),
                has_begun: false.into(),
                max_wait,
            }),
            unsent: SmallVec::new(),
            chains: 0,
            cost: Duration::ZERO,
        }
    }

    /// Whether every chain has been answered.
    pub fn is_idle(&self) -> bool {
        self.chains == 0
    }

    /// Whether the run should submit more. It keeps two trips ahead of every core, and no further,
    /// so that other runs get their turn.
    pub fn has_room(&self) -> bool {
        let cores = self.floor.slots();
        let is_short = self.cost.as_nanos() < 2 * cores as u128 * QUANTUM.as_nanos();
        self.chains < 2 * cores || is_short && self.chains < cores * MAX_CHAINS
    }

    /// Exempts the run from load shedding.
    pub fn never_shed(&self) {
        self.mailbox.begin();
    }

    /// If the chain has a `cancel`, its failure sets that, and leaves the run's other chains alone.
    pub fn push(&mut self, ticket: T, cancel: Option<Cancel>, backend: usize, chain: Chain) {
        let tag = Tag {
            ticket,
            cancel,
            backend,
            cost: cost(&chain),
            losses: 0,
            waiting_since: None,
            mailbox: self.mailbox.clone(),
        };
        self.chains += 1;
        self.cost += tag.cost;
        self.unsent.push(Task { chain, tag });
    }

    /// Queues what has been pushed. If that is little, no thread is woken, and the caller promises to
    /// see to it.
    pub fn submit(&mut self) -> Option<InlinePermit<'a, T>> {
        if self.unsent.is_empty() {
            return None;
        }
        let hold = match self.chains {
            1 if self.unsent[0].is_slight_and_cold() => Duration::ZERO,
            // Several could run side by side.
            2.. if self.cost > BRIEF => Duration::MAX,
            _ => self.cost,
        };
        let is_next_step = self.mailbox.has_begun() && self.chains == 1;
        self.floor.submit(self.tenant, self.unsent.drain(..), is_next_step, hold)
    }

    /// The answers that have arrived. If there are none, `waker` is woken by the next.
    pub fn answers(&mut self, waker: &Waker) -> SmallVec<[(T, Answer); 1]> {
        if self.is_idle() {
            return SmallVec::new();
        }
        let mut contents = self.mailbox.contents.lock();
        if contents.letters.is_empty() {
            contents.waker = Some(waker.clone());
        }
        self.chains -= contents.letters.len();
        self.cost -= std::mem::take(&mut contents.cost);
        std::mem::take(&mut contents.letters)
    }
}

impl<T: Ticket> Drop for Client<'_, T> {
    fn drop(&mut self) {
        if !self.is_idle() {
            self.mailbox.is_cancelled.store(true, Relaxed);
        }
    }
}
