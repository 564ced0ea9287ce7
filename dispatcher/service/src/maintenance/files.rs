//! The binaries and archives that stored records name.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use blake3::Hash;
use dandelion_data::{Code, Error};
use dandelion_store::CodeFile;
use dandelion_store::state::{StateError, View};
use serde::Deserialize;

/// As much of a record as says which files it needs.
#[derive(Deserialize)]
struct Record {
    function: Option<Function>,
    /// The static files of an app's routes.
    #[serde(default)]
    archives: Vec<(String, usize)>,
    /// The records in a version of an app.
    #[serde(default)]
    records: BTreeMap<String, Record>,
}

#[derive(Deserialize)]
struct Function {
    blake3: String,
    size: usize,
    #[serde(default)]
    others: Vec<Function>,
    #[serde(default)]
    archives: Vec<(String, usize)>,
    system: Option<(String, usize)>,
    #[serde(default)]
    layers: Vec<(String, usize)>,
}

/// A file that a record names.
pub(super) struct Needed {
    pub hash: Hash,
    pub size: usize,
    /// A function that has it.
    pub function: String,
}

/// The files that are there, which stay for as long as this does.
pub(super) struct Files(HashMap<Hash, Arc<CodeFile>>);

impl Files {
    pub fn new(files: Vec<Arc<CodeFile>>) -> Self {
        Self(files.into_iter().map(|file| (*file.hash(), file)).collect())
    }

    /// Does `work` on the file. An error names the function.
    pub fn with(
        &self,
        Needed { hash, function, .. }: &Needed,
        work: impl FnOnce(&CodeFile) -> io::Result<()>,
    ) -> Result<(), Error> {
        let missing =
            || io::Error::other(format!("code/{hash} is missing; register the function again"));
        let result = self.0.get(hash).ok_or_else(missing).and_then(|file| work(file));
        result.map_err(|error| Error::new(Code::Internal, format!("`{function}`: {error}")))
    }
}

/// The files of the registered names and of the stored runs, each once.
pub(super) fn needed(
    records: &[(String, Vec<u8>)],
    view: &View,
) -> Result<Vec<Needed>, StateError> {
    let mut all = BTreeMap::new();
    let mut add = |name: &str, record: Record| -> Result<(), StateError> {
        let Record { function: mut first, archives, .. } = record;
        let others = first.as_mut().map(|it| std::mem::take(&mut it.others)).unwrap_or_default();
        let files = others.into_iter().chain(first).flat_map(|it| {
            [(it.blake3, it.size)].into_iter().chain(it.system).chain(it.layers).chain(it.archives)
        });
        files.chain(archives).try_for_each(|(hex, size)| {
            let hash = Hash::from_hex(&hex).map_err(|error| unreadable(name, error))?;
            all.entry(hex).or_insert_with(|| Needed { hash, size, function: name.into() });
            Ok(())
        })
    };
    for (name, record) in records {
        let mut record: Record =
            serde_json::from_slice(record).map_err(|error| unreadable(name, error))?;
        std::mem::take(&mut record.records)
            .into_iter()
            .try_for_each(|(name, it)| add(&name, it))?;
        add(name, record)?;
    }
    for hash in view.pinned_versions()? {
        let records = view.pinned_version(&hash)?.unwrap_or_default();
        let records: BTreeMap<String, Record> =
            serde_json::from_slice(&records).map_err(|error| unreadable("a run", error))?;
        records.into_iter().try_for_each(|(name, record)| add(&name, record))?;
    }
    Ok(all.into_values().collect())
}

fn unreadable(name: &str, cause: impl std::fmt::Display) -> StateError {
    StateError::Damaged(format!(
        "the stored record of {name} cannot be read ({cause}); restore the data folder from a backup"
    ))
}
