//! A cluster's state as a single worker would keep it.

use dandelion_data::Bytes;

use super::keys::{Table, tail};
use super::{Result, View};

impl View {
    /// What [`Self::export`] gives, without what only a cluster keeps here, and with every unfinished run
    /// given to the one worker, which is number 0.
    pub fn export_for_one_worker(&self) -> impl Iterator<Item = Result<(Bytes, Bytes)>> {
        let counters =
            ["applied", "registry", "objects", "importing"].map(|it| Table::Meta.name(it));
        let convert = move |(key, value): (Bytes, Bytes)| {
            let is_in = |table: Table| key.first() == Some(&(table as u8));
            if [Table::Names, Table::Objects, Table::Batches].into_iter().any(is_in)
                || counters.iter().any(|counter| counter.as_ref() == key)
            {
                None
            } else if is_in(Table::Owned) {
                let key = Table::Owned.key().number(0).bytes(&tail::<16>(&key));
                Some(Ok((Bytes::copy_from_slice(key.as_ref()), value)))
            } else if is_in(Table::Unfinished) {
                Some(
                    postcard::to_stdvec(&0_u64)
                        .map(|owner| (key, owner.into()))
                        .map_err(Into::into),
                )
            } else {
                Some(Ok((key, value)))
            }
        };
        self.export().filter_map(move |entry| entry.map_or_else(|it| Some(Err(it)), &convert))
    }
}
