//! Repairs queues.

use std::collections::BTreeMap;

use super::{Lost, Repairer};
use crate::state::books::record_key;
use crate::state::keys::{Key, QUEUE_BOOKS, Table, last_number, name_at};
use crate::state::queues::{NEVER, book};
use crate::state::{Result, RunId};

impl Repairer {
    /// Rebuilds the queues from the records of their books. A message that a run had leased becomes
    /// due, until `repair_runs` leases it to that run again.
    pub(super) fn repair_queues(&mut self) -> Result {
        let mut missing = BTreeMap::<_, u64>::new();
        self.each(Table::Messages.key(), |machine, key| {
            let queue = name_at(key, 1);
            if !machine.has(&record_key(&book(&queue), last_number(key)))? {
                machine.remove(key);
                *missing.entry(queue).or_default() += 1;
            }
            Ok(())
        })?;
        self.lost.extend(missing.into_iter().map(|(queue, count)| Lost::Messages(queue, count)));
        self.clear(Table::Due)?;
        self.clear(Table::Queues)?;
        self.each(Table::Records.key().bytes(QUEUE_BOOKS.as_bytes()), |machine, key| {
            let (queue, position) = (name_at(key, 1 + QUEUE_BOOKS.len()), last_number(key));
            let (due, deliveries) = machine.message_state(&queue, position)?.unwrap_or((NEVER, 0));
            let due = if due == NEVER { machine.time } else { due };
            machine.remove(Table::Messages.name(&queue).number(position));
            machine.set_message_state(&queue, position, Some((due, deliveries)))
        })?;
        self.retain(Table::Failed, |view, key| {
            let run = view.get::<RunId>(&Key::from(key))?;
            Ok(view.message_state(&name_at(key, 1), last_number(key))?.is_some()
                && run.map_or(Ok(false), |run| view.has(&run.key(Table::Runs)))?)
        })
    }
}
