//! The routes of one app, and their stored record.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use blake3::Hash;
use dandelion_data::wording::{quoted, tamed};
use dandelion_data::{Blob, Code, Error};
use dandelion_store::Store;
use serde::{Deserialize, Serialize};

use super::folder::{Folder, Storage, unpack};
use super::{Pattern, Rate, RouteConfig};
use crate::blobs::{MemoryBlobs, bytes_of};

/// Precedes an app's name in the key of its site's record. No name has a colon.
const KEY_PREFIX: &str = "routes:";

/// The routes of one app, of which there is at least one.
pub(crate) struct Site {
    pub routes: Vec<Arc<Route>>,
    pub folders: Vec<Arc<Folder>>,
    /// As it is stored.
    pub record: Vec<u8>,
}

/// A checked route. It lasts until its app is deployed again.
pub struct Route {
    /// No other route of this process has had the same.
    pub id: u64,
    /// The app that it belongs to.
    pub app: String,
    /// Its settings, in their usual spelling.
    pub config: RouteConfig,
    /// Its path.
    pub pattern: Pattern,
    /// Its static files.
    pub folder: Option<Arc<Folder>>,
    /// Its `rate_limit`.
    pub rate: Option<Rate>,
    /// Its `client_rate_limit`.
    pub client_rate: Option<Rate>,
    /// The state of `rate`.
    full_at: AtomicU64,
}

#[derive(Serialize, Deserialize)]
struct Record {
    routes: Vec<RouteConfig>,
    /// The hash and size of each archive that they name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    archives: Vec<(String, usize)>,
}

impl Route {
    /// A route with no files, which is enough to look for conflicts.
    pub fn new(app: &str, config: &RouteConfig) -> Result<Self, Error> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let invalid = |problem| invalid_route(config, problem);
        let config = config.checked().map_err(|(_, problem)| invalid(problem))?;
        let rate = |text: &Option<String>| text.as_deref().map(str::parse).transpose();
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            app: app.into(),
            pattern: config.path.parse().map_err(invalid)?,
            folder: None,
            rate: rate(&config.rate_limit).map_err(invalid)?,
            client_rate: rate(&config.client_rate_limit).map_err(invalid)?,
            full_at: AtomicU64::new(0),
            config,
        })
    }

    /// Counts a request at the time `now`, in nanoseconds, or says how long it must wait.
    pub fn admit(&self, now: u64) -> Result<(), Duration> {
        let Some(rate) = self.rate else { return Ok(()) };
        let taken = self.full_at.fetch_update(Relaxed, Relaxed, |it| rate.take(it, now).ok());
        taken.or_else(|full_at| rate.take(full_at, now)).map(drop)
    }
}

impl Site {
    /// The key of the record of `app`'s site.
    pub fn key(app: &str) -> String {
        [KEY_PREFIX, app].concat()
    }

    /// The app whose site is stored under `key`, if any is.
    pub fn app_of(key: &str) -> Option<&str> {
        key.strip_prefix(KEY_PREFIX)
    }

    /// Checks new routes, and writes their files to `store`, or keeps them in `memory`.
    pub fn prepare(
        app: &str,
        routes: &[RouteConfig],
        archives: &BTreeMap<String, Blob>,
        memory: &MemoryBlobs,
        mut store: Option<&mut Store>,
    ) -> Result<Self, Error> {
        let mut folders = Vec::new();
        for (hex, archive) in archives {
            let mut users = routes.iter().filter(|it| it.files.as_ref() == Some(hex)).peekable();
            let Some(&first) = users.peek() else { continue };
            let invalid =
                |error| invalid_route(first, format!("its files are no archive: {error}"));
            let bytes = bytes_of(archive).map_err(invalid)?;
            let files = unpack(&bytes).map_err(invalid)?;
            for route in users {
                if let Some(name) = route.fallback.as_ref().filter(|it| !files.contains_key(*it)) {
                    let problem = format!("it has no file {}; correct `fallback`", quoted(name));
                    return Err(invalid_route(route, problem));
                }
            }
            let storage = match &mut store {
                Some(store) => {
                    Storage::Disk { file: store.code.put(archive.hash(), &bytes)?, _object: None }
                }
                None => Storage::Memory(memory.put(archive)),
            };
            folders.push(Arc::new(Folder::new(archive.hash(), archive.size(), storage)));
        }
        Self::new(app, routes, folders)
    }

    /// The site of a stored record. No file is read.
    pub fn restore(
        app: &str,
        record: &[u8],
        mut find: impl FnMut(Hash) -> Result<Storage, Error>,
    ) -> Result<Self, Error> {
        let damaged = |error: &dyn Display| {
            let detail = format!(
                "the stored routes of `{app}` cannot be read ({error}); restore the data folder from a backup"
            );
            Error::new(Code::Internal, detail)
        };
        let Record { routes, archives } =
            serde_json::from_slice(record).map_err(|error| damaged(&error))?;
        let folders = archives.into_iter().map(|(hex, size)| {
            let hash = Hash::from_hex(hex).map_err(|error| damaged(&error))?;
            Ok(Arc::new(Folder::new(hash, size, find(hash)?)))
        });
        let site = Self::new(app, &routes, folders.collect::<Result<_, Error>>()?);
        Ok(Self { record: record.into(), ..site.map_err(|error| damaged(&error))? })
    }

    fn new(app: &str, configs: &[RouteConfig], folders: Vec<Arc<Folder>>) -> Result<Self, Error> {
        let by_hash: BTreeMap<_, _> = folders.iter().map(|it| (it.hash.to_string(), it)).collect();
        let route = |config: &RouteConfig| {
            let route = Route::new(app, config)?;
            let missing = || invalid_route(config, "its `files` did not come with the app");
            let find = |hex| by_hash.get(hex).copied().cloned().ok_or_else(missing);
            Ok(Arc::new(Route { folder: config.files.as_ref().map(find).transpose()?, ..route }))
        };
        let routes: Vec<_> = configs.iter().map(route).collect::<Result<_, Error>>()?;
        let record = Record {
            routes: routes.iter().map(|route| route.config.clone()).collect(),
            archives: by_hash.into_iter().map(|(hex, folder)| (hex, folder.size)).collect(),
        };
        // Strings and numbers always serialize.
        Ok(Self { routes, record: serde_json::to_vec(&record).unwrap_or_default(), folders })
    }
}

impl RouteConfig {
    /// The error for a `problem` with this route.
    pub fn mistake(&self, problem: impl Display) -> Error {
        invalid_route(self, problem)
    }
}

fn invalid_route(config: &RouteConfig, problem: impl Display) -> Error {
    let detail = format!("cannot use the route `{}`: {problem}", tamed(&config.label()));
    Error::new(Code::InvalidRequest, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays_as_it_is() {
        let record = r#"{"routes":[{"path":"/a/{id}","methods":["GET"],"host":"a.test","to":"f","public":true,"async":true,"cors":["https://b.test"],"cors_credentials":true,"rate_limit":"1/s","client_rate_limit":"2/s","compress":false,"cache_control":"no-store"},{"path":"/","to":"g","public":false}]}"#;
        let Record { routes, .. } = serde_json::from_str(record).unwrap();
        assert_eq!(Site::new("app", &routes, Vec::new()).unwrap().record, record.as_bytes());
    }
}
