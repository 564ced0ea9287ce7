//! The stored record of an entry, which is JSON under its name. A change here changes the data
//! folder's format, unless it only adds a field that is left out while it has its default.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use blake3::Hash;
use dandelion_compute_drivers::Facts;
use dandelion_data::{Code, Error, Set};
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::composition::CompositionConfig;
use crate::config::{self, FunctionConfig, Join, Runtime};
use crate::deployment::Deployment;
use crate::entry::{Body, Entry};
use crate::function::ComputeFunction;
use crate::implementation::{Description, Implementation};
use crate::placement::Backends;
use crate::set_options::SetOptions;
use crate::settings::{changed_texts, read_text};
use crate::version::Stored;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Record {
    Function(Box<Function>),
    Composition {
        app: Option<String>,
        text: String,
        /// The settings that are not at their defaults, as users write them.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        settings: BTreeMap<String, String>,
        /// When its schedule was registered.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        since: Option<u64>,
    },
}

#[derive(Serialize, Deserialize)]
struct Function {
    app: Option<String>,
    #[serde(flatten)]
    first: Binary,
    /// Its implementations for other machines, which share the archives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    others: Vec<Binary>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    archives: Vec<(String, usize)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    script: Option<(String, usize)>,
    /// The first release wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    deployment: Option<Deployment>,
    #[serde(flatten, with = "Config")]
    config: FunctionConfig,
}

#[derive(Serialize, Deserialize)]
struct Binary {
    blake3: String,
    size: usize,
    facts: Facts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    system: Option<(String, usize)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    layers: Vec<(String, usize)>,
}

/// The stored form of the settings, kept apart from the public type so that changing that cannot
/// change the format by accident. A new setting must be left out while it has its default, so that
/// old records and the keys of their cached results stay the same.
#[derive(Serialize, Deserialize)]
#[serde(remote = "FunctionConfig")]
struct Config {
    inputs: Vec<String>,
    outputs: Vec<String>,
    memory: usize,
    timeout: Duration,
    backend: Option<String>,
    ok_exit: Vec<u8>,
    content_type: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    join: Option<Join>,
    #[serde(default = "yes", skip_serializing_if = "bool::clone")]
    snapshot: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    runtime: Option<Runtime>,
    #[serde(default, skip_serializing_if = "is_false")]
    memoize: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    deterministic: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    calls: Vec<String>,
    #[serde(default, skip_serializing_if = "is_false")]
    server: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    warmup: Vec<String>,
    #[serde(default = "once", skip_serializing_if = "is_once")]
    warmup_rounds: u32,
    #[serde(default, skip_serializing_if = "is_false")]
    lambda: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    record: Option<config::Record>,
    #[serde(default, skip_serializing_if = "SetOptions::is_empty", with = "Reference")]
    reference: SetOptions,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SetOptions")]
struct Reference {
    labels: BTreeMap<String, String>,
    #[serde(with = "sets")]
    fixed: BTreeMap<String, Set>,
    least_bytes: BTreeMap<String, usize>,
}

/// Each item as its name, its key and its bytes in base64.
mod sets {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    use super::*;
    use dandelion_data::Item;

    pub fn serialize<S: Serializer>(
        sets: &BTreeMap<String, Set>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        let spell =
            |item: &Item| (item.name().to_owned(), item.key(), BASE64_STANDARD.encode(item.data()));
        to.collect_map(
            sets.iter().map(|(name, set)| (name, set.iter().map(spell).collect::<Vec<_>>())),
        )
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<BTreeMap<String, Set>, D::Error> {
        let read = |(name, key, data): (String, u32, String)| {
            let data = BASE64_STANDARD.decode(data).map_err(D::Error::custom)?;
            Ok(Item::new(data).with_name(&name).with_key(key))
        };
        let sets = BTreeMap::<String, Vec<_>>::deserialize(from)?.into_iter();
        sets.map(|(name, items)| {
            Ok((name, items.into_iter().map(read).collect::<Result<_, D::Error>>()?))
        })
        .collect()
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}

fn once() -> u32 {
    1
}

fn is_once(count: &u32) -> bool {
    *count == 1
}

fn yes() -> bool {
    true
}

/// Where records come from. This decides how a function without a deployment is restored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The registry. The function gets a new deployment, and so the real clock.
    Registry,
    /// A durable run's pinned version. The function behaves as it did when the run began.
    Run,
    /// A recording. As for a run, and the worker need not have the function's secrets.
    Recording,
}

impl Entry {
    /// Its stored record. An I/O function has none.
    pub fn record(&self) -> Option<Vec<u8>> {
        encode(self)
    }
}

/// The record of `entry`, or `None` for an I/O function, which is not stored.
pub(crate) fn encode(entry: &Entry) -> Option<Vec<u8>> {
    encode_with(entry, entry.function().and_then(|compute| compute.deployment))
}

/// The record without the deployment, which differs each time that the same function is deployed.
pub(crate) fn encode_settings(entry: &Entry) -> Option<Vec<u8>> {
    encode_with(entry, None)
}

/// Whether restoring `record` would give `entry` again.
pub(crate) fn describes(record: &[u8], origin: Origin, entry: &Entry) -> bool {
    encode(entry).as_deref() == Some(record)
        || origin == Origin::Registry && encode_settings(entry).as_deref() == Some(record)
}

fn encode_with(entry: &Entry, deployment: Option<Deployment>) -> Option<Vec<u8>> {
    let app = entry.app.clone();
    let record = match &entry.body {
        Body::Function(compute) => {
            let spell = |(hash, size): (Hash, usize)| (hash.to_string(), size);
            let mut binaries = compute.implementations.iter().map(|each| {
                let Description { hash, size, facts, system, layers, .. } =
                    each.description.clone();
                let (system, layers) = (system.map(spell), layers.into_iter().map(spell).collect());
                Binary { blake3: hash.to_string(), size, facts, system, layers }
            });
            let (first, others) = (binaries.next()?, binaries.collect());
            let Description { archives, script, .. } = compute.in_use().description.clone();
            let (archives, script) = (archives.into_iter().map(spell).collect(), script.map(spell));
            let config = compute.config.clone();
            Record::Function(Box::new(Function {
                app,
                first,
                others,
                archives,
                script,
                deployment,
                config,
            }))
        }
        Body::Composition(composition) => Record::Composition {
            app,
            text: composition.text.clone(),
            settings: changed_texts(&composition.config)
                .map(|(key, text)| (key.into(), text))
                .collect(),
            since: composition.config.since,
        },
        Body::Io(_) => return None,
    };
    serde_json::to_vec(&record).ok()
}

/// Adds `records` to `catalog`, without reading any binary.
pub(crate) fn restore(
    records: &[(String, Vec<u8>)],
    origin: Origin,
    mut find_code: impl FnMut(&Description) -> Result<Arc<dyn dandelion_compute_drivers::Code>, Error>,
    backends: &Backends,
    catalog: &mut Catalog,
) -> Result<(), Error> {
    let decode = |(name, record): &(String, Vec<u8>)| decode(name, record, origin, &mut find_code);
    let decoded: Vec<_> = records.iter().map(decode).collect::<Result<_, _>>()?;
    let named =
        records.iter().zip(decoded).map(|((name, _), (app, stored))| (name.as_str(), app, stored));
    insert(named, backends, catalog)
}

/// Adds entries to `catalog`, each with its name and its app.
pub(crate) fn insert<'a>(
    entries: impl Iterator<Item = (&'a str, Option<String>, Stored)>,
    backends: &Backends,
    catalog: &mut Catalog,
) -> Result<(), Error> {
    let mut compositions = Vec::new();
    for (name, app, stored) in entries {
        match stored {
            Stored::Function(config, deployment, implementations) => {
                let compute =
                    ComputeFunction::new(name, *config, deployment, implementations, backends);
                catalog.insert(Entry::of_function(name, app, compute));
            }
            Stored::Composition(text, config) => {
                let source =
                    dandelion_dsl::parse_decoded(&text).and_then(|source| source.select(name));
                compositions.push((
                    name,
                    app,
                    source.map_err(|error| damaged(name, &error))?,
                    config,
                ));
            }
        }
    }
    catalog.insert_compositions(compositions);
    Ok(())
}

/// The app and the contents of the `record` of `name`.
pub(crate) fn decode(
    name: &str,
    record: &[u8],
    origin: Origin,
    find_code: &mut impl FnMut(&Description) -> Result<Arc<dyn dandelion_compute_drivers::Code>, Error>,
) -> Result<(Option<String>, Stored), Error> {
    match serde_json::from_slice(record).map_err(|error| damaged(name, &error))? {
        Record::Function(function) => {
            let Function { app, first, others, archives, script, deployment, config } = *function;
            let deployment =
                deployment.or_else(|| (origin == Origin::Registry).then(Deployment::new));
            let hash = |hex: &str| Hash::from_hex(hex).map_err(|error| damaged(name, &error));
            let read = |(hex, size): (String, usize)| hash(&hex).map(|hash| (hash, size));
            let archives: Vec<_> = archives.into_iter().map(read).collect::<Result<_, _>>()?;
            let script = script.map(read).transpose()?;
            let mut implementations = Vec::new();
            for Binary { blake3, size, facts, system, layers } in [first].into_iter().chain(others)
            {
                let (hash, archives) = (hash(&blake3)?, archives.clone());
                let system = system.map(read).transpose()?;
                let layers = layers.into_iter().map(read).collect::<Result<_, _>>()?;
                let description =
                    Description { hash, size, facts, system, layers, archives, script };
                implementations
                    .push(Implementation { code: find_code(&description)?, description });
            }
            Ok((app, Stored::Function(config.into(), deployment, implementations)))
        }
        Record::Composition { app, text, settings, since } => {
            let mut config = CompositionConfig { since, ..CompositionConfig::default() };
            let read =
                settings.iter().try_for_each(|(key, text)| read_text(&mut config, key, text));
            read.map(|()| (app, Stored::Composition(text, config)))
                .map_err(|error| damaged(name, &error))
        }
    }
}

pub(crate) fn damaged(name: &str, error: &dyn std::fmt::Display) -> Error {
    let detail = format!(
        "the stored record of `{name}` cannot be read ({error}); restore the data folder from a backup"
    );
    Error::new(Code::Internal, detail)
}
