//! Has a signal put back if it was taken for a function that gives up on it, or ends, before it is given that signal.

use dandelion_abi::message::Message;
use dandelion_abi::wait::Wait;
use dandelion_io_functions::state::AWAIT;
use dandelion_run::Ticket;

use super::waiter::Waiter;
use crate::invocation::Invocation;

impl Invocation<'_> {
    /// Takes note of the calls of `system_Await` that a wait starts and cancels.
    pub(super) fn follow_awaits(&mut self, ticket: Ticket, wait: Wait<'_>) {
        let (Some(journal), Some(waiter)) = (self.journal, self.waits.waiters.get_mut(&ticket))
        else {
            return;
        };
        for (number, request) in wait.records {
            if request.is_empty() {
                waiter.awaits.remove(&number).inspect(|&id| journal.abandon(id, true));
            } else if Message::parse(request).is_some_and(|it| it.name == AWAIT.as_bytes()) {
                waiter.awaits.insert(number, self.run.request_id(ticket, number));
            }
        }
    }

    /// Forgets a waiter. Its end `is_repeatable` if every attempt at the run comes to it.
    pub(super) fn remove_waiter(
        &mut self,
        ticket: Ticket,
        is_repeatable: bool,
    ) -> Option<Box<Waiter>> {
        let waiter = self.waits.waiters.remove(&ticket)?;
        if let Some(journal) = self.journal {
            waiter.awaits.values().for_each(|&id| journal.abandon(id, is_repeatable));
        }
        Some(waiter)
    }
}
