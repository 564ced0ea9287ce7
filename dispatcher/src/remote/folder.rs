//! What a cluster means for a data folder: a member's is a cache, and an imported one is out of date.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use dandelion_store::state::{State, StateError};
use dandelion_store::{Store, StoreError, TENANTS};

use crate::{Code, Error};

/// Where the last cache that was found damaged is kept.
const DAMAGED: &str = "damaged";

/// The file with the worker's id, which is locked.
const WORKER: &str = "worker";

/// An empty file in a folder whose data has moved to a cluster.
const IMPORTED: &str = "imported";

/// Opens a tenant's folder. A cache that is damaged is set aside, since the cluster can give all of it again.
pub(crate) fn open_store(folder: &Path, is_cache: bool) -> Result<Store, Error> {
    if !is_cache {
        check_not_imported(folder)?;
        return Store::open(folder).map_err(Error::from);
    }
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

/// Keeps a single worker from making the runs in `folder`, which the cluster is about to make.
pub(super) fn mark_imported(folder: &Path) -> Result<(), Error> {
    let marked = File::create(folder.join(IMPORTED)).and_then(|_| File::open(folder)?.sync_all());
    marked.map_err(failure(folder))
}

fn check_not_imported(folder: &Path) -> Result<(), Error> {
    let mark = folder.join(IMPORTED);
    if !mark.exists() {
        return Ok(());
    }
    let detail = format!(
        "{} has been imported into a cluster, so its runs and triggers would be made twice; give --nats \
         or another --data-dir, or to use it all the same, delete {}",
        folder.display(),
        mark.display()
    );
    Err(Error::new(Code::Conflict, detail))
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
