//! Starts what a waiter waits for, and takes the replies.

use std::collections::BTreeSet;
use std::time::Duration;

use dandelion_compute_drivers::wall_clock;
use dandelion_data::limits::MAX_SLEEP;
use dandelion_data::units::Span;
use dandelion_data::{Cancel, Code, Error, Item, Outputs, Set};
use dandelion_io_functions::effects::is_effect;
use dandelion_io_functions::state::{SLEEP, sleep_until};
use dandelion_registry::Entry;
use dandelion_run::{Callable, Request, Site, Ticket, WaiterEvent};

use super::waiter::Started;
use super::{Event, messages};
use crate::invocation::Invocation;
use crate::invocation::completions::Completion;
use crate::load::{load, load_at_hand};

/// A timer of at least this long is a call of `system_Sleep`, which a durable run logs and can be suspended for. A
/// shorter one is cheaper, and begins anew after a restart.
const LOGGED_TIMER: Duration = Duration::from_secs(5);

const MILLISECOND: u64 = 1_000_000;

impl<'a> Invocation<'a> {
    /// Starts the requests and the timer of a wait that has just begun.
    pub(super) fn serve_wait(&mut self, ticket: Ticket) -> Result<(), Error> {
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return Ok(()) };
        let (timer, Some(waiting)) = (waiter.timer_number(), &mut waiter.waiting) else {
            return Ok(());
        };
        let (timeout, is_ending) = (waiting.timeout.map(Duration::from_nanos), waiting.is_ending);
        let logged =
            self.journal.filter(|_| !is_ending).and_then(|journal| journal.delivery(waiting.id));
        let Some(delivery) = logged else {
            for number in Vec::from_iter(waiter.unstarted.keys().copied()) {
                self.start_request(ticket, number)?;
            }
            if is_ending {
                self.cancel_reads(ticket);
                return Ok(());
            }
            return self.start_timer(ticket, timeout);
        };
        let missing: BTreeSet<_> =
            delivery.replies.iter().copied().filter(|&it| !waiter.has_reply(it)).collect();
        let is_known = |it: &usize| {
            *it == timer || waiter.unstarted.contains_key(it) || waiter.started.contains_key(it)
        };
        if !missing.iter().all(is_known) {
            return Err(self.divergence(ticket, "does not make a request that it first made"));
        }
        waiter
            .waiting
            .iter_mut()
            .for_each(|it| it.logged = Some((delivery.clone(), missing.clone())));
        missing.into_iter().try_for_each(|number| match number == timer {
            true => self.start_sleep(ticket, timeout.unwrap_or_default()),
            false => self.start_request(ticket, number),
        })
    }

    fn start_request(&mut self, ticket: Ticket, number: usize) -> Result<(), Error> {
        let (caller, catalog) = (self.run.callee(ticket), &*self.spec.catalog);
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return Ok(()) };
        let Some(bytes) = waiter.take_request(number) else { return Ok(()) };
        match messages::read_request(&bytes, number, caller, waiter.memory(), catalog) {
            Ok((callee, inputs)) => {
                let digest = self.journal.map_or(0, |_| messages::digest(&bytes));
                let (plan, waiter) = (callee.request_plan(), ticket);
                self.make_request(Request { waiter, number, digest, callee, plan, inputs })
            }
            Err(error) => {
                waiter.add_reply(number, messages::write_reply(Err(&error)));
                Ok(())
            }
        }
    }

    fn make_request(&mut self, request: Request<'a, Entry>) -> Result<(), Error> {
        let Request { waiter: ticket, number, digest, callee, .. } = request;
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return Ok(()) };
        let items = request.inputs.iter().flatten().map(|item| &item.data()[..]);
        let is_brief = callee.io().is_some_and(|io| !io.properties.is_timer);
        let is_effect = match callee.io() {
            Some(_) => is_brief && is_effect(&callee.name, items),
            None => self.spec.catalog.impure_callee(callee).is_some(),
        };
        waiter.note_started(number, Started { is_brief, is_effect });
        let catch_id = self.run.request_catch_id(ticket, number, digest);
        if let Some(journal) = self.journal
            && let Some(error) = journal.caught_error(catch_id)?
        {
            // The function has gone on from this failure, so it stands.
            journal.show(&Site::of(callee), request.inputs.into_vec(), Err(error.clone()), "");
            return self.take_reply(ticket, number, Err(error));
        }
        self.run.request(request).map_err(|error| self.run.site(ticket).locate(error))
    }

    /// For a function that is ending: cancels the requests that it has left, but for those that may change something.
    fn cancel_reads(&mut self, ticket: Ticket) {
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return };
        let reads =
            waiter.started.iter().filter(|(_, it)| !it.is_effect).map(|(&number, _)| number);
        for number in Vec::from_iter(reads) {
            waiter.forget(number);
            self.run.cancel_request(ticket, number);
        }
    }

    fn start_timer(&mut self, ticket: Ticket, timeout: Option<Duration>) -> Result<(), Error> {
        let (is_durable, is_replay) = (self.is_durable(), self.is_replay());
        // A test has put a mock in its place, which then answers for short sleeps too.
        let is_mocked = self.spec.catalog.get(SLEEP).is_some_and(|it| !it.is_timer());
        let Some(waiter) = self.waits.waiters.get_mut(&ticket) else { return Ok(()) };
        let (number, only_sleeps) = (waiter.waits, waiter.outstanding() == 0);
        let (is_long, is_over) =
            (is_durable && waiter.brief == 0, waiter.outstanding() > waiter.started.len());
        waiter.waiting.iter_mut().for_each(|it| it.is_long = is_long);
        if is_long {
            self.log_implicit(ticket, true, true);
        }
        match timeout.filter(|_| !is_over) {
            // A replay that has got to the end of its recording stops at a sleep.
            Some(timeout) if only_sleeps && (timeout >= LOGGED_TIMER || is_replay || is_mocked) => {
                self.start_sleep(ticket, timeout)
            }
            None => Ok(()),
            Some(_) if is_replay => Ok(()),
            Some(timeout) if is_long && (LOGGED_TIMER..=MAX_SLEEP).contains(&timeout) => {
                self.start_sleep(ticket, timeout)
            }
            Some(timeout) => {
                let (cancel, timeout) =
                    (Cancel::default(), timeout.as_nanos().try_into().unwrap_or(u64::MAX));
                let end = wall_clock().saturating_add(timeout).div_ceil(MILLISECOND);
                let waiting =
                    self.waits.waiters.get_mut(&ticket).and_then(|it| it.waiting.as_mut());
                waiting.into_iter().for_each(|it| it.timer = Some(cancel.clone()));
                self.completions.push((ticket, Some(cancel)), Completion::Wait, async move {
                    sleep_until(end).await;
                    Event::Timer(number)
                });
                Ok(())
            }
        }
    }

    fn start_sleep(&mut self, ticket: Ticket, duration: Duration) -> Result<(), Error> {
        let catalog = &*self.spec.catalog;
        let callee = catalog.get(SLEEP).ok_or_else(|| catalog.not_found("function", SLEEP))?;
        let Some(number) = self.waits.waiters.get(&ticket).map(|it| it.timer_number()) else {
            return Ok(());
        };
        let whole = Duration::from_millis(
            duration.as_nanos().div_ceil(MILLISECOND.into()).try_into().unwrap_or(u64::MAX),
        );
        let inputs = [Set::from(Item::new(Span(whole).to_string()))].into();
        self.make_request(Request {
            waiter: ticket,
            number,
            digest: 0,
            callee,
            plan: callee.request_plan(),
            inputs,
        })
    }

    /// Takes the replies that the run has for its waiters, and says whether that has given the run more to do.
    #[inline]
    pub(in crate::invocation) fn take_replies(&mut self) -> Result<bool, Error> {
        let mut any = false;
        while let Some((ticket, event)) = self.run.next_waiter_event() {
            match event {
                WaiterEvent::Reply(number, result) => {
                    // A sleep that is refused fails its waiter.
                    any |= result.is_err();
                    self.take_reply(ticket, number, result)?;
                }
                WaiterEvent::Dropped => _ = self.remove_waiter(ticket, false),
            }
            self.update_waiter(ticket, false);
            // A reply is a copy, and many may be of one large item that weighs next to nothing.
            self.held.resize(self.run.held())?;
        }
        Ok(any)
    }

    fn take_reply(
        &mut self,
        ticket: Ticket,
        number: usize,
        result: Result<Outputs, Error>,
    ) -> Result<(), Error> {
        let waiter =
            self.waits.waiters.get_mut(&ticket).filter(|it| it.started.contains_key(&number));
        let Some(waiter) = waiter.filter(|_| self.run.wants(ticket)) else { return Ok(()) };
        match result
            .and_then(|outputs| messages::check_size(&outputs, waiter.memory()).map(|()| outputs))
        {
            Err(error) if number == waiter.timer_number() => {
                let name = &self.run.callee(ticket).name;
                let detail = format!("`{name}` cannot sleep for so long: {error}");
                return self.fail_waiter(
                    ticket,
                    Error::new(Code::InvalidRequest, detail).of_function(name),
                );
            }
            Err(error) => waiter.add_reply(number, messages::write_reply(Err(&error))),
            Ok(mut outputs) => match load_at_hand(&mut outputs) {
                true => waiter.add_reply(number, messages::write_reply(Ok(&outputs))),
                false => {
                    let buffers = &self.executor.buffers;
                    self.wait(ticket, Completion::Wait, async move {
                        let loaded = load(outputs.iter_mut().collect(), buffers).await;
                        Event::Loaded(number, loaded.map(|()| outputs))
                    });
                }
            },
        }
        Ok(())
    }

    pub(in crate::invocation) fn complete_wait(
        &mut self,
        ticket: Ticket,
        event: Option<Event>,
    ) -> Result<(), Error> {
        let is_up = match event {
            Some(Event::Timer(number)) => {
                self.waits.waiters.get(&ticket).is_some_and(|it| it.waits == number)
            }
            // A failure to load is the worker's. It is not logged, so the function must not go on from it.
            Some(Event::Loaded(number, outputs)) => {
                self.take_reply(ticket, number, Ok(outputs?)).map(|()| false)?
            }
            None => false,
        };
        self.update_waiter(ticket, is_up);
        Ok(self.held.resize(self.run.held())?)
    }
}
