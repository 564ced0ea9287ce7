//! Makes a damaged state usable again, with all that is still intact in it.
//!
//! What was lost may have been a part of any change, so afterwards the tables are brought into agreement
//! with each other. Records are the authority: indexes and counts are worked out from them again.

mod books;
mod queues;
mod report;
mod runs;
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

/// Positions go on from a multiple of this. A book would take months at full speed to use so many.
const LEAP: u64 = 1_000_000_000_000;

/// So many keys are mended at a time.
const PAGE: usize = 256;

/// What came of salvaging a state.
#[derive(Debug)]
pub struct Salvaged {
    /// The folder that has its files as they were.
    pub kept: PathBuf,
    /// What it no longer has.
    pub lost: Vec<Lost>,
    /// Where each book and queue goes on, if it is not known which positions were given out.
    pub next_position: Option<u64>,
}

struct Mender {
    builder: Builder,
    lost: Vec<Lost>,
    /// What counts against the quota, as far as it has been added up.
    bytes: u64,
}

/// Gives `None`, and changes nothing, if the state in `root` is not damaged.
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
    let mut mender = Mender { builder, lost: losses.iter().map(Lost::of).collect(), bytes: 0 };
    let mut next_position = None;
    if !losses.is_empty() {
        let highest = mender.mend()?;
        if losses.iter().any(hides_positions) {
            // The floor of an earlier salvage may be among what was lost.
            let floor = (highest + LEAP / 10).next_multiple_of(LEAP).max(attempts * LEAP);
            mender.change(|machine| machine.put(&Table::Meta.name("floor"), &floor))?;
            next_position = Some(floor + 1);
        }
    }
    mender.builder.finish()?;
    Ok(Some(Salvaged { kept, lost: mender.lost, next_position }))
}

/// Whether a book's tail, or an earlier floor, may have gone with it.
fn hides_positions(loss: &Loss) -> bool {
    let Loss::Keys { from, before } = loss else { return true };
    [Table::Meta, Table::Books].map(|table| table.key().all()).iter().any(|Range { start, end }| {
        &from[..] < end.as_ref() && before.as_ref().is_none_or(|it| &it[..] > start.as_ref())
    })
}

impl Mender {
    /// Gives the highest position that is known to have been given out.
    fn mend(&mut self) -> Result<u64> {
        self.mend_books()?;
        self.drop_broken_runs()?;
        self.mend_queues()?;
        self.mend_runs()?;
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

    /// Does `work` for each key that begins with `prefix`.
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
