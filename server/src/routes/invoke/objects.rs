//! Inputs that name stored objects, in place of carrying their bytes.

use dandelion_data::{Item, ObjectId, Set};
use dandelion_dispatcher::Error;
use dandelion_service::DispatcherExt;

use crate::tenant::TenantState;

/// The most items that are looked up in memory on a connection's thread.
const MAX_INLINE: usize = 1000;

/// Whether any item of a request names a stored object.
pub(super) fn are_named_in(sets: &[(String, Set)]) -> bool {
    sets.iter().flat_map(|(_, set)| set).any(|item| item.reference().is_some())
}

/// Resolves the items that name objects to references into the tenant's store.
pub(super) async fn look_up(
    tenant: &TenantState,
    sets: Vec<(String, Set)>,
) -> Result<Vec<(String, Set)>, Error> {
    fn replace<E>(
        sets: &[(String, Set)],
        find: impl Fn(ObjectId) -> Result<Item, E>,
    ) -> Result<Vec<(String, Set)>, E> {
        let item = |item: &Item| match item.reference() {
            Some(named) => find(named.object.id()).map(|found| item.holding(found)),
            None => Ok(item.clone()),
        };
        let set = |set: &Set| set.iter().map(item).collect::<Result<_, E>>();
        sets.iter().map(|(name, items)| Ok((name.clone(), set(items)?))).collect()
    }
    let objects = tenant.dispatcher.executor().objects.clone();
    if sets.iter().map(|(_, set)| set.len()).sum::<usize>() <= MAX_INLINE
        && let Ok(sets) =
            replace(&sets, |id| objects.get_cached(id).map(|it| Item::of_object(it)).ok_or(()))
    {
        return Ok(sets);
    }
    tenant.disk_pool.run(move || Ok(replace(&sets, |id| objects.reference(id))?)).await
}
