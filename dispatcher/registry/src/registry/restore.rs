//! Builds catalogs from stored records.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::Code as Binary;
use dandelion_data::{Blob, Bytes, Error};
use dandelion_run::{Callable, Kind};
use serde_json::value::RawValue;

use super::replicated::Files;
use super::{Registry, Writer, usage_of};
use crate::catalog::Catalog;
use crate::code::InMemory;
use crate::entry::Entry;
use crate::errors::unreadable;
use crate::history::{self, Finder};
use crate::implementation::Description;
use crate::pinned::PinnedVersion;
use crate::record;
use crate::record::Origin;
use crate::routes::{Site, Storage};

/// Takes the records of routes out of `records`, and returns them by their apps.
fn take_sites(records: &mut Vec<(String, Vec<u8>)>) -> Vec<(String, Vec<u8>)> {
    let sites = records.extract_if(.., |(key, _)| Site::app_of(key).is_some());
    sites.filter_map(|(key, record)| Some((Site::app_of(&key)?.into(), record))).collect()
}

/// Gives `catalog` the routes in `records`. Those that are `current` already keep the state of their
/// rate limits.
fn restore_sites(
    records: Vec<(String, Vec<u8>)>,
    current: &Catalog,
    mut find: impl FnMut(Hash) -> Result<Storage, Error>,
    catalog: &mut Catalog,
) -> Result<(), Error> {
    let mut sites = BTreeMap::new();
    for (app, record) in records {
        let site = match current.sites().get(&app).filter(|site| site.record == record) {
            Some(site) => site.clone(),
            None => Arc::new(Site::restore(&app, &record, &mut find)?),
        };
        sites.insert(app, site);
    }
    catalog.set_sites(sites, "")
}

impl Registry {
    /// Publishes the catalog of all the `records` of the registry.
    pub(super) fn load(
        &self,
        writer: &mut Writer,
        mut records: Vec<(String, Vec<u8>)>,
    ) -> Result<(), Error> {
        let Some(store) = &mut writer.store else { return Ok(()) };
        let (mut files, current) = (Files(self, &mut store.code), self.catalog());
        let sites = take_sites(&mut records);
        let versions = records.extract_if(.., |(key, _)| history::app_of(key).is_some()).collect();
        let mut catalog = self.catalog_of(records, Origin::Registry, |it| files.code(it))?;
        restore_sites(sites, &current, |hash| files.folder(hash), &mut catalog)?;
        catalog.restore_history(versions, &current, &mut files)?;
        writer.usage = usage_of(&catalog);
        self.publish(catalog, &writer.usage);
        Ok(())
    }

    /// Restores a pinned version whose code is in the data folder.
    pub fn restore(&self, records: Bytes) -> Result<PinnedVersion, Error> {
        let mut writer = self.writer.lock();
        let store = writer.store.as_mut().ok_or_else(|| unreadable("there is no data folder"))?;
        self.restore_with(records, Origin::Run, |it| Files(self, &mut store.code).code(it))
    }

    /// Restores the pinned version of a recording, whose code is among `files`.
    pub fn restore_recording(
        &self,
        records: Bytes,
        files: &[Bytes],
    ) -> Result<PinnedVersion, Error> {
        let files: HashMap<_, _> =
            files.iter().cloned().map(Blob::from).map(|blob| (blob.hash(), blob)).collect();
        self.restore_with(records, Origin::Recording, |description| {
            let find = |hash| Some(self.backends.blobs.put(files.get(&hash)?));
            let code = InMemory::find(description, find);
            Ok(Arc::new(code.ok_or_else(|| unreadable("a file is missing or damaged"))?))
        })
    }

    fn restore_with(
        &self,
        records: Bytes,
        origin: Origin,
        code: impl FnMut(&Description) -> Result<Arc<dyn Binary>, Error>,
    ) -> Result<PinnedVersion, Error> {
        let named: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&records).map_err(unreadable)?;
        let named = named.into_iter().map(|(name, record)| (name, record.get().into())).collect();
        Ok(PinnedVersion::new(self.catalog_of(named, origin, code)?, records))
    }

    /// A catalog of the I/O functions and `records`.
    fn catalog_of(
        &self,
        records: Vec<(String, Vec<u8>)>,
        origin: Origin,
        code: impl FnMut(&Description) -> Result<Arc<dyn Binary>, Error>,
    ) -> Result<Catalog, Error> {
        let (current, mut catalog, mut rest) =
            (self.catalog(), Catalog::with_io(&self.io)?, Vec::new());
        for (name, record) in records {
            // An unchanged function keeps its entry, and so its warm contexts.
            let is_same = |it: &&Arc<Entry>| {
                it.kind() == Kind::Function && record::describes(&record, origin, it)
            };
            match current.get(&name).filter(is_same) {
                Some(entry) => catalog.insert(entry.clone()),
                None => rest.push((name, record)),
            }
        }
        let mut backends = self.backends.clone();
        if origin == Origin::Recording {
            backends.secrets = backends.secrets.optional();
        }
        record::restore(&rest, origin, code, &backends, &mut catalog)?;
        Ok(catalog)
    }
}
