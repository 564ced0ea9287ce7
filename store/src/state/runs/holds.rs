//! Finds the unfinished run that refers to an object.

use dandelion_data::ObjectId;

use crate::state::keys::{Table, tail};
use crate::state::{Order, Result, RunId, View};

impl View {
    /// An unfinished run whose log refers to `object`.
    pub fn run_holding(&self, object: ObjectId) -> Result<Option<RunId>> {
        // Both tables are sorted by run, so this is a merge join in which each side seeks to the
        // other's next run.
        let next = |table: Table, from| {
            let key = self.first_key(from..table.key().end(), Order::Forward)?;
            Result::Ok(key.map(|key| RunId::from_bytes(tail(&key[..key.len().min(17)]))))
        };
        let mut from = Table::Held.key();
        while let Some(holder) = next(Table::Held, from)?
            && let Some(run) = next(Table::Unfinished, holder.key(Table::Unfinished))?
        {
            if self.get::<bool>(&run.key(Table::Held).bytes(object.as_bytes()))?.is_some() {
                return Ok(Some(run));
            }
            from = run.key(Table::Held).end();
        }
        Ok(None)
    }
}
