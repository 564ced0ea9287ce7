//! A run's calls of compute functions: chains go to the scheduler, and reports come back.

use std::sync::Arc;

use dandelion_compute_drivers::{Call, Chain, Input, Report};
use dandelion_data::{Code, Error};
use dandelion_registry::Entry;
use dandelion_run::{self as run, ChainBuilder, Ticket};
use dandelion_scheduler::QUANTUM;
use smallvec::SmallVec;

use super::Invocation;
use super::completions::{Completion, Kind, Loaded};
use super::journal::Journal;
use super::observe::size_of;
use super::printed::printed_in;
use crate::load::{first_inputs, inputs_of, load, load_at_hand};

/// How many calls of one run may be waiting for their inputs to be loaded.
const MAX_LOADS: usize = 8;

/// With this many caught failures on their way to the journal, no further chain starts.
const MAX_CATCHES: usize = 1024;

/// Writes a run's ready calls in the form that engines take.
struct Builder<'a> {
    chain: &'a mut Chain,
    is_cold: bool,
}

impl ChainBuilder<Entry> for Builder<'_> {
    /// The call is filled in place, since moving it would take as long as all the rest.
    #[inline(always)]
    fn add_call(&mut self, callee: &Entry, inputs: impl Iterator<Item = run::Input>) {
        let Some(function) = callee.function().map(|it| it.function.latest()) else { return };
        let function = if self.is_cold { Arc::new(function.cold()) } else { function.clone() };
        self.chain.push(Call { function, inputs: SmallVec::new(), preset: None, resumed: None });
        let Some(call) = self.chain.last_mut() else { return };
        for input in inputs {
            call.inputs.push(match input {
                run::Input::Set(set) => Input::Set(set),
                run::Input::Previous { output, is_item } => Input::Previous { output, is_item },
            });
        }
    }
}

impl Invocation<'_> {
    /// Loads the conditions and names that are references.
    pub(super) fn start_choices(&mut self) {
        while self.completions.count(Kind::Load) < MAX_LOADS
            && let Some((ticket, mut set)) = self.run.next_load()
        {
            let buffers = &self.executor.buffers;
            self.wait(ticket, Completion::Load, async move {
                load(vec![&mut set], buffers).await.map(|()| Loaded::Choice(set))
            });
        }
    }

    /// Hands the scheduler the chains that are ready, each once its inputs are loaded.
    pub(super) fn start_chains(&mut self) -> Result<(), Error> {
        // A replay shows what passes between calls, so it makes chains of one.
        let allowance = Some(QUANTUM).filter(|_| !self.is_replay());
        // Calls that may go elsewhere are taken even while this worker has no room for them.
        let mut looks_ahead = self.is_offloading();
        while (looks_ahead
            || self.client.has_room() && self.completions.count(Kind::Load) < MAX_LOADS)
            && self.completions.count(Kind::Log) < MAX_CATCHES
            && self.offload.as_ref().is_none_or(|it| !it.is_full())
        {
            let mut chain = Chain::new();
            let builder = &mut Builder { chain: &mut chain, is_cold: self.spec.is_cold };
            let Some((ticket, backend)) = self.run.next_chain(allowance, builder) else { break };
            self.keep_for_replay(ticket, || inputs_of(&mut chain).map(|set| set.clone()).collect());
            self.note_ready(ticket, || size_of(first_inputs(&chain)));
            self.preset(ticket, &mut chain);
            let chain = if chain[0].function.interface().may_wait {
                self.begin_waiter(ticket, backend, &mut chain).map(|()| Some(chain))?
            } else {
                self.offer(ticket, backend, chain)
            };
            looks_ahead = chain.is_none();
            chain.into_iter().for_each(|chain| self.start_here(ticket, backend, chain));
        }
        Ok(())
    }

    pub(super) fn start_here(&mut self, ticket: Ticket, backend: usize, mut chain: Chain) {
        if load_at_hand(inputs_of(&mut chain)) {
            return self.client.push(ticket, self.run.cancel_token(ticket), backend, chain);
        }
        let (buffers, mut chain) = (&self.executor.buffers, Box::new(chain));
        self.wait(ticket, Completion::Load, async move {
            let loaded = load(inputs_of(&mut chain).collect(), buffers).await;
            loaded.map(|()| Loaded::Chain(backend, chain))
        });
    }

    /// Resumes a chain or a choice whose references have been loaded. With no `loaded`, it was cancelled.
    pub(super) fn complete_load(
        &mut self,
        ticket: Ticket,
        loaded: Option<Result<Loaded, Error>>,
    ) -> Result<(), Error> {
        let loaded = loaded.filter(|_| self.run.wants(ticket));
        if !matches!(loaded, Some(Ok(_))) {
            self.end_placement(ticket);
        }
        match loaded {
            Some(Ok(Loaded::Chain(backend, chain))) => {
                self.client.push(ticket, self.run.cancel_token(ticket), backend, *chain);
            }
            Some(Ok(Loaded::Choice(set))) => self.run.loaded(ticket, &set)?,
            Some(Err(error)) => self.run.fail(ticket, self.run.site(ticket).locate(error))?,
            None => {}
        }
        Ok(())
    }

    /// Takes the failure of a function. `located` is `error` with the place of the call added.
    pub(super) fn take_failure(
        &mut self,
        ticket: Ticket,
        located: Error,
        error: &Error,
    ) -> Result<(), Error> {
        if error.code() == Code::Timeout && self.journal.is_some_and(Journal::retries_timeouts) {
            return Err(located);
        }
        self.show(ticket, "", || Err(error.clone()));
        self.share_failure(ticket, error)?;
        self.run.fail(ticket, located)
    }

    pub(super) fn take_report(
        &mut self,
        ticket: Ticket,
        mut report: Report,
        is_only_one: bool,
    ) -> Result<(), Error> {
        self.tally.work.engines += report.elapsed();
        if !self.run.wants(ticket) {
            return Ok(());
        }
        self.conceal_secrets(ticket, &mut report);
        if self.waits.has(ticket) {
            let Some(whole) = self.take_waiter_report(ticket, report, is_only_one)? else {
                return Ok(());
            };
            report = whole;
        } else {
            self.log_report(ticket, &report, is_only_one);
            self.note_readings(ticket, &report);
        }
        let calls = report.records.len();
        if let Some(failure) = report.failure.take() {
            let site = self.run.sites(ticket).nth(calls).unwrap_or_else(|| self.run.site(ticket));
            let error = failure.into_error(&site.callee.name);
            let located = site.locate(error.clone());
            self.note_report(ticket, &report, Some(&error));
            return self.take_failure(ticket, located, &error);
        }
        self.note_report(ticket, &report, None);
        self.show(ticket, printed_in(&report).next().unwrap_or_default(), || {
            Ok(report.outputs.to_vec())
        });
        self.run.complete(ticket, calls, report.outputs)
    }
}
