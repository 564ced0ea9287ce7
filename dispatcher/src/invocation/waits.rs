//! The futures that a run has under way beside its chains.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::run::{Run, Ticket};
use dandelion_data::Cancel;

/// What is waited for on behalf of a call. It gives `None` if an `or else` has called that off.
pub(super) type Wait<'a, T> = Pin<Box<dyn Future<Output = (Ticket, Option<T>)> + Send + 'a>>;

/// Made on first use, since most runs wait for nothing but engines.
pub(super) type Waits<'a, T> = Option<FuturesUnordered<Wait<'a, T>>>;

pub(super) fn wait<'a, T: 'a>(
    run: &Run<'_>,
    ticket: Ticket,
    future: impl Future<Output = T> + Send + 'a,
) -> Wait<'a, T> {
    Box::pin(Cancel::unless(run.cancel(ticket), future).map(move |output| (ticket, output)))
}

pub(super) fn count<T>(waits: &Waits<'_, T>) -> usize {
    waits.as_ref().map_or(0, FuturesUnordered::len)
}

/// A result that has arrived. If there is none, the task is woken by the next.
pub(super) fn next<T>(
    waits: &mut Waits<'_, T>,
    context: &mut Context<'_>,
) -> Option<(Ticket, Option<T>)> {
    match waits.as_mut()?.poll_next_unpin(context) {
        Poll::Ready(result) => result,
        Poll::Pending => None,
    }
}
