//! Repairs the inboxes of runs.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Lost, Repairer};
use crate::state::keys::{Key, Table, last_number, name_at, tail};
use crate::state::storage::Slice;
use crate::state::{Result, RunId};

/// Where the name begins in the key of a signal or of its queue.
const NAME: usize = 1 + size_of::<RunId>();

impl Repairer {
    /// Rebuilds the inboxes from their signals.
    pub(super) fn repair_signals(&mut self) -> Result {
        let mut missing = BTreeMap::<_, u64>::new();
        self.each(Table::SignalQueues.key(), |machine, key| {
            let queue: Range<u64> = machine.get(&Key::from(key))?.unwrap_or_default();
            *missing.entry(inbox_in(key)).or_default() += queue.end.saturating_sub(queue.start);
            machine.remove(key);
            Ok(())
        })?;
        self.clear(Table::Inboxes)?;
        let mut bytes = 0;
        self.each(Table::Signals.key(), |machine, key| {
            let (inbox, before) = (inbox_in(key), machine.bytes);
            match machine.get(&Key::from(key))? {
                Some(signal) if machine.has(&inbox.key(Table::Runs))? => {
                    machine.add_signal(inbox, &name_at(key, NAME), last_number(key), signal)?;
                    missing.entry(inbox).and_modify(|count| *count = count.saturating_sub(1));
                }
                _ => machine.remove(key),
            }
            bytes += machine.bytes - before;
            Ok(())
        })?;
        self.bytes += bytes;
        missing.retain(|_, count| *count > 0);
        self.lost.extend(missing.into_iter().map(|(run, count)| Lost::Signals(run, count)));
        self.each(Table::Unfinished.key(), |machine, key| {
            let run = RunId::from_bytes(tail(key));
            machine.run(run)?.origin.previous().map_or(Ok(()), |_| machine.read_inbox(run))
        })?;
        [Table::Awaited, Table::Tries].into_iter().try_for_each(|table| {
            self.retain(table, |view, key| view.has(&inbox_in(key).key(Table::Unfinished)))
        })
    }
}

fn inbox_in(key: &Slice) -> RunId {
    RunId::from_bytes(tail(&key[..key.len().min(NAME)]))
}
