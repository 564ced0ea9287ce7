//! Everywhere outside the store that an object's id can be kept. A collection searches it all.

use std::io::{self, Write};

use dandelion_store::objects::Roots;
use futures_lite::future::block_on;

use crate::dispatcher::Shared;
use crate::registry::{each_file, record_of};
use crate::{Code, Error};

pub(super) fn keep_all(shared: &Shared, roots: &mut Roots<'_>) -> Result<(), Error> {
    // A run can take an id out of the state before that is read, and put it back afterwards. So the runs
    // that count are those in flight at any time meanwhile.
    let oldest = shared.mentions.oldest();
    let elsewhere = shared.remote.as_ref().map(|remote| remote.oldest_runs()).transpose()?;
    in_state(shared, roots)?;
    let mut mentioned = vec![shared.mentions.since(oldest)];
    if let Some((remote, oldest)) = shared.remote.as_ref().zip(elsewhere) {
        mentioned.append(&mut remote.mentioned_since(oldest)?);
    }
    for id in roots.unmarked() {
        if mentioned.iter().any(|it| it.may_have(id)) {
            roots.keep(id);
        }
    }
    in_registry(shared, roots)?;
    shared.cache.each_result(|result| {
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
fn in_state(shared: &Shared, roots: &mut Roots<'_>) -> Result<(), Error> {
    Ok(block_on(shared.state.read(|view| {
        view.held_objects()?.into_iter().for_each(|id| roots.keep(id));
        // A cluster's records are searched with the catalog.
        view.export_for_one_worker().try_for_each(|entry| {
            <[_; 2]>::from(entry?).iter().for_each(|bytes| roots.scanner()(bytes));
            Ok(())
        })
    }))?)
}

/// The texts of compositions, and the settings, binaries and files of functions.
fn in_registry(shared: &Shared, roots: &mut Roots<'_>) -> Result<(), Error> {
    let catalog = shared.registry.catalog();
    for entry in catalog.entries() {
        roots.scanner()(&record_of(entry).unwrap_or_default());
        // The record has these in base64.
        let fixed = entry.function().into_iter().flat_map(|it| it.config.reference.fixed.values());
        fixed.flatten().for_each(|item| roots.scanner()(item.data()));
    }
    let files = shared.registry.store().map(|store| store.code.in_use());
    match files {
        // A cluster's code is objects that are held, and so are searched anyway.
        _ if shared.remote.is_some() => Ok(()),
        None => each_file(catalog.entries(), |bytes| {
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
