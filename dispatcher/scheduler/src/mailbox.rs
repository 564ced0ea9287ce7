//! Carries answers from the engines back to a run, and the run's cancellation to its jobs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use dandelion_compute_drivers::Report;
use dandelion_data::{Cancel, Error};
use parking_lot::Mutex;
use smallvec::SmallVec;

/// Identifies a chain to the client that submitted it. The scheduler only hands it back.
pub trait Ticket: Copy + Send + 'static {}

impl<T: Copy + Send + 'static> Ticket for T {}

/// The outcome of a chain.
pub enum Answer {
    /// An engine ran it, perhaps only in part.
    Ran(Report),
    /// The scheduler gave up on it, and so on its whole run.
    Refused(Error),
    /// It was cancelled before it began.
    Dropped,
}

pub(crate) type Answers<T> = SmallVec<[(T, Answer); 1]>;

/// The state that one run shares with its jobs.
pub(crate) struct Mailbox<T> {
    inbox: Mutex<Inbox<T>>,
    is_cancelled: AtomicBool,
    /// Whether the run has done anything yet. After that it is never shed.
    has_begun: AtomicBool,
    /// How long the run may wait to begin and still meet its deadline.
    pub max_wait: Duration,
}

struct Inbox<T> {
    answers: Answers<T>,
    /// The sum of the answered jobs' costs.
    cost: Duration,
    waker: Option<Waker>,
}

/// The part of a job that stays with the scheduler while an engine has the chain.
pub(crate) struct Tag<T> {
    pub ticket: T,
    pub mailbox: Arc<Mailbox<T>>,
    /// Cancels this job and its siblings, but not the whole run.
    pub cancel: Option<Cancel>,
    pub backend: usize,
    /// How long the job was expected to take when it was submitted.
    pub cost: Duration,
    /// How often the job has been retried after a failure that was not its fault.
    pub retries: u8,
}

impl<T: Ticket> Tag<T> {
    pub fn is_cancelled(&self) -> bool {
        self.mailbox.is_cancelled() || self.cancel.as_ref().is_some_and(Cancel::is_set)
    }

    pub fn answer(&self, answer: Answer) {
        self.mailbox.deliver(std::iter::once((self, answer)));
    }
}

impl<T: Ticket> Mailbox<T> {
    pub fn new(max_wait: Duration) -> Self {
        let inbox = Inbox { answers: Answers::new(), cost: Duration::ZERO, waker: None };
        Self { inbox: inbox.into(), is_cancelled: false.into(), has_begun: false.into(), max_wait }
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Relaxed)
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub fn begin(&self) {
        if !self.has_begun() {
            self.has_begun.store(true, Relaxed);
        }
    }

    /// Delivers the answers to these jobs, which must all belong to this mailbox, and wakes the run.
    pub fn deliver<'a>(&self, answers: impl Iterator<Item = (&'a Tag<T>, Answer)>) {
        let mut inbox = self.inbox.lock();
        inbox.answers.reserve(answers.size_hint().0);
        for (tag, answer) in answers {
            // A failure ends the run, or the branch that an `or else` guards. Cancelling here stops
            // their other jobs without waiting for the run to be polled.
            match (&answer, &tag.cancel) {
                (Answer::Ran(Report { failure: None, .. }) | Answer::Dropped, _) => {}
                (Answer::Ran(_), Some(cancel)) => cancel.set(),
                (Answer::Ran(_), None) | (Answer::Refused(_), _) => self.cancel(),
            }
            inbox.cost += tag.cost;
            inbox.answers.push((tag.ticket, answer));
        }
        let waker = inbox.waker.take();
        drop(inbox);
        waker.into_iter().for_each(Waker::wake);
    }

    /// How many answers wait to be taken.
    pub fn len(&self) -> usize {
        self.inbox.lock().answers.len()
    }

    /// Takes the answers and the sum of their costs. If there are none, the next one wakes `waker`.
    pub fn take(&self, waker: &Waker) -> (Answers<T>, Duration) {
        let mut inbox = self.inbox.lock();
        if inbox.answers.is_empty() {
            inbox.waker = Some(waker.clone());
        }
        (std::mem::take(&mut inbox.answers), std::mem::take(&mut inbox.cost))
    }
}
