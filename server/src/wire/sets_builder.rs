//! Collects items into named sets.

use std::collections::HashMap;

use dandelion_data::wording::tamed;
use dandelion_data::{Item, MAX_NAME, NAME_RULE, Set};
use dandelion_dispatcher::Error;

use crate::error::invalid;

/// With [`MAX_NAME`], this keeps the list of sets small enough to leave out of the data budget.
const MAX_SETS: usize = 4096;

#[derive(Default)]
pub(crate) struct SetsBuilder {
    sets: Vec<(String, Vec<Item>)>,
    index: HashMap<String, SetId>,
}

#[derive(Clone, Copy)]
pub(crate) struct SetId(usize);

impl SetsBuilder {
    /// The set called `name`, which starts empty.
    pub fn set(&mut self, name: &str) -> Result<SetId, Error> {
        if let Some(&id) = self.index.get(name) {
            return Ok(id);
        }
        if name.len() > MAX_NAME {
            return Err(invalid(format!("`{}` cannot name a set: {NAME_RULE}", tamed(name))));
        }
        if self.sets.len() == MAX_SETS {
            let detail =
                format!("there are over {MAX_SETS} sets; put many items in one set instead");
            return Err(invalid(detail));
        }
        let id = SetId(self.sets.len());
        self.index.insert(name.into(), id);
        self.sets.push((name.into(), Vec::new()));
        Ok(id)
    }

    pub fn push(&mut self, set: SetId, item: Item) {
        self.sets[set.0].1.push(item);
    }

    /// The sets, in the order in which they were first named.
    pub fn finish(self) -> Vec<(String, Set)> {
        self.sets.into_iter().map(|(name, items)| (name, items.into())).collect()
    }
}
