//! Copies each tenant's data as it is at one moment. Every byte is checked on its way out.

use std::io;
use std::io::Write;
use std::path::Path;

use dandelion_data::{Code, Error, ObjectId};
use dandelion_executor::Executor;
use dandelion_store::OfflineStore;
use dandelion_store::backup::Writer;
use dandelion_store::objects::Listing;
use dandelion_store::state::{State, View};
use futures_lite::future::block_on;

use super::files::{Files, needed};
use super::{Part, Source, no_folder};
use crate::dispatcher::DispatcherExt;

/// What a tenant has beside its state.
struct Contents {
    records: Vec<(String, Vec<u8>)>,
    /// `None` in a cluster, whose code is among its objects.
    files: Option<Files>,
    objects: Listing,
}

/// Writes a backup of `parts`. After an error, what has been written ends with that error's text.
pub fn back_up(parts: &[Part], to: impl Write) -> Result<(), Error> {
    let mut writer = Writer::new(to).map_err(unwritable)?;
    let result = parts.iter().try_for_each(|Part { tenant, source }| {
        writer.tenant(tenant.as_deref()).map_err(unwritable)?;
        let result = match source {
            Source::Running(it) if it.executor().peers.is_some() => {
                copy_cluster(it.executor(), &mut writer)
            }
            Source::Running(it) => copy_running(it.executor(), &mut writer),
            Source::Stopped(folder) => copy_stopped(folder, &mut writer),
        };
        result.map_err(|it| {
            tenant.iter().fold(it, |it, name| it.within(format_args!("the tenant `{name}`")))
        })
    });
    match result {
        Ok(()) => writer.finish().map_err(unwritable),
        Err(error) => {
            let _ = writer.fail(error.detail());
            Err(error)
        }
    }
}

fn copy_running(executor: &Executor, to: &mut Writer<impl Write>) -> Result<(), Error> {
    // Names, objects and pins cannot change until the snapshot of the state has been taken.
    let mut store = executor.registry.store().ok_or_else(no_folder)?;
    let records = store.records.all().map_err(Error::from)?;
    let (objects, frozen) = executor.objects.freeze()?;
    let contents = Contents { records, files: Some(Files::new(store.code.in_use())), objects };
    executor.state.read_local(|view| {
        drop((frozen, store));
        Ok(contents.copy(view, to))
    })?
}

/// One view has all of a cluster's records. Other workers can still remove the bytes of an object, and
/// then this fails.
fn copy_cluster(executor: &Executor, to: &mut Writer<impl Write>) -> Result<(), Error> {
    let mut objects = executor.objects.freeze()?.0;
    block_on(executor.state.read(|view| {
        objects.list_replicated(view)?;
        Ok(Contents { records: view.records()?, files: None, objects }.copy(view, to))
    }))?
}

fn copy_stopped(folder: &Path, to: &mut Writer<impl Write>) -> Result<(), Error> {
    let mut store = OfflineStore::open(folder).map_err(Error::from)?;
    let records = store.records().map_err(Error::from)?;
    // Without its index, each object is still whole.
    let (objects, _) = Listing::inspect(folder).map_err(Error::from)?;
    let contents = Contents { records, files: Some(Files::new(store.code.all())), objects };
    State::inspect(folder, |view| Ok(contents.copy(view, to)))?
}

impl Contents {
    fn copy(self, view: &View, to: &mut Writer<impl Write>) -> Result<(), Error> {
        let Self { records, files, objects } = self;
        records.iter().try_for_each(|(name, it)| to.record(name, it)).map_err(unwritable)?;
        for file in needed(&records, view)? {
            to.code(file.hash, file.size).map_err(unwritable)?;
            match &files {
                Some(files) => files.with(&file, |it| it.scan(|piece| to.bytes(piece)))?,
                None => {
                    let object = (ObjectId::from_bytes(file.hash.into()), file.size);
                    objects.read(object, |piece| to.bytes(piece).map_err(unwritable))?;
                }
            }
        }
        for object in &objects.objects {
            to.object(object).map_err(unwritable)?;
            objects.read((object.id, object.size), |piece| to.bytes(piece).map_err(unwritable))?;
        }
        // From here on, objects and code can be removed again.
        drop((objects, files));
        view.export_for_one_worker().try_for_each(|entry| {
            let (key, value) = entry?;
            to.state(key, value).map_err(unwritable)
        })
    }
}

fn unwritable(error: io::Error) -> Error {
    Error::new(Code::Internal, format!("cannot write the backup: {error}"))
}
