//! The history of each app: every change to an app adds a version, and the oldest make way.
//!
//! A version is one record, which holds copies of the app's others. It is committed in the same transaction as they are.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use blake3::Hash;
use dandelion_compute_drivers::Code as Binary;
use dandelion_data::limits::MAX_VERSIONS;
use dandelion_data::{Code, Error};
use dandelion_store::state::now;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::catalog::Catalog;
use crate::entry::Entry;
use crate::implementation::Description;
use crate::record::{self, Origin, damaged};
use crate::routes::{Site, Storage};
use crate::version::{About, Stored, Version};

/// Precedes an app's name and a number in the key of a version's record. No name has a colon.
const KEY_PREFIX: &str = "version:";

/// With a quota, all versions together take at most this many times that.
const QUOTA_FACTOR: usize = 2;

#[derive(Serialize, Deserialize)]
struct Record {
    about: About,
    /// By their keys.
    records: BTreeMap<String, Box<RawValue>>,
}

/// Where the files of stored records are.
pub(crate) trait Finder {
    fn code(&mut self, description: &Description) -> Result<Arc<dyn Binary>, Error>;
    fn folder(&mut self, hash: Hash) -> Result<Storage, Error>;
}

fn key(app: &str, number: u32) -> String {
    format!("{KEY_PREFIX}{app}:{number:010}")
}

/// The app whose version is stored under `key`, if any is.
pub(crate) fn app_of(key: &str) -> Option<&str> {
    Some(key.strip_prefix(KEY_PREFIX)?.split_once(':')?.0)
}

impl Catalog {
    /// The versions of an app, the oldest first. One that the first release deployed has its present state as the only one.
    pub(crate) fn versions(&self, app: &str) -> Vec<Arc<Version>> {
        let first = || {
            let about = About {
                number: 1,
                time: None,
                restores: None,
                changed: Vec::new(),
                has_changed_routes: false,
            };
            Vec::from_iter(self.has_app(app).then(|| self.capture(app, about)))
        };
        self.history.get(app).map_or_else(first, |all| all.to_vec())
    }

    /// The version with this `number`, or else the one before the present.
    pub(crate) fn version(&self, app: &str, number: Option<u32>) -> Result<Arc<Version>, Error> {
        let all = self.app(app).map(|_| self.versions(app))?;
        let found = match number {
            Some(number) => all.iter().find(|it| it.about.number == number),
            None => all.iter().nth_back(1),
        };
        found.cloned().ok_or_else(|| match number {
            Some(number) => Error::new(
                Code::NotFound,
                format!("the app `{app}` has no version {number}; `dandelion history {app}` lists those that are kept"),
            ),
            None => Error::new(Code::Conflict, format!("the app `{app}` has no earlier version; deploy another instead")),
        })
    }

    /// The records of all versions.
    pub fn version_records(&self) -> impl Iterator<Item = &[u8]> {
        self.history.iter().flat_map(|(_, all)| all.iter()).map(|version| &version.record[..])
    }

    /// Adds a version of `app` if it differs from that in `old`, where it is only the `touched` parts that can.
    pub(crate) fn add_version(
        &mut self,
        old: &Self,
        (app, touched): (&str, &BTreeSet<String>),
        restores: Option<u32>,
    ) {
        if !self.has_app(app) {
            self.history.shard_mut(app).remove(app);
            return;
        }
        let mut all = old.versions(app);
        let contents = |catalog: &Self, name| record::encode_settings(catalog.get(name)?);
        let changed = Vec::from_iter(
            touched.iter().filter(|it| contents(old, it) != contents(self, it)).cloned(),
        );
        let [before, after] = [old, &*self].map(|it| it.sites().get(app).map(|site| &site.record));
        let has_changed_routes = before != after;
        if has_changed_routes || !changed.is_empty() {
            let number = all.last().map_or(1, |last| last.about.number.saturating_add(1));
            all.push(self.capture(
                app,
                About { number, time: Some(now()), restores, changed, has_changed_routes },
            ));
        }
        all.drain(..all.len().saturating_sub(MAX_VERSIONS));
        self.history.shard_mut(app).insert(app.into(), all.into());
    }

    /// Removes the versions that do not fit beside a `quota`, and returns their apps. Every app keeps its present one.
    /// Then the apps take turns to keep one more, so that no app's past shuts out another's.
    pub(crate) fn trim_history(&mut self, quota: usize) -> Vec<String> {
        let (mut files, mut bytes) = (HashSet::new(), 0);
        let mut apps = Vec::from_iter(self.history.iter().map(|(app, all)| (app, all, 0)));
        apps.sort_by_key(|(app, ..)| *app);
        for age in 0..MAX_VERSIONS {
            for (_, all, kept) in apps.iter_mut().filter(|(.., kept)| *kept == age) {
                let Some(version) = all.iter().nth_back(age) else { continue };
                let new =
                    HashMap::<_, _>::from_iter(version.files().filter(|it| !files.contains(&it.0)));
                let total = bytes + version.record.len() + new.values().sum::<usize>();
                if age == 0 || total <= quota.saturating_mul(QUOTA_FACTOR) {
                    (bytes, *kept) = (total, age + 1);
                    files.extend(new.into_keys());
                }
            }
        }
        let trimmed = apps.into_iter().filter(|(_, all, kept)| *kept < all.len());
        let trimmed = Vec::from_iter(
            trimmed.map(|(app, all, kept)| (app.to_string(), all[all.len() - kept..].into())),
        );
        let store = |(app, all): (String, _)| {
            self.history.shard_mut(&app).insert(app.as_str().into(), all);
            app
        };
        trimmed.into_iter().map(store).collect()
    }

    /// The records to write, and those to remove, where the versions of `app` differ from those in `old`.
    pub(crate) fn version_changes(&self, old: &Self, app: &str) -> Vec<(String, Option<Vec<u8>>)> {
        let [stored, all] = [old, self].map(|it| it.history.get(app).map_or(&[][..], |it| it));
        let is_in = |list: &[Arc<Version>], version: &Version| {
            list.iter().any(|it| it.about.number == version.about.number)
        };
        let removed =
            stored.iter().filter(|it| !is_in(all, it)).map(|it| (key(app, it.about.number), None));
        let added = all
            .iter()
            .filter(|it| !is_in(stored, it))
            .map(|it| (key(app, it.about.number), Some(it.record.clone())));
        removed.chain(added).collect()
    }

    fn capture(&self, app: &str, about: About) -> Arc<Version> {
        let (entries, site) = (
            || self.members(app).filter_map(|name| self.get(name)),
            self.sites().get(app).cloned(),
        );
        let own = |entry: &Arc<Entry>| Some((entry.name.clone(), entry.record()?));
        let records = entries()
            .filter_map(own)
            .chain(site.iter().map(|it| (Site::key(app), it.record.clone())));
        let records = records
            .filter_map(|(key, record)| Some((key, serde_json::from_slice(&record).ok()?)))
            .collect();
        // Strings and numbers always serialize.
        let record =
            serde_json::to_vec(&Record { about: about.clone(), records }).unwrap_or_default();
        let parts =
            entries().filter_map(|entry| Some((entry.name.clone(), Stored::of(entry)?))).collect();
        Arc::new(Version { about, parts, site, record })
    }

    /// Takes the versions in `records`, which are in the order of their keys. Those that `current` has are not read again.
    pub(crate) fn restore_history(
        &mut self,
        records: Vec<(String, Vec<u8>)>,
        current: &Self,
        finder: &mut impl Finder,
    ) -> Result<(), Error> {
        let mut apps = BTreeMap::<String, Vec<_>>::new();
        for (key, record) in records {
            let app = app_of(&key).unwrap_or_default();
            let known = current
                .history
                .get(app)
                .and_then(|all| all.iter().find(|it| it.record == record).cloned());
            let version = known.map_or_else(|| restore(&key, record, finder).map(Arc::new), Ok)?;
            apps.entry(app.into()).or_default().push(version);
        }
        for (app, all) in apps {
            self.history.shard_mut(&app).insert(app.into(), all.into());
        }
        Ok(())
    }
}

fn restore(key: &str, record: Vec<u8>, finder: &mut impl Finder) -> Result<Version, Error> {
    let Record { about, records } =
        serde_json::from_slice(&record).map_err(|error| damaged(key, &error))?;
    let (mut parts, mut site) = (BTreeMap::new(), None);
    for (name, own) in records {
        let own = own.get().as_bytes();
        match Site::app_of(&name) {
            Some(app) => {
                site = Some(Arc::new(Site::restore(app, own, |hash| finder.folder(hash))?))
            }
            None => {
                let (_, part) =
                    record::decode(&name, own, Origin::Registry, &mut |it| finder.code(it))?;
                parts.insert(name, part);
            }
        }
    }
    Ok(Version { about, parts, site, record })
}
