//! Backs up and verifies all that tenants store, while their worker runs or after it has stopped.
//! Everything here blocks.

mod backup;
mod files;
mod verify;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use dandelion_data::{Code, Error, is_name};
use dandelion_store::{Store, StoreError, TENANTS};

use crate::dispatcher::{Dispatcher, DispatcherExt};
pub use dandelion_store::backup::{BackupError, CHUNK, Counts, check, restore};

pub use backup::back_up;
pub use verify::{Verified, verify};

/// One tenant's data.
#[derive(Clone)]
pub struct Part {
    /// `None` for the default tenant.
    tenant: Option<String>,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Running(Dispatcher),
    Stopped(PathBuf),
}

impl Part {
    /// The data of a tenant that is being served.
    pub fn running(tenant: Option<String>, dispatcher: Dispatcher) -> Self {
        Self { tenant, source: Source::Running(dispatcher) }
    }

    /// The data of every tenant in a folder that no worker is using.
    pub fn all_in(folder: &Path) -> Result<Vec<Self>, Error> {
        let mut parts = vec![(None, folder.to_owned())];
        parts.extend(tenant_folders(folder)?.into_iter().map(|(name, path)| (Some(name), path)));
        let stopped = |(tenant, path): (_, PathBuf)| {
            let is_there = Store::is_in(&path).map_err(Error::from);
            is_there
                .map(|it| it.then_some(Self { tenant, source: Source::Stopped(path) }))
                .transpose()
        };
        parts.into_iter().filter_map(stopped).collect()
    }

    /// Adds the tenants that are no longer served but still have a folder, if `parts` has the default one.
    pub fn with_unserved(mut parts: Vec<Self>) -> Result<Vec<Self>, Error> {
        let root = parts.iter().find_map(|part| match (&part.tenant, &part.source) {
            (None, Source::Running(it)) if it.executor().peers.is_none() => {
                it.executor().folder.clone()
            }
            _ => None,
        });
        let mut others = root.map_or(Ok(Vec::new()), |root| Self::all_in(&root))?;
        others.retain(|other| parts.iter().all(|part| part.tenant != other.tenant));
        parts.append(&mut others);
        Ok(parts)
    }
}

fn tenant_folders(folder: &Path) -> Result<Vec<(String, PathBuf)>, Error> {
    let path = folder.join(TENANTS);
    let entries = match fs::read_dir(&path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries.map_err(|source| Error::from(StoreError::Io { path, source }))?,
    };
    let named =
        entries.iter().filter_map(|it| Some((it.file_name().into_string().ok()?, it.path())));
    let mut tenants: Vec<_> = named.filter(|(name, path)| is_name(name) && path.is_dir()).collect();
    tenants.sort();
    Ok(tenants)
}

fn no_folder() -> Error {
    Error::new(Code::Conflict, "there is no data folder; start the worker with one")
}
