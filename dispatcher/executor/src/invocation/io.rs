//! A run's calls of I/O functions.

use std::time::{Duration, Instant};

use dandelion_data::{Code, Error, Set};
use dandelion_io_functions::effects::is_effect;
use dandelion_io_functions::state::SLEEP;
use dandelion_run::Ticket;

use super::Invocation;
use super::completions::{Completion, IoResult, Kind};
use super::journal::Journal;
use super::observe::size_of;
use super::request::IoRequest;

impl Invocation<'_> {
    /// Starts the I/O calls that are ready, and says whether there were any.
    pub(super) fn start_io(&mut self) -> bool {
        if let Some(journal) = self.journal {
            while let Some((id, error)) = self.run.next_catch() {
                self.completions.push(
                    (Ticket::ROOT, None),
                    Completion::Log,
                    journal.log_catch(id, error),
                );
            }
            if self.completions.count(Kind::Log) == 0
                && let Some(flush) = journal.flush_readings_if_full()
            {
                self.completions.push((Ticket::ROOT, None), Completion::Log, flush);
            }
        }
        let mut any = false;
        while self.has_room_for_io()
            && self.completions.count(Kind::Log) == 0
            && let Some((ticket, callee, inputs)) = self.run.next_io()
            && let Some(io) = callee.io()
        {
            // From here on the run may have had an effect, so it must not be shed with a 503.
            self.client.never_shed();
            // The effects of a durable run are not counted, since a retry of it does not repeat them.
            let items = inputs.iter().flatten().map(|it| &it.data()[..]);
            self.tally.effects += usize::from(!self.is_durable() && is_effect(&callee.name, items));
            if io.properties.is_timer {
                self.run.begin_sleep(ticket);
            }
            self.executor.meters.bytes_out.count(&inputs);
            let started = Instant::now();
            self.io_since.get_or_insert(started);
            self.keep_for_replay(ticket, || inputs.to_vec());
            self.settle_held_lines(ticket);
            self.note_ready(ticket, || size_of(&inputs));
            let (executor, catalog) = (self.executor, &self.spec.catalog);
            let (inputs, parent) = (inputs.into_vec(), self.parent_for(ticket));
            let identity = self.identity.filter(|_| io.properties.calls_by_name());
            // The length of a sleep may follow from the clock, and the logged time of waking stands.
            let must_match = self.run.is_within_request(ticket) && callee.name != SLEEP;
            let request =
                IoRequest { executor, catalog, callee, io, inputs, must_match, parent, identity };
            let timed = move |result| (started.elapsed(), result);
            match self.journal {
                None => {
                    self.wait(ticket, Completion::Io, async move { timed(request.make().await) })
                }
                Some(journal) => {
                    let caller =
                        self.run.site(ticket).caller.and_then(|(plan, _)| catalog.get(&plan.name));
                    let call =
                        journal.call(self.run.call_id(ticket), request, caller.map(|it| &**it));
                    self.wait(ticket, Completion::Io, async move { timed(call.await) });
                }
            }
            any = true;
        }
        let steps = self.completions.count(Kind::Io) + self.completions.count(Kind::Log);
        self.journal.inspect(|journal| journal.set_has_one_step(steps == 1));
        any
    }

    /// Takes the end of an I/O call. With no `result`, it was cancelled.
    pub(super) fn complete_io(
        &mut self,
        ticket: Ticket,
        result: Option<IoResult>,
    ) -> Result<(), Error> {
        let since = self.io_since.take_if(|_| self.completions.count(Kind::Io) == 0);
        self.tally.work.io += since.map_or(Duration::ZERO, |since| since.elapsed());
        if let Some((_, Ok(outputs))) = result.as_ref().filter(|_| self.run.wants(ticket)) {
            let name = &self.run.callee(ticket).name;
            self.executor.references.add(&mut self.references, name, outputs);
        }
        self.end_io(ticket, result)?;
        // The call's own reservation has just ended, so the run's must now cover its outputs.
        Ok(self.held.resize(self.run.held())?)
    }

    pub(super) fn take_io(
        &mut self,
        ticket: Ticket,
        (elapsed, result): IoResult,
    ) -> Result<(), Error> {
        self.show(ticket, "", || result.clone());
        self.note_end(ticket, (None, None), elapsed, result.as_deref());
        let site = self.run.site(ticket);
        let outputs = match result {
            Ok(outputs) => outputs,
            Err(error) => {
                // A change that the state has refused as overload has had no effect.
                let is_undone = error.code() == Code::Overloaded
                    && site.callee.io().is_some_and(|io| io.properties.uses_state())
                    && is_effect(&site.callee.name, [].into_iter());
                self.tally.effects = self.tally.effects.saturating_sub(is_undone.into());
                return self.run.fail(ticket, site.locate(error));
            }
        };
        self.executor.meters.bytes_in.count(&outputs);
        self.run.complete(ticket, 1, outputs.into())
    }

    /// Keeps the inputs of a call, if the run is a replay.
    pub(super) fn keep_for_replay(&mut self, ticket: Ticket, inputs: impl FnOnce() -> Vec<Set>) {
        if self.is_replay() {
            self.replay_inputs.insert(ticket, inputs());
        }
    }

    /// Reports a call of a replay, now that it has ended.
    pub(super) fn show(
        &mut self,
        ticket: Ticket,
        printed: &str,
        result: impl FnOnce() -> Result<Vec<Set>, Error>,
    ) {
        if let Some((journal, inputs)) = self.journal.zip(self.replay_inputs.remove(&ticket)) {
            journal.show(&self.run.site(ticket), inputs, result(), printed);
        }
    }

    pub(super) fn is_replay(&self) -> bool {
        self.journal.is_some_and(Journal::is_replay)
    }
}
