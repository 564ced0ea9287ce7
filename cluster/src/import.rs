//! Moves a single worker's data into a cluster.

use std::path::Path;
use std::sync::Arc;

use dandelion_data::{Bytes, Code, Error, Item};
use dandelion_executor::Executor;
use dandelion_service::mark_imported;
use dandelion_store::objects::Objects;
use dandelion_store::state::{Effect, State};
use dandelion_store::{Space, Store, count_names};
use futures_lite::future::block_on;

/// About how many bytes go in one command.
const BATCH: usize = 200 << 10;

/// Gives the cluster of `executor` all that one tenant has in `folder`, which keeps it too. Returns how many
/// names and objects that was. This blocks.
pub fn import(executor: &Executor, folder: &Path) -> Result<(usize, usize), Error> {
    let (mut store, space) =
        (Store::open(folder).map_err(Error::from)?, Arc::new(Space::new(None)));
    let objects = Objects::open(Some(folder), space.clone(), 0).map_err(Error::from)?;
    let (own, replicated) = (State::open(Some(folder), space)?, &executor.state);
    let import =
        |entries, is_last| block_on(replicated.change(Effect::Import { entries, is_last }));
    import(Vec::new(), false)?;

    for file in store.code.all() {
        let bytes = file.read().map_err(|error| Error::new(Code::Internal, error.to_string()))?;
        executor.objects.put(&[Item::new(bytes)])?;
    }
    let (mut after, mut count) = (None, 0);
    while let page @ [.., last] = &objects.list(after, 256)?[..] {
        let items: Vec<_> =
            page.iter().map(|info| objects.reference(info.id)).collect::<Result<_, _>>()?;
        executor.objects.put(&items)?;
        page.iter()
            .filter(|it| it.is_pinned)
            .try_for_each(|it| executor.objects.pin(it.id, true).map(drop))?;
        (after, count) = (Some(last.id), count + page.len());
    }
    own.read_local(|view| {
        let (mut entries, mut size) = (Vec::new(), 0);
        for entry in view.export() {
            let (key, value) = entry?;
            size += key.len() + value.len();
            entries.push((key, value));
            if size > BATCH {
                import(std::mem::take(&mut entries), false)?;
                size = 0;
            }
        }
        import(entries, false)
    })?;
    let records = store.records.all().map_err(Error::from)?;
    let records: Vec<_> =
        records.into_iter().map(|(name, it)| (name, Some(Bytes::from(it)))).collect();
    let (names, version) =
        (count_names(&records), replicated.read_local(|view| view.registry_version())?);
    block_on(replicated.change(Effect::Register { version, records }))?;
    mark_imported(folder)?;
    import(Vec::new(), true)?;
    block_on(executor.publish_change())?;
    Ok((names, count))
}
