//! Recovers everything that is still intact in a damaged state.
//!
//! The lost data may have been part of any change, so the tables are then made consistent with each
//! other. Records are the source of truth: indexes and counts are rebuilt from them.

mod books;
mod queues;
mod report;
mod runs;
mod signals;
#[cfg(test)]
mod tests;

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::database::{self, Database, check_format, format_entry};
use super::keys::{Key, Table, name_at};
use super::machine::Machine;
use super::storage::{self, Builder, Loss, Slice, at, sync_folder};
use super::{Order, Result, StateError, View};
pub use report::Lost;

/// After a salvage, positions continue from a multiple of this. A book would need months at full
/// speed to use so many.
const POSITION_STEP: u64 = 1_000_000_000_000;

/// How many keys are repaired in one transaction.
const PAGE: usize = 256;

/// The outcome of a salvage.
#[derive(Debug)]
pub struct Salvaged {
    /// The folder that preserves the damaged files.
    pub kept: PathBuf,
    /// What was lost.
    pub lost: Vec<Lost>,
    /// The position at which each book and queue continues, if it is unknown which positions had
    /// been assigned.
    pub next_position: Option<u64>,
}

struct Repairer {
    builder: Builder,
    lost: Vec<Lost>,
    /// The running total of the bytes that are charged to the quota.
    bytes: u64,
}

/// Returns `None`, and changes nothing, if the state in `root` is not damaged.
pub(super) fn salvage(root: &Path) -> Result<Option<Salvaged>> {
    match Database::inspect(root, true, |_| Ok(())) {
        Err(StateError::Damaged(_)) => {}
        outcome => return outcome.map(|()| None),
    }
    let path = database::path(root);
    fs::create_dir_all(&path).map_err(at(&path))?;
    sync_folder(root)?;
    storage::remove_leftovers(&path)?;
    let (kept, attempts) = storage::keep_files(&path)?;
    let mut builder = Builder::new(&path)?;
    let (key, value) = format_entry()?;
    builder.add((key, Some(value)))?;
    let losses = storage::copy_intact(&path, &mut builder)?;
    check_format(&View::of(builder.tree()?))?;
    let mut repairer = Repairer { builder, lost: losses.iter().map(Lost::of).collect(), bytes: 0 };
    let mut next_position = None;
    if !losses.is_empty() {
        let highest = repairer.repair()?;
        if losses.iter().any(hides_positions) {
            // The floor of an earlier salvage may be among what was lost.
            let floor = (highest + POSITION_STEP / 10)
                .next_multiple_of(POSITION_STEP)
                .max(attempts * POSITION_STEP);
            repairer.change(|machine| machine.put(&Table::Meta.name("floor"), &floor))?;
            next_position = Some(floor + 1);
        }
    }
    repairer.builder.finish()?;
    Ok(Some(Salvaged { kept, lost: repairer.lost, next_position }))
}

/// Whether the loss may include a book's tail, or the floor of an earlier salvage.
fn hides_positions(loss: &Loss) -> bool {
    let Loss::Keys { from, before } = loss else { return true };
    [Table::Meta, Table::Books].map(|table| table.key().all()).iter().any(|Range { start, end }| {
        &from[..] < end.as_ref() && before.as_ref().is_none_or(|it| &it[..] > start.as_ref())
    })
}

impl Repairer {
    /// Repairs all tables, and returns the highest position that is known to have been assigned.
    fn repair(&mut self) -> Result<u64> {
        self.repair_books()?;
        self.drop_broken_runs()?;
        self.repair_queues()?;
        self.repair_runs()?;
        self.repair_signals()?;
        let highest = self.survey_books()?;
        let mut bytes = self.bytes;
        self.clear(Table::Replied)?;
        self.each(Table::Replies.key(), |machine, key| {
            machine.index_reply(&name_at(key, 1)).map(|charge| bytes += charge)
        })?;
        self.change(|machine| {
            machine.bytes = bytes;
            Ok(highest.max(machine.meta("floor")?))
        })
    }

    fn change<T>(&mut self, work: impl FnOnce(&mut Machine) -> Result<T>) -> Result<T> {
        let mut machine = Machine::new(View::of(self.builder.tree()?))?;
        machine.time = super::now();
        let outcome = work(&mut machine)?;
        machine.finish()?.0.into_iter().try_for_each(|change| self.builder.add(change))?;
        Ok(outcome)
    }

    /// Calls `work` for each key that begins with `prefix`.
    fn each(
        &mut self,
        prefix: Key,
        mut work: impl FnMut(&mut Machine, &Slice) -> Result,
    ) -> Result {
        let Range { mut start, end } = prefix.all();
        while let Some(last) = self.change(|machine| {
            let mut keys = machine.keys(start.clone()..end.clone(), Order::Forward, PAGE)?;
            keys.iter().try_for_each(|key| work(machine, key)).map(|()| keys.pop())
        })? {
            start = Key::from(&last).bytes(&[0]);
        }
        Ok(())
    }

    /// Removes the keys of `table` that are not `is_valid`.
    fn retain(&mut self, table: Table, is_valid: impl Fn(&View, &Slice) -> Result<bool>) -> Result {
        self.each(table.key(), |machine, key| {
            if !is_valid(machine, key)? {
                machine.remove(key);
            }
            Ok(())
        })
    }

    fn clear(&mut self, table: Table) -> Result {
        self.retain(table, |_, _| Ok(false))
    }
}

impl View {
    fn has(&self, key: &Key) -> Result<bool> {
        Ok(self.get::<()>(key)?.is_some())
    }
}
