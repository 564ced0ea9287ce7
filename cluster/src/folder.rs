//! Opens a tenant's folder on a worker of a cluster, where it is only a cache.

use std::path::Path;
use std::{fs, io};

use dandelion_data::Error;
use dandelion_store::state::{State, StateError};
use dandelion_store::{Store, StoreError, TENANTS};

/// Where the last cache that was found damaged is kept.
const DAMAGED: &str = "damaged";

/// The file with the worker's id, which is locked.
const WORKER: &str = "worker";

/// Opens a tenant's folder. A cache that is damaged is set aside, since the cluster can give all of it again.
pub(crate) fn open_cache(folder: &Path) -> Result<Store, Error> {
    let checked = Store::open(folder).and_then(|store| Ok(State::verify(folder).map(|_| store)?));
    match checked {
        Err(StoreError::Damaged { .. } | StoreError::State(StateError::Damaged(_))) => {
            let place = folder.display();
            tracing::warn!(
                "{place} is damaged; moving it to `{DAMAGED}` there, and fetching it anew"
            );
            set_aside(folder).map_err(failure(folder))?;
            Store::open(folder).map_err(Error::from)
        }
        checked => checked.map_err(Error::from),
    }
}

fn set_aside(folder: &Path) -> io::Result<()> {
    let aside = folder.join(DAMAGED);
    let _ = fs::remove_dir_all(&aside);
    fs::create_dir(&aside)?;
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        if ![DAMAGED, TENANTS, WORKER].iter().any(|kept| name == *kept) {
            fs::rename(folder.join(&name), aside.join(&name))?;
        }
    }
    Ok(())
}

fn failure(folder: &Path) -> impl Fn(io::Error) -> Error {
    |source| Error::from(StoreError::Io { path: folder.into(), source })
}
