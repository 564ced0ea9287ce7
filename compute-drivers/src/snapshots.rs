//! Starts a program's calls from a snapshot, on any engine.
//!
//! Before a program's first call, its *starter* runs: the same image, with no inputs at all, up to
//! the moment that it first asks for one, explicit or implicit.
//! Its memory is then the image of every call. The starter is
//! an ordinary call, with the same isolation, deadline and cancellation as the one that waits for it.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Set;
use dandelion_memory_domains::Image;
use smallvec::smallvec;

use crate::{Call, Chain, Engine, Function, Input, Interface, Report, Trip};

pub(crate) struct Snapshots<E> {
    engine: E,
    starter: Option<Starter>,
    /// The image for the trip's first call, kept until the engine has it too.
    image: Option<Arc<Image>>,
}

struct Starter {
    image: Arc<Image>,
    chains: [Chain; 1],
    reports: Vec<Report>,
}

impl<E> Snapshots<E> {
    pub fn new(engine: E) -> Self {
        Self { engine, starter: None, image: None }
    }
}

impl<E: Engine> Engine for Snapshots<E> {
    fn is_ready(&self, function: &Function) -> bool {
        self.engine.is_ready(function)
    }

    fn loads_in_passing(&self) -> bool {
        self.engine.loads_in_passing()
    }

    /// Only the first call gets a starter. A later one that needs it ends the trip.
    fn start(&mut self, chains: &[Chain]) {
        let first = chains
            .first()
            .map(|chain| &chain[0].function)
            .filter(|function| !self.is_ready(function));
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
                self.engine.start(&starter.chains);
            }
            _ => self.engine.start(chains),
        }
    }

    fn wait(&mut self, chains: &[Chain], patience: Duration, reports: &mut Vec<Report>) -> Trip {
        if let Some(mut starter) = self.starter.take() {
            let trip = self.engine.wait(&starter.chains, patience, &mut starter.reports);
            if trip != Trip::Ended {
                self.starter = Some(starter);
                return trip;
            }
            // With its function gone, the engine unloads the starter before the snapshot takes its place.
            drop(starter.chains);
            let Some(Report { outputs, failure, .. }) = starter.reports.pop() else {
                return Trip::Ended;
            };
            let chunks = outputs.first().cloned().unwrap_or_default();
            match failure.map_or_else(|| chains[0][0].function.adopt(&starter.image, &chunks), Err)
            {
                Ok(image) => self.image = Some(image),
                Err(failure) => {
                    reports.push(Report { failure: Some(failure), ..Report::default() });
                    return Trip::Ended;
                }
            }
            self.engine.start(chains);
        }
        let trip = self.engine.wait(chains, patience, reports);
        if trip == Trip::Ended {
            self.image = None;
        }
        trip
    }

    fn recall(&mut self, chains: &[Chain]) -> usize {
        self.engine.recall(self.starter.as_ref().map_or(chains, |starter| &starter.chains))
    }

    fn abort(&mut self) {
        self.engine.abort();
    }

    fn pause(&mut self) -> bool {
        self.engine.pause()
    }

    fn resume(&mut self) {
        self.engine.resume();
    }

    fn rest(&mut self) {
        self.engine.rest();
    }
}
