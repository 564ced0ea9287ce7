//! A run's side of [`Offload`](crate::Offload): it offers calls, starts them where they are placed, and
//! takes other workers' answers.

use dandelion_compute_drivers::Chain;
use dandelion_data::Error;
use dandelion_registry::ELSEWHERE;
use dandelion_run::Ticket;

use super::completions::{Completion, Kind};
use super::{Invocation, Reach};
use crate::peers::{Placement, ReadyCall, RemoteCall};
use crate::trace;

impl<'a> Invocation<'a> {
    /// Whether a call is waiting to be placed, or is with another worker.
    pub(super) fn is_offloading(&self) -> bool {
        self.offload
            .as_ref()
            .is_some_and(|it| !it.is_empty() || self.completions.count(Kind::Remote) > 0)
    }

    /// Takes a chain whose first call may be better made elsewhere, and gives any other back.
    pub(super) fn offer(
        &mut self,
        ticket: Ticket,
        backend: usize,
        mut chain: Chain,
    ) -> Option<Chain> {
        let Some(peers) = &self.executor.peers else { return Some(chain) };
        let may_go = || {
            self.reach == Reach::Anywhere
                && peers.may_offload(&chain, self.run.site(ticket).caller.is_some())
        };
        if backend != ELSEWHERE && !may_go() {
            return Some(chain);
        }
        self.offload = self.offload.take().or_else(|| peers.offload(&self.spec.catalog));
        let Some(offload) = &mut self.offload else { return Some(chain) };
        chain.truncate(1);
        offload.push(ReadyCall { ticket, callee: self.run.callee(ticket), backend, chain });
        None
    }

    /// Starts each call whose best worker has room. Says whether any were no longer wanted, which may
    /// leave the run with nothing to wait for.
    pub(super) fn place(&mut self) -> Result<bool, Error> {
        let Some(offload) = &mut self.offload else { return Ok(false) };
        let mut any_dropped = false;
        for (ticket, placement) in offload.place(&|ticket| self.run.wants(ticket)) {
            match placement {
                Placement::Here(call) => self.start_here(ticket, call.backend, call.chain),
                Placement::Remote(call) => {
                    self.client.never_shed();
                    self.wait(ticket, Completion::Remote, call);
                }
                Placement::Failed(error) => return Err(self.run.site(ticket).locate(error)),
                Placement::Dropped => any_dropped = true,
            }
        }
        Ok(any_dropped)
    }

    /// Notes that a call no longer takes up the worker that it was placed on.
    pub(super) fn end_placement(&mut self, ticket: Ticket) {
        self.offload.iter_mut().for_each(|offload| offload.end(ticket));
    }

    /// Takes another worker's answer. A call that it has not made is placed again.
    pub(super) fn complete_remote(
        &mut self,
        ticket: Ticket,
        answer: Option<Result<RemoteCall, Box<ReadyCall<'a>>>>,
    ) -> Result<(), Error> {
        let Some(offload) = &mut self.offload else { return Ok(()) };
        let RemoteCall { worker, backend, elapsed, result, reading, printed } =
            match answer.filter(|_| self.run.wants(ticket)) {
                Some(Ok(call)) => call,
                Some(Err(call)) => {
                    offload.retry(*call);
                    return Ok(());
                }
                None => {
                    offload.end(ticket);
                    return Ok(());
                }
            };
        offload.end(ticket);
        if result.is_ok() {
            offload.observe(self.run.callee(ticket), elapsed);
        }
        printed.inspect(|text| self.log(ticket, text, false));
        self.tally.note_backend(backend);
        reading.inspect(|&reading| self.note_reading(ticket, reading));
        self.note_end(
            ticket,
            (backend.or(Some(trace::ELSEWHERE)), Some(worker)),
            elapsed,
            result.as_deref(),
        );
        match result {
            Ok(outputs) => self.run.complete(ticket, 1, outputs.into()),
            Err(error) => {
                self.take_failure(ticket, self.run.site(ticket).locate(error.clone()), &error)
            }
        }
    }
}
