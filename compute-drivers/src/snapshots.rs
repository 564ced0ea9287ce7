//! Starts a program's calls from a snapshot, on any engine.
//!
//! Before a program's first call, its *starter* runs: the same image, with no inputs at all, up to
//! the moment that it first asks for one, explicit or implicit. Its memory is then the image of
//! every call. The starter is an ordinary call, with the same isolation, deadline and cancellation as
//! the one that waits for it.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Set;
use dandelion_memory_domains::Image;
use smallvec::smallvec;

use crate::driver::{Driver, Overhead, Status};
use crate::{Call, Chain, Function, Input, Interface, Report};

pub(crate) struct Snapshots<D> {
    driver: D,
    starter: Option<Starter>,
    /// The image for the batch's first call, kept until the engine has it too.
    image: Option<Arc<Image>>,
}

struct Starter {
    image: Arc<Image>,
    chains: [Chain; 1],
    reports: Vec<Report>,
}

impl<D> Snapshots<D> {
    pub fn new(driver: D) -> Self {
        Self { driver, starter: None, image: None }
    }
}

impl<D: Driver> Driver for Snapshots<D> {
    fn is_warm(&self, function: &Function) -> bool {
        self.driver.is_warm(function)
    }

    fn overhead(&self, function: &Function) -> Overhead {
        self.driver.overhead(function)
    }

    /// Only the first call gets a starter. A later one that needs it ends the batch.
    fn start(&mut self, chains: &[Chain]) {
        let first = chains
            .first()
            .map(|chain| &chain[0].function)
            .filter(|function| !self.is_warm(function));
        // If it does not load, the engine finds that out again, and reports it.
        self.image = first.and_then(|function| function.load().ok());
        match (first, self.image.take_if(|image| image.layout().is_starter != 0)) {
            (Some(function), Some(image)) => {
                let Interface { inputs, deployment, .. } = function.interface();
                let call = Call {
                    function: Arc::new(function.starter(&image)),
                    inputs: inputs.iter().map(|_| Input::Set(Set::default())).collect(),
                    preset: Some(Box::new((*deployment).into())),
                };
                let starter = self.starter.insert(Starter {
                    image,
                    chains: [smallvec![call]],
                    reports: Vec::new(),
                });
                self.driver.start(&starter.chains);
            }
            _ => self.driver.start(chains),
        }
    }

    fn wait(&mut self, chains: &[Chain], timeout: Duration, reports: &mut Vec<Report>) -> Status {
        if let Some(mut starter) = self.starter.take() {
            let status = self.driver.wait(&starter.chains, timeout, &mut starter.reports);
            if status != Status::Ended {
                self.starter = Some(starter);
                return status;
            }
            // With its function gone, the engine unloads the starter before the snapshot takes its place.
            drop(starter.chains);
            let Some(Report { outputs, failure, .. }) = starter.reports.pop() else {
                return Status::Ended;
            };
            let chunks = outputs.first().cloned().unwrap_or_default();
            match failure
                .map_or_else(|| chains[0][0].function.make_snapshot(&starter.image, &chunks), Err)
            {
                Ok(image) => self.image = Some(image),
                Err(failure) => {
                    reports.push(Report { failure: Some(failure), ..Report::default() });
                    return Status::Ended;
                }
            }
            self.driver.start(chains);
        }
        let status = self.driver.wait(chains, timeout, reports);
        if status == Status::Ended {
            self.image = None;
        }
        status
    }

    fn recall(&mut self, chains: &[Chain]) -> usize {
        self.driver.recall(self.starter.as_ref().map_or(chains, |starter| &starter.chains))
    }

    fn abort(&mut self) {
        self.driver.abort();
    }

    fn pause(&mut self) -> bool {
        self.driver.pause()
    }

    fn resume(&mut self) {
        self.driver.resume();
    }

    fn trim(&mut self) {
        self.driver.trim();
    }
}
