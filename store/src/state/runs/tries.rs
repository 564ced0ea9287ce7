//! How often an unfinished run and its steps have failed, and when each is next due.

use serde::{Deserialize, Serialize};

use super::RunId;
use crate::state::keys::{Key, Table};
use crate::state::machine::Machine;
use crate::state::{Order, Result, View};

/// How the tries of a run or a step have gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tries {
    /// How many have failed.
    pub failed: u32,
    /// When the next is due.
    pub due: u64,
}

impl View {
    /// What [`Effect::Tried`](crate::state::Effect::Tried) has stored.
    pub fn tries(&self, run: RunId, of: u128) -> Result<Tries> {
        Ok(self.get(&key(run, of))?.unwrap_or_default())
    }
}

impl Machine {
    pub fn set_tries(&mut self, run: RunId, of: u128, tries: Tries) -> Result {
        self.put(&key(run, of), &tries)
    }

    pub(super) fn clear_tries(&mut self, run: RunId) -> Result {
        let keys = self.keys(run.key(Table::Tries).all(), Order::Forward, usize::MAX)?;
        keys.into_iter().for_each(|key| self.remove(key));
        Ok(())
    }
}

fn key(run: RunId, of: u128) -> Key {
    run.key(Table::Tries).bytes(&of.to_be_bytes())
}
