//! Starts a program's calls from a snapshot, on any engine.
//!
//! Before a program's first call, its *starter* runs: the same image, with no inputs at all, up to
//! the moment that it first asks for one, explicit or implicit. Its memory is then the image of
//! every call. The starter is an ordinary call, with the same isolation, deadline and cancellation as
//! the one that waits for it.
//!
//! The starter of a dynamically linked program runs code that nobody has scanned, so an engine that shares its
//! address space hands it to a *spare* driver that does not. The same goes for the calls of a function that has
//! turned out to need a process of its own, until they are placed elsewhere.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Set;
use dandelion_memory_domains::{Image, WritableCode};
use smallvec::smallvec;

use crate::driver::{Driver, Overhead, Status};
use crate::{Call, Chain, Failure, FailureKind, Function, Input, Interface, Report};

/// Makes a spare driver, or says why there is none.
pub(crate) type MakeSpare = fn() -> Result<Box<dyn Driver>, String>;

pub(crate) struct Snapshots<D> {
    own: D,
    make_spare: Option<MakeSpare>,
    spare: Option<Box<dyn Driver>>,
    is_on_spare: bool,
    starter: Option<Starter>,
    /// The image for the batch's first call, kept until the engine has it too.
    image: Option<Arc<Image>>,
    /// Why the batch could not be started.
    refusal: Option<Box<Failure>>,
    /// How many of its chains have been reported.
    reported: usize,
    /// Whether the last of those reports has been withdrawn, for its chain to run again with a successor.
    has_withdrawn: bool,
}

struct Starter {
    image: Arc<Image>,
    chains: [Chain; 1],
    reports: Vec<Report>,
}

impl<D: Driver> Snapshots<D> {
    pub fn new(own: D, make_spare: Option<MakeSpare>) -> Self {
        Self {
            own,
            make_spare,
            spare: None,
            is_on_spare: false,
            starter: None,
            image: None,
            refusal: None,
            reported: 0,
            has_withdrawn: false,
        }
    }

    /// The driver that has the batch.
    fn driver(&mut self) -> &mut dyn Driver {
        match &mut self.spare {
            Some(spare) if self.is_on_spare => &mut **spare,
            _ => &mut self.own,
        }
    }

    /// Starts `chains`, whose first call needs `image`, on the driver that can run that.
    fn start_with(&mut self, chains: &[Chain], image: &Image) {
        let (function, is_starter) = (&chains[0][0].function, image.layout().is_starter != 0);
        let may_move = function.interface().writable_code != WritableCode::Never;
        let reason = image
            .facts()
            .unshareable
            .as_ref()
            .filter(|_| may_move || is_starter && image.facts().is_dynamic);
        self.is_on_spare = false;
        if let (Some(reason), Some(make_spare)) = (reason, self.make_spare) {
            if !is_starter {
                function.note_unshareable(reason);
            }
            match self.spare.take().map_or_else(make_spare, Ok) {
                Ok(spare) => (self.spare, self.is_on_spare) = (Some(spare), true),
                Err(problem) => {
                    let reason = format!(
                        "it needs `mmu` to load its libraries, which is not available: {problem}"
                    );
                    return self.refusal = Some(Failure::host(reason));
                }
            }
        }
        self.driver().start(chains);
    }

    /// Makes the snapshot from a starter that has ended, and starts the batch that was waiting for it.
    fn finish(&mut self, starter: Starter, chains: &[Chain]) -> Result<(), Option<Box<Failure>>> {
        let Starter { image, chains: own, mut reports } = starter;
        // With its function gone, the engine unloads the starter before the snapshot takes its place.
        drop(own);
        self.spare.iter_mut().for_each(|spare| spare.trim());
        let Report { outputs, failure, .. } = reports.pop().ok_or(None)?;
        let pages = outputs.first().cloned().unwrap_or_default();
        let snapshot = failure.map_or_else(
            || chains[0][0].function.make_snapshot(&image, &pages),
            |it| Err(Some(it)),
        )?;
        self.start_with(chains, &snapshot);
        self.image = Some(snapshot);
        Ok(())
    }

    fn advance(
        &mut self,
        chains: &[Chain],
        timeout: Duration,
        reports: &mut Vec<Report>,
    ) -> Status {
        if let Some(mut starter) = self.starter.take().filter(|_| self.refusal.is_none()) {
            let status = self.driver().wait(&starter.chains, timeout, &mut starter.reports);
            if status != Status::Ended {
                self.starter = Some(starter);
                return status;
            }
            match self.finish(starter, chains) {
                Ok(()) => {}
                Err(None) => return Status::Ended,
                Err(failure) => self.refusal = failure,
            }
        }
        if self.refusal.is_some() {
            reports.push(Report { failure: self.refusal.take(), ..Report::default() });
            return Status::Ended;
        }
        self.driver().wait(chains, timeout, reports)
    }
}

/// Gives the function that `report` blames a successor, if it has failed for lack of what it can be given.
fn escalate(chain: &Chain, report: &Report) -> bool {
    let Some(FailureKind::Fault(cause)) = report.failure.as_ref().map(|failure| failure.kind)
    else {
        return false;
    };
    chain.get(report.records.len()).is_some_and(|call| call.function.escalate(cause))
}

impl<D: Driver> Driver for Snapshots<D> {
    fn has_context(&self, function: &Function) -> bool {
        self.own.has_context(function)
    }

    fn is_warm(&self, function: &Function) -> bool {
        self.own.is_warm(function)
    }

    fn overhead(&self, function: &Function) -> Overhead {
        self.own.overhead(function)
    }

    fn process_of(&self, function: &Function) -> Option<usize> {
        self.own.process_of(function)
    }

    /// Only the first call gets a starter. A later one that needs it ends the batch.
    fn start(&mut self, chains: &[Chain]) {
        let first = chains
            .first()
            .map(|chain| &chain[0].function)
            .filter(|function| !self.is_warm(function));
        (self.is_on_spare, self.reported, self.has_withdrawn) = (false, 0, false);
        // If it does not load, the engine finds that out again, and reports it.
        match first.and_then(|function| Some((function, function.load().ok()??))) {
            Some((function, image)) if image.layout().is_starter != 0 => {
                let Interface { inputs, deployment, .. } = function.interface();
                let inputs = inputs.iter().map(|_| Input::Set(Set::default()));
                let call = Call::new(Arc::new(function.starter(&image)), inputs);
                let call = Call { preset: Some(Box::new((*deployment).into())), ..call };
                let chains = [smallvec![call]];
                self.start_with(&chains, &image);
                self.starter = Some(Starter { image, chains, reports: Vec::new() });
            }
            Some((_, image)) => {
                self.start_with(chains, &image);
                self.image = Some(image);
            }
            None => self.own.start(chains),
        }
    }

    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status {
        let before = reports.len();
        let status = self.advance(chains, timeout, reports);
        // Calls are pure, so a chain that is not reported simply runs again. Reports go by their order, so none
        // may follow one that is withdrawn.
        let mut kept = before;
        while let Some(report) = reports.get_mut(kept).filter(|_| !self.has_withdrawn) {
            match chains.get(self.reported).filter(|it| escalate(it, report)) {
                Some(chain) if chain[0].resumed.is_some() => *report = Report::starting_over(),
                chain => self.has_withdrawn = chain.is_some(),
            }
            self.reported += 1;
            kept += usize::from(!self.has_withdrawn);
        }
        reports.truncate(kept);
        if status == Status::Ended {
            self.image = None;
        }
        status
    }

    fn recall(&mut self, chains: &[Chain]) -> usize {
        let starter = self.starter.take();
        let needed =
            self.driver().recall(starter.as_ref().map_or(chains, |starter| &starter.chains));
        self.starter = starter;
        needed
    }

    fn abort(&mut self) {
        self.driver().abort();
    }

    fn pause(&mut self) -> bool {
        self.driver().pause()
    }

    fn resume(&mut self) {
        self.driver().resume();
    }

    fn prepare(&mut self) {
        self.driver().prepare();
    }

    fn trim(&mut self) {
        self.own.trim();
        self.spare.iter_mut().for_each(|spare| spare.trim());
    }
}
