//! Reads all that each tenant stores from the disk, and checks it. Damage is reported as a finding,
//! and is not an error.

use std::fmt::Display;
use std::path::Path;

use dandelion_data::Error;
use dandelion_executor::Executor;
use dandelion_store::backup::Counts;
use dandelion_store::count_names;
use dandelion_store::objects::{Listing, ObjectError};
use dandelion_store::state::{State, StateError, View};
use dandelion_store::{CodeFile, OfflineStore, StoreError};
use futures_lite::future::block_on;
use serde::{Deserialize, Serialize};

use super::files::{Files, Needed, needed};
use super::{Part, Source, no_folder};
use crate::dispatcher::DispatcherExt;

/// The most findings that are listed for one tenant.
const MAX_LISTED: usize = 1000;

/// How many objects are listed at a time.
const PAGE: usize = 1024;

/// What was checked of one tenant, and what is wrong.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Verified {
    /// How much was checked.
    #[serde(flatten)]
    pub counts: Counts,
    /// How many things are damaged.
    pub damaged: u64,
    /// What is wrong with the first of them, and what to do.
    pub details: Vec<String>,
}

/// Checks `parts`. A stopped worker's folder is not written to.
pub fn verify(parts: &[Part]) -> Result<Vec<Verified>, Error> {
    let verify = |Part { tenant, source }: &Part| {
        let mut report = Verified::default();
        report.counts.tenant.clone_from(tenant);
        match source {
            Source::Running(dispatcher) => report.check_running(dispatcher.executor()),
            Source::Stopped(folder) => report.check_stopped(folder),
        }
        .map(|()| report)
    };
    parts.iter().map(verify).collect()
}

impl Verified {
    fn check_running(&mut self, executor: &Executor) -> Result<(), Error> {
        if executor.peers.is_some() {
            // A cluster's code is among its objects, and so is checked with those.
            let look = |view: &View| {
                view.records().and_then(|it| Ok((count_names(&it), needed(&it, view)?)))
            };
            let (names, files) =
                self.state(block_on(executor.state.read(look)))?.unwrap_or_default();
            (self.counts.names, self.counts.files) = (names as u64, files.len() as u64);
            for Needed { hash, function, .. } in files {
                let id = dandelion_data::ObjectId::from_bytes(hash.into());
                if let Err(ObjectError::Unknown(_)) = executor.objects.info(id) {
                    self.add(format!(
                        "`{function}`: the cluster has lost its code {id}; deploy it again"
                    ));
                }
            }
        } else {
            let mut store = executor.registry.store().ok_or_else(no_folder)?;
            let records = self.records(store.records.check().and_then(|()| store.records.all()))?;
            let (files, needed) = (
                Files::new(store.code.in_use()),
                executor.state.read_local(|it| needed(&records, it)),
            );
            drop(store);
            self.check_code(&files, needed)?;
        }
        // A damaged one is then made again.
        executor.registry.store().inspect(|store| store.snapshots.distrust());
        executor.objects.check_index()?.into_iter().for_each(|damage| self.add(damage));
        let mut after = None;
        while let page @ [.., last] = &executor.objects.list(after, PAGE)?[..] {
            page.iter().try_for_each(|object| self.object(executor.objects.verify(object.id)))?;
            after = Some(last.id);
        }
        self.counts.entries = self.state(executor.state.check())?.unwrap_or(0);
        Ok(())
    }

    fn check_stopped(&mut self, folder: &Path) -> Result<(), Error> {
        let mut store = OfflineStore::open(folder).map_err(Error::from)?;
        let records = self.records(store.records())?;
        let entries = self.state(State::verify(folder))?;
        self.counts.entries = entries.unwrap_or(0);
        let needed = match entries {
            Some(_) => State::inspect(folder, |view| needed(&records, view)),
            None => needed(&records, &View::default()),
        };
        self.check_code(&Files::new(store.code.all()), needed)?;
        let (listing, damage) = Listing::inspect(folder).map_err(Error::from)?;
        damage.into_iter().for_each(|damage| self.add(damage));
        listing.objects.iter().try_for_each(|object| self.object(listing.verify(object)))
    }

    fn check_code(
        &mut self,
        files: &Files,
        needed: Result<Vec<Needed>, StateError>,
    ) -> Result<(), Error> {
        for file in self.state(needed)?.unwrap_or_default() {
            self.counts.files += 1;
            files.with(&file, CodeFile::verify).unwrap_or_else(|error| self.add(error.detail()));
        }
        Ok(())
    }

    fn records(
        &mut self,
        read: Result<Vec<(String, Vec<u8>)>, StoreError>,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        match read {
            Ok(records) => {
                self.counts.names = count_names(&records) as u64;
                return Ok(records);
            }
            Err(damage @ StoreError::Damaged { .. }) => self.add(damage),
            Err(error) => return Err(Error::from(error)),
        }
        Ok(Vec::new())
    }

    fn object(&mut self, checked: Result<(), ObjectError>) -> Result<(), Error> {
        match checked {
            // It has been removed meanwhile.
            Err(ObjectError::Unknown(_)) => return Ok(()),
            Err(damage @ ObjectError::Damaged { .. }) => self.add(damage),
            checked => checked?,
        }
        self.counts.objects += 1;
        Ok(())
    }

    fn state<T>(&mut self, read: Result<T, StateError>) -> Result<Option<T>, Error> {
        match read {
            Err(StateError::Damaged(how)) if self.details.contains(&how) => {}
            Err(StateError::Damaged(how)) => self.add(how),
            read => return Ok(Some(read?)),
        }
        Ok(None)
    }

    fn add(&mut self, damage: impl Display) {
        self.damaged += 1;
        if self.details.len() < MAX_LISTED {
            self.details.push(damage.to_string());
        }
    }
}
