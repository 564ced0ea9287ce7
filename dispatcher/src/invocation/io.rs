//! A run's calls of I/O functions.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dandelion_data::Set;
use dandelion_io_functions::IoCall;

use super::Invocation;
use super::waits::{count, wait};
use crate::dispatcher::Shared;
use crate::durable::Entry;
use crate::effects::is_effect;
use crate::load::load;
use crate::registry::{Body, Catalog, Io};
use crate::run::{DIRECT, Ticket};
use crate::state::{Call, SLEEP, sleep_until, waking_time};
use crate::{Code, Error};

/// How long an I/O call took, and what it gave.
pub(super) type IoResult = (Duration, Result<Vec<Set>, Error>);

/// A call that is ready.
pub(crate) struct Errand<'a> {
    pub shared: &'a Shared,
    pub catalog: &'a Catalog,
    pub name: &'a str,
    pub function: &'a Io,
    pub inputs: Vec<Set>,
    pub traceparent: Option<String>,
}

impl Errand<'_> {
    /// Makes the call once. A durable run gives the `entry` that it is to be logged in.
    pub async fn attempt(&self, entry: Option<&Entry<'_>>) -> Result<Vec<Set>, Error> {
        let (Self { shared, catalog, name, .. }, mut inputs) = (self, self.inputs.clone());
        if !matches!(self.function, Io::Outside(function) if function.takes_references()) {
            load(inputs.iter_mut().collect(), &shared.buffers).await?;
        }
        let outputs = match self.function {
            Io::Outside(function) => {
                let mut call = IoCall::with_buffers(inputs, shared.buffers.clone());
                call.idempotency_key = entry.map(Entry::key);
                if !function.secrets().is_empty() {
                    // One may come through a queue from a function that this run's code does not include.
                    call.stand_ins = vec![
                        catalog.stand_ins.clone(),
                        shared.registry.catalog().stand_ins.clone(),
                    ];
                }
                call.traceparent.clone_from(&self.traceparent);
                function.call(call).await.map_err(|error| error.into_error(name))?
            }
            Io::Own(verb) => {
                let outputs =
                    (verb.call)(Call { verb, inputs: &inputs, shared, catalog, entry }).await;
                outputs.map_err(|error| {
                    error.within(format_args!("`{name}` failed")).or_of_function(name)
                })?
            }
        };
        let declared = catalog.get(name).map_or(0, |entry| entry.outputs.len());
        if outputs.len() != declared {
            let detail =
                format!("`{name}` gave {} outputs, and declares {declared}", outputs.len());
            return Err(Error::new(Code::Internal, detail).of_function(name));
        }
        Ok(outputs)
    }

    async fn plainly(self) -> Result<Vec<Set>, Error> {
        let outputs = self.attempt(None).await?;
        if let Some(time) = waking_time(self.name, &outputs) {
            sleep_until(time).await;
        }
        Ok(outputs)
    }
}

impl Invocation<'_> {
    /// Starts the I/O calls that are ready, and says whether there were any.
    pub(super) fn start_io(&mut self) -> bool {
        if let Some(journal) = self.journal {
            while let Some((id, error)) = self.run.next_catch() {
                self.catches.get_or_insert_default().push(wait(
                    &self.run,
                    DIRECT,
                    journal.log_catch(id, error),
                ));
            }
            if count(&self.catches) == 0 && journal.implicit.is_full() {
                let logging = wait(&self.run, DIRECT, journal.log_readings(None));
                self.catches.get_or_insert_default().push(logging);
            }
        }
        let mut any = false;
        while self.has_room_for_io()
            && count(&self.catches) == 0
            && let Some((ticket, name, function, inputs)) = self.run.next_io()
        {
            // From here on the run may have had an effect, so a 503 would be a lie.
            self.client.never_shed();
            // A durable run waits for room, and repeats no effect.
            let items = inputs.iter().flatten().map(|it| &it.data()[..]);
            self.tally.effects += usize::from(self.journal.is_none() && is_effect(name, items));
            if name == SLEEP.name {
                self.run.begin_sleep(ticket);
            }
            self.shared.meters.bytes_out.count(&inputs);
            let started = Instant::now();
            self.io_since.get_or_insert(started);
            self.watch(ticket, || inputs.to_vec());
            self.note_ready(ticket, || super::notes::size_of(&inputs));
            let traceparent = self.traceparent(ticket);
            let (shared, catalog, inputs) = (self.shared, self.run.catalog(), inputs.into_vec());
            let (errand, timed) =
                (Errand { shared, catalog, name, function, inputs, traceparent }, move |it| {
                    (started.elapsed(), it)
                });
            let call = match self.journal {
                None => wait(&self.run, ticket, async move { timed(errand.plainly().await) }),
                Some(journal) => {
                    let caller =
                        self.run.site(ticket).caller.and_then(|(plan, _)| catalog.get(&plan.name));
                    let call = journal.call(self.run.id(ticket), errand, caller.map(|it| &**it));
                    wait(&self.run, ticket, async move { timed(call.await) })
                }
            };
            self.io.get_or_insert_default().push(call);
            any = true;
        }
        let has_one_call = count(&self.io) + count(&self.catches) == 1;
        self.journal.inspect(|journal| journal.has_one_call.store(has_one_call, Relaxed));
        any
    }

    pub(super) fn take_io(
        &mut self,
        ticket: Ticket,
        (elapsed, result): IoResult,
    ) -> Result<(), Error> {
        self.show(ticket, || result.clone());
        self.note_end(ticket, (None, None), elapsed, result.as_deref());
        let site = self.run.site(ticket);
        let outputs = match result {
            Ok(outputs) => outputs,
            Err(error) => {
                // The state makes no part of a change that it has no room for.
                let is_undone = error.code() == Code::Overloaded
                    && matches!(site.callee.body, Body::Io(Io::Own(verb)) if is_effect(verb.name, [].into_iter()));
                self.tally.effects = self.tally.effects.saturating_sub(is_undone.into());
                return self.run.fail(ticket, site.blame(error));
            }
        };
        self.shared.meters.bytes_in.count(&outputs);
        self.run.complete(ticket, 1, outputs.into())
    }

    /// Keeps the inputs of a call, if the run is a replay.
    pub(super) fn watch(&mut self, ticket: Ticket, inputs: impl FnOnce() -> Vec<Set>) {
        if self.is_watched() {
            self.watched.insert(ticket, inputs());
        }
    }

    /// Shows such a call, now that it has ended.
    pub(super) fn show(
        &mut self,
        ticket: Ticket,
        result: impl FnOnce() -> Result<Vec<Set>, Error>,
    ) {
        if let Some((journal, inputs)) = self.journal.zip(self.watched.remove(&ticket)) {
            journal.show(&self.run.site(ticket), inputs, result());
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        self.journal.is_some_and(|journal| journal.is_replay())
    }
}
