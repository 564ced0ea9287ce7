//! All that one name may call, as it is at one moment. A durable run keeps to it, across restarts too.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::Code as Binary;
use dandelion_data::Bytes;
use dandelion_dsl::graph::Callee;
use serde_json::value::RawValue;

use super::code::InMemory;
use super::entry::Description;
use super::record::Source;
use super::{Catalog, Entry, Kind, Registry, record};
use crate::state::TRANSACT;
use crate::{Code, Error};

/// It keeps the files of its code.
pub(crate) struct Edition {
    pub catalog: Arc<Catalog>,
    /// A JSON object, with the record of each name.
    pub records: Bytes,
    pub hash: [u8; 32],
}

impl Edition {
    pub fn of(catalog: &Catalog, entry: &Arc<Entry>) -> Result<Self, Error> {
        let (mut part, mut next) = (Catalog::default(), vec![entry]);
        while let Some(entry) = next.pop() {
            if entry.name == TRANSACT.name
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

    fn new(catalog: Catalog, records: Bytes) -> Self {
        Self { catalog: Arc::new(catalog), hash: blake3::hash(&records).into(), records }
    }
}

impl Registry {
    /// An edition whose code is in the data folder.
    pub fn restore(&self, records: Bytes) -> Result<Edition, Error> {
        let mut books = self.books.lock();
        let store = books.store.as_mut().ok_or_else(|| unreadable("there is no data folder"))?;
        self.restore_with(records, Source::Run, |description| {
            self.find_code(&mut store.code, description)
        })
    }

    /// One whose code is among `files`.
    pub fn restore_from(&self, records: Bytes, files: &[Bytes]) -> Result<Edition, Error> {
        let files: Vec<_> = files.iter().map(|file| (blake3::hash(file), file)).collect();
        let find = |hash: Hash| {
            let file = files.iter().find(|(other, _)| *other == hash);
            file.map(|(_, bytes)| Bytes::clone(bytes))
                .ok_or_else(|| unreadable("a file is missing or damaged"))
        };
        self.restore_with(records, Source::Recording, |description| {
            let archives = description
                .archives
                .iter()
                .map(|&(hash, _)| find(hash))
                .collect::<Result<_, _>>()?;
            let (fingerprint, binary) = (description.fingerprint(), find(description.hash)?);
            Ok(Arc::new(InMemory { fingerprint, binary, archives, compiled: None.into() }))
        })
    }

    fn restore_with(
        &self,
        records: Bytes,
        source: Source,
        code: impl FnMut(&Description) -> Result<Arc<dyn Binary>, Error>,
    ) -> Result<Edition, Error> {
        let named: BTreeMap<String, &RawValue> =
            serde_json::from_slice(&records).map_err(unreadable)?;
        let named = named.into_iter().map(|(name, record)| (name, record.get().into())).collect();
        Ok(Edition::new(self.catalog_of(named, source, code)?, records))
    }

    /// The I/O functions and `records`.
    pub(super) fn catalog_of(
        &self,
        records: Vec<(String, Vec<u8>)>,
        source: Source,
        code: impl FnMut(&Description) -> Result<Arc<dyn Binary>, Error>,
    ) -> Result<Catalog, Error> {
        let (current, mut catalog, mut rest) =
            (self.catalog(), Catalog::with_io(&self.io)?, Vec::new());
        for (name, record) in records {
            // A function that has not changed keeps its contexts.
            let is_same = |it: &&Arc<Entry>| {
                it.kind() == Kind::Function && record::describes(&record, source, it)
            };
            match current.get(&name).filter(is_same) {
                Some(entry) => catalog.insert(entry.clone()),
                None => rest.push((name, record)),
            }
        }
        let mut backends = self.backends.clone();
        if source == Source::Recording {
            backends.secrets = backends.secrets.optional();
        }
        record::restore(&rest, source, code, &backends, &mut catalog)?;
        Ok(catalog)
    }
}

/// Gives `take` each binary and archive of `entries`. This blocks.
pub(crate) fn each_file<'a>(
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

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::Internal, format!("the code that the run began with cannot be read: {cause}"))
}
