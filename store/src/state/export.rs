//! Exports and imports a whole state, for backups and for moves between a single worker and a
//! cluster.

use dandelion_data::Bytes;

use super::keys::{Table, tail};
use super::machine::Machine;
use super::{Event, Result, StateError, View};

impl View {
    /// Every key and value. The tables that make a worker act come last, so that nothing starts on
    /// a partial import.
    pub fn export(&self) -> impl Iterator<Item = Result<(Bytes, Bytes)>> {
        let is_late = |key: &[u8]| {
            [Table::Queues, Table::Owned, Table::Ended, Table::Unswept]
                .iter()
                .any(|&it| key[0] == it as u8)
        };
        let part = move |late| {
            self.entries()
                .filter(move |it| it.as_ref().map_or(true, |(key, _)| is_late(key) == late))
        };
        part(false)
            .chain(part(true))
            .map(|entry| entry.map(|(key, value)| (key.to_vec().into(), value.to_vec().into())))
    }

    /// Like [`Self::export`], but without the tables that only a cluster has, and with every
    /// unfinished run assigned to worker 0, the id of a single worker.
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

impl Machine {
    /// Adds exported entries to an empty state. An interrupted import may be repeated.
    pub fn import(&mut self, entries: Vec<(Bytes, Bytes)>, is_last: bool) -> Result {
        if !self.is_importing && self.bytes + self.registry_version()? > 0 {
            let detail = "the cluster has names or state of this tenant already; import into one that is new";
            return Err(StateError::Conflict(detail.into()));
        }
        if !entries.iter().all(|(key, _)| (1..=u16::MAX.into()).contains(&key.len())) {
            return Err(StateError::Invalid(
                "the import is damaged: a key has no valid length".into(),
            ));
        }
        entries.iter().for_each(|(key, value)| self.set(key, Some(value[..].into())));
        self.bytes = self.bytes.max(View::bytes(self)?);
        self.is_importing = !is_last;
        self.emit(Event::Queue);
        self.put(&Table::Meta.name("importing"), &u64::from(!is_last))
    }
}
