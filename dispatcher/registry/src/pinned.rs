//! All that one name may call, as it is at one moment. A durable run keeps to it, across restarts too.

use std::collections::BTreeMap;
use std::io;
use std::io::Read;
use std::sync::Arc;

use blake3::Hash;
use dandelion_data::{Bytes, Code, Error};
use dandelion_dsl::graph::Callee;
use serde_json::value::RawValue;

use crate::catalog::Catalog;
use crate::entry::Entry;
use crate::record;

/// It keeps the files of its code.
pub struct PinnedVersion {
    pub catalog: Arc<Catalog>,
    /// A JSON object, with the record of each name.
    pub records: Bytes,
    pub hash: [u8; 32],
}

impl PinnedVersion {
    pub fn of(catalog: &Catalog, entry: &Arc<Entry>) -> Result<Self, Error> {
        let (mut part, mut next) = (Catalog::default(), vec![entry]);
        while let Some(entry) = next.pop() {
            if entry.io().is_some_and(|io| io.properties.calls_by_name())
                || entry.steps().any(|step| step.callee == Callee::Dynamic)
            {
                // It could name anything.
                part = catalog.clone();
                break;
            } else if part.get(&entry.name).is_none() {
                part.insert(entry.clone());
                next.extend(entry.callees().iter().filter_map(|name| catalog.get(name)));
            }
        }
        let spell =
            |entry: &Entry| serde_json::from_slice::<Box<RawValue>>(&record::encode(entry)?).ok();
        let records: BTreeMap<_, _> =
            part.entries().filter_map(|it| Some((&it.name, spell(it)?))).collect();
        let records = serde_json::to_vec(&records).map_err(unreadable)?;
        Ok(Self::new(part, records.into()))
    }

    /// Gives `take` each of its binaries and archives. This blocks.
    pub fn each_file(&self, take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        each_file(self.catalog.entries(), take)
    }

    pub(crate) fn new(catalog: Catalog, records: Bytes) -> Self {
        Self { catalog: Arc::new(catalog), hash: blake3::hash(&records).into(), records }
    }
}

/// Gives `take` each binary and archive of `entries`. This blocks.
pub fn each_file<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    mut take: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut seen, failed) =
        (Vec::new(), |error: io::Error| Error::new(Code::Internal, error.to_string()));
    let mut is_new = |hash: Hash| !seen.contains(&hash) && (seen.push(hash), true).1;
    for each in entries.filter_map(Entry::function).flat_map(|it| &it.implementations) {
        if is_new(each.description.hash) {
            take(&each.code.read().map_err(failed)?)?;
        }
        for (mut file, &(hash, _)) in
            each.code.archives().map_err(failed)?.into_iter().zip(&each.description.archives)
        {
            if is_new(hash) {
                let mut bytes = Vec::new();
                io::Seek::rewind(&mut file)
                    .and_then(|()| file.read_to_end(&mut bytes))
                    .map_err(failed)?;
                take(&bytes)?;
            }
        }
    }
    Ok(())
}

pub(crate) fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, format!("the code that the run began with cannot be read: {cause}"))
}
