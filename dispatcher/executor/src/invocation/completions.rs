//! The one queue of all that a run waits for, apart from engines, which answer through the scheduler.

use std::task::{Context, Poll};
use std::time::Duration;

use dandelion_compute_drivers::Chain;
use dandelion_data::{Cancel, Error, Set};
use dandelion_run::Ticket;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::lookups::Lookup;
use super::waits::Event;
use crate::peers::{ReadyCall, RemoteCall};

/// What has ended. Each holds `None` if an `or else` has cancelled it.
pub(super) enum Completion<'a> {
    Io(Option<IoResult>),
    Load(Option<Result<Loaded, Error>>),
    Lookup(Option<Lookup<'a>>),
    /// A write to the journal that must come before the next I/O call.
    Log(Option<Result<(), Error>>),
    Remote(Option<Result<RemoteCall, Box<ReadyCall<'a>>>>),
    Wait(Option<Event>),
}

/// The variants of [`Completion`]. They are counted apart, since their limits differ.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Io,
    Load,
    Lookup,
    Log,
    Remote,
    Wait,
}

/// How long an I/O call took, and what it gave.
pub(super) type IoResult = (Duration, Result<Vec<Set>, Error>);

/// What has had its references loaded.
pub(super) enum Loaded {
    /// A chain, with the index of its backend.
    Chain(usize, Box<Chain>),
    /// The condition of an `if`, or the name that a `system_Call` is given.
    Choice(Set),
}

#[derive(Default)]
pub(super) struct Completions<'a> {
    /// Made on first use, since most runs wait for nothing but engines.
    futures: Option<FuturesUnordered<BoxFuture<'a, (Ticket, Completion<'a>)>>>,
    in_flight: [u32; 6],
}

impl Completion<'_> {
    fn kind(&self) -> Kind {
        match self {
            Self::Io(_) => Kind::Io,
            Self::Load(_) => Kind::Load,
            Self::Lookup(_) => Kind::Lookup,
            Self::Log(_) => Kind::Log,
            Self::Remote(_) => Kind::Remote,
            Self::Wait(_) => Kind::Wait,
        }
    }
}

impl<'a> Completions<'a> {
    /// Starts `future` on behalf of the call `ticket`. Its output comes back in the given `variant`.
    pub fn push<T: 'a>(
        &mut self,
        (ticket, cancel): (Ticket, Option<Cancel>),
        variant: fn(Option<T>) -> Completion<'a>,
        future: impl Future<Output = T> + Send + 'a,
    ) {
        self.in_flight[variant(None).kind() as usize] += 1;
        let future = Cancel::unless(cancel, future).map(move |output| (ticket, variant(output)));
        self.futures.get_or_insert_default().push(Box::pin(future));
    }

    /// How many are in flight.
    pub fn len(&self) -> usize {
        self.futures.as_ref().map_or(0, FuturesUnordered::len)
    }

    /// How many of one kind are.
    pub fn count(&self, kind: Kind) -> usize {
        self.in_flight[kind as usize] as usize
    }

    /// Takes a completion, if there is one. Otherwise the task is woken when there is.
    pub fn next(&mut self, context: &mut Context<'_>) -> Option<(Ticket, Completion<'a>)> {
        let Poll::Ready(next) = self.futures.as_mut()?.poll_next_unpin(context) else {
            return None;
        };
        next.inspect(|(_, completion)| self.in_flight[completion.kind() as usize] -= 1)
    }
}
