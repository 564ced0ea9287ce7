//! Repairs durable runs. A run whose log has a gap is dropped, because resuming it would repeat its
//! effects.

use super::{Lost, Repairer};
use crate::state::books::record_key;
use crate::state::keys::{Key, RUN_BOOKS, Table, last_number, name_at, tail};
use crate::state::queues::{self, NEVER};
use crate::state::runs::book;
use crate::state::{Order, Origin, Result, Run, RunId, Step, View};

/// The id of a worker outside a cluster.
const OWNER: u64 = 0;

impl Repairer {
    pub(super) fn drop_broken_runs(&mut self) -> Result {
        let mut lost = Vec::new();
        self.each(Table::Runs.key(), |machine, key| {
            let id = RunId::from_bytes(tail(key));
            if !machine.is_intact(id)? {
                machine.remove(key);
                lost.push(id);
            }
            Ok(())
        })?;
        self.each(Table::Books.key().bytes(RUN_BOOKS.as_bytes()), |machine, key| {
            let book = name_at(key, 1);
            let Ok(id) = book[RUN_BOOKS.len()..].parse::<RunId>() else { return Ok(()) };
            // The book of an expired run is already trimmed.
            if !machine.has(&id.key(Table::Runs))? && machine.extent(&book)?.trimmed == 0 {
                machine.trim(&book, u64::MAX)?;
                lost.push(id);
            }
            Ok(())
        })?;
        lost.sort();
        lost.dedup();
        self.lost.extend(lost.into_iter().map(Lost::Run));
        Ok(())
    }

    /// Rebuilds every table that is derived from the remaining runs.
    pub(super) fn repair_runs(&mut self) -> Result {
        for table in [
            Table::Unfinished,
            Table::Owned,
            Table::Ended,
            Table::Keys,
            Table::Held,
            Table::VersionRefs,
        ] {
            self.clear(table)?;
        }
        let (mut unfinished, mut bytes) = (0_u64, 0);
        self.each(Table::Runs.key(), |machine, key| {
            let id = RunId::from_bytes(tail(key));
            let mut run = machine.run(id)?;
            let uses = Table::VersionRefs.key().bytes(&run.pinned_version);
            let count = machine.get::<u64>(&uses)?.unwrap_or(0);
            machine.put(&uses, &(count + 1))?;
            match &mut run.origin {
                Origin::Request(Some((key, hash))) => {
                    machine.put(&Table::Keys.name(key), &(id, hash))?
                }
                Origin::Queue(_, link @ Some(_))
                    if link.map_or(Ok(false), |it| machine.has(&it.key(Table::Runs)))? => {}
                Origin::Queue(_, link @ Some(_)) => {
                    *link = None;
                    machine.put(&Key::from(key), &run)?;
                }
                _ => {}
            }
            if let Some((time, _)) = run.end {
                return machine.put(&ended_key(id, time), &());
            }
            if let Some((delivery, receipt)) = run.origin.message() {
                machine.set_message_state(
                    &delivery.queue,
                    receipt.position,
                    Some((NEVER, receipt.delivery)),
                )?;
            }
            unfinished += 1;
            machine.assign(id, Some(OWNER))
        })?;
        // A run does not expire while a message or a later delivery needs it.
        for table in [Table::Runs, Table::Failed] {
            self.each(table.key(), |machine, key| {
                let needed = match table {
                    Table::Runs => machine.run(RunId::from_bytes(tail(key)))?.origin.previous(),
                    _ => machine.get(&Key::from(key))?,
                };
                if let Some(id) = needed
                    && let Some((time, _)) = machine.run(id)?.end
                {
                    machine.remove(ended_key(id, time));
                }
                Ok(())
            })?;
        }
        self.each(Table::Records.key().bytes(RUN_BOOKS.as_bytes()), |machine, key| {
            let book = name_at(key, 1);
            match (book[RUN_BOOKS.len()..].parse(), machine.record(&book, last_number(key))?) {
                (Ok(id), Some(record)) => {
                    machine.hold(id, &postcard::from_bytes::<Step>(&record.data)?)
                }
                _ => Ok(()),
            }
        })?;
        self.retain(Table::Versions, |view, key| {
            view.has(&Table::VersionRefs.key().bytes(&key[1..]))
        })?;
        self.each(Table::Versions.key(), |machine, key| {
            bytes += machine.pinned_version(&tail(key))?.map_or(0, |records| records.len() as u64);
            Ok(())
        })?;
        self.bytes += bytes;
        self.change(|machine| machine.put(&Table::Meta.name("unfinished"), &unfinished))
    }
}

impl View {
    fn is_intact(&self, id: RunId) -> Result<bool> {
        let (Run { pinned_version, origin, end, .. }, book) = (self.run(id)?, book(id));
        let length = self.extent(&book)?.tail;
        let count = self.positions(&book, None, Order::Forward, 0, usize::MAX)?.len() as u64;
        // Only the inputs and the result have no tag.
        let has_result =
            length > 1 && self.fetch(&book, length)?.is_some_and(|it| it.tags.is_empty());
        let has_message = match origin.message().filter(|_| end.is_none()) {
            Some((it, receipt)) => {
                self.has(&record_key(&queues::book(&it.queue), receipt.position))?
            }
            None => true,
        };
        Ok(length > 0
            && count == length
            && has_result == end.is_some()
            && has_message
            && self.has(&Table::Versions.key().bytes(&pinned_version))?)
    }
}

fn ended_key(id: RunId, time: u64) -> Key {
    id.after(Table::Ended.key().number(time))
}
