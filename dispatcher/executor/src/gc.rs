//! Deleting objects and collecting garbage. The roots are every place outside the object store that can
//! hold an object's id.

use std::io;
use std::io::Write;
use std::time::Duration;

use dandelion_data::{Code, Error, ObjectId};
use dandelion_registry::{SetOptions, for_each_file};
use dandelion_store::objects::{Collected, ObjectError, Roots};
use futures_lite::future::block_on;

use crate::executor::Executor;

impl Executor {
    /// Removes an object that is neither pinned, nor in use, nor in the log of an unfinished run. This blocks.
    pub fn delete_object(&self, id: ObjectId) -> Result<(), Error> {
        self.hold_code()?;
        if self.in_use_elsewhere(None)?.contains(&id) {
            return Err(ObjectError::Held(id).into());
        }
        let run = || Ok(block_on(self.state.read(|view| view.run_holding(id)))?);
        self.objects.delete_unless(id, run)?;
        block_on(self.publish_change())
    }

    /// Removes the objects that no root reaches, but for those that were stored or used within `age`. A dry
    /// run only counts them. This blocks.
    pub fn collect_objects(&self, age: Duration, is_dry: bool) -> Result<Collected, Error> {
        self.hold_code()?;
        let roots = |roots: &mut Roots<'_>| {
            self.in_use_elsewhere(Some(age))?.into_iter().for_each(|id| roots.keep(id));
            keep_all(self, roots)
        };
        let collected = self.objects.collect(age, is_dry, roots)?;
        block_on(self.publish_change()).map(|()| collected)
    }

    fn in_use_elsewhere(&self, age: Option<Duration>) -> Result<Vec<ObjectId>, Error> {
        self.peers.as_ref().map_or(Ok(Vec::new()), |peers| peers.objects_in_use(age))
    }

    /// Takes hold of the code that other workers have registered or started runs on. In a cluster, code
    /// is stored as objects, so it would otherwise be collected.
    fn hold_code(&self) -> Result<(), Error> {
        if self.peers.is_some() {
            self.versions.load_all()?;
            self.registry.refresh()?;
        }
        Ok(())
    }
}

fn keep_all(executor: &Executor, roots: &mut Roots<'_>) -> Result<(), Error> {
    // A run can take an id out of the state before that is read, and put it back afterwards. So the runs
    // that count are those in flight at any time meanwhile.
    let oldest = executor.references.oldest();
    let elsewhere = executor.peers.as_ref().map(|peers| peers.oldest_runs()).transpose()?;
    in_state(executor, roots)?;
    let mut referenced = vec![executor.references.since(oldest)];
    if let Some((peers, oldest)) = executor.peers.as_ref().zip(elsewhere) {
        referenced.append(&mut peers.referenced_since(oldest)?);
    }
    for id in roots.unmarked() {
        if referenced.iter().any(|it| it.may_have(id)) {
            roots.keep(id);
        }
    }
    in_registry(executor, roots)?;
    executor.cache.each_result(|result| {
        // One that cannot be read is never given to a run either.
        let _ = io::copy(result, &mut Search(roots.scanner()));
    });
    Ok(())
}

struct Search<F>(F);

impl<F: FnMut(&[u8])> Write for Search<F> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.0(piece);
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Books, JSON objects and queues, with their names and tags; and runs, with their inputs, logs and records.
fn in_state(executor: &Executor, roots: &mut Roots<'_>) -> Result<(), Error> {
    Ok(block_on(executor.state.read(|view| {
        view.held_objects()?.into_iter().for_each(|id| roots.keep(id));
        // A cluster's records are searched with the catalog.
        view.export_for_one_worker().try_for_each(|entry| {
            <[_; 2]>::from(entry?).iter().for_each(|bytes| roots.scanner()(bytes));
            Ok(())
        })
    }))?)
}

/// The texts of compositions, and the settings, binaries and files of functions.
fn in_registry(executor: &Executor, roots: &mut Roots<'_>) -> Result<(), Error> {
    let catalog = executor.registry.catalog();
    catalog.version_records().for_each(|record| roots.scanner()(record));
    for entry in catalog.entries() {
        roots.scanner()(&entry.record().unwrap_or_default());
        // The record has these in base64.
        let fixed =
            entry.function().into_iter().flat_map(|it| SetOptions::of(&it.config).fixed.values());
        fixed.flatten().for_each(|item| roots.scanner()(item.data()));
    }
    let files = executor.registry.store().map(|store| store.code.in_use());
    match files {
        // In a cluster, code is stored as objects, which are held and so are searched anyway.
        _ if executor.peers.is_some() => Ok(()),
        None => for_each_file(catalog.entries(), |bytes| {
            roots.scanner()(bytes);
            Ok(())
        }),
        Some(files) => files.iter().try_for_each(|file| {
            let mut search = Search(roots.scanner());
            let searched = file.scan(|piece| search.write_all(piece));
            searched.map_err(|error| Error::new(Code::Internal, error.to_string()))
        }),
    }
}
