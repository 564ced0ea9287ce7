//! Pinned versions: snapshots of a name and all that it may call. A durable run keeps its version
//! across restarts and later deployments.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;

use dandelion_data::{Bytes, Code, Error};
use dandelion_dsl::graph::Callee;
use dandelion_io_functions::state::SLEEP;
use dandelion_run::Callable;
use serde_json::value::RawValue;

use crate::blobs::map;
use crate::catalog::Catalog;
use crate::entry::Entry;
use crate::errors::unreadable;
use crate::record;

/// A name and its transitive callees at one moment. Holding it keeps their files from being swept.
pub struct PinnedVersion {
    /// The entries.
    pub catalog: Arc<Catalog>,
    /// A JSON object, with the record of each name.
    pub records: Bytes,
    /// The BLAKE3 hash of `records`, which identifies the version.
    pub hash: [u8; 32],
}

impl PinnedVersion {
    /// Pins `entry` and all that it may call in `catalog`.
    pub fn of(catalog: &Catalog, entry: &Arc<Entry>) -> Result<Self, Error> {
        let (mut subset, mut to_visit) = (Catalog::default(), vec![entry]);
        while let Some(entry) = to_visit.pop() {
            if entry.io().is_some_and(|io| io.properties.calls_by_name())
                || entry.steps().any(|step| step.callee == Callee::Dynamic)
            {
                // The callee is known only at run time, so everything is pinned.
                subset = catalog.clone();
                subset.history = Default::default();
                break;
            } else if subset.get(&entry.name).is_none() {
                subset.insert(entry.clone());
                to_visit.extend(entry.callees().iter().filter_map(|name| catalog.get(name)));
                to_visit.extend(catalog.get(SLEEP).filter(|_| entry.may_wait()));
            }
        }
        let raw_record =
            |entry: &Entry| serde_json::from_slice::<Box<RawValue>>(&record::encode(entry)?).ok();
        let records: BTreeMap<_, _> =
            subset.entries().filter_map(|it| Some((&it.name, raw_record(it)?))).collect();
        let records = serde_json::to_vec(&records).map_err(unreadable)?;
        Ok(Self::new(subset, records.into()))
    }

    /// Calls `visit` with each of its binaries and archives. This blocks.
    pub fn for_each_file(
        &self,
        visit: impl FnMut(&Bytes) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for_each_file(self.catalog.entries(), visit)
    }

    pub(crate) fn new(catalog: Catalog, records: Bytes) -> Self {
        Self { catalog: Arc::new(catalog), hash: blake3::hash(&records).into(), records }
    }
}

/// Calls `visit` once with each distinct binary and archive of `entries`. This blocks.
pub fn for_each_file<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    mut visit: impl FnMut(&Bytes) -> Result<(), Error>,
) -> Result<(), Error> {
    let failed = |error: io::Error| Error::new(Code::Internal, error.to_string());
    let mut seen = HashSet::new();
    for each in entries.filter_map(Entry::function).flat_map(|it| &it.implementations) {
        if seen.insert(each.description.hash) {
            visit(&each.code.read().map_err(failed)?)?;
        }
        if each.description.stack().all(|(hash, _)| seen.contains(&hash)) {
            continue;
        }
        let archives = each.code.archives().map_err(failed)?;
        for (file, (hash, size)) in archives.into_iter().zip(each.description.stack()) {
            if seen.insert(hash) {
                visit(&map(file, size).map_err(failed)?)?;
            }
        }
    }
    Ok(())
}
