//! The output sets: the items that are handed over directly, and then those of the file system.

use dandelion_data::{Bytes, Item, Outputs, Set};
use dandelion_vfs::{self as vfs, Contents, Output};

use super::guest::Guest;
use super::host::Call;
use super::{Answer, End, Errno, System};

/// A flag of `item_add`: the key counts. Without it, the result of a loop takes that of the loop's item.
const KEYED: u32 = 1;

/// What an item takes beyond its name and bytes, first in a list that grows and then in its set.
const ITEM_COST: usize = 2 * Item::OVERHEAD;

impl System {
    /// Adds a copy of the `dandelion_item` at `item`. With null it adds none, but the set counts as filled.
    pub(super) fn item_add(
        &mut self,
        guest: &mut Guest,
        set: u32,
        item: u32,
        flags: u32,
    ) -> Answer {
        let set = set as usize;
        self.module().interface.outputs.get(set).ok_or(Errno::Invalid)?;
        self.vfs.mark_filled(set);
        if item == 0 {
            return Ok(());
        }
        let key = u32::from_le_bytes(guest.get(item, 20)?.as_chunks().0[4]);
        let field = |index| guest.buffer(item, index).and_then(|(at, len)| guest.get(at, len));
        let (name, data) = (str::from_utf8(field(0)?).map_err(|_| End::OutputName)?, field(1)?);
        self.meter().demand(ITEM_COST + name.len() + data.len())?;
        let item = Item::new(data.to_vec()).with_name(name);
        self.items.push((set, if flags & KEYED == 0 { item } else { item.with_key(key) }));
        Ok(())
    }

    pub fn gather_outputs(&mut self) -> Result<Outputs, vfs::End> {
        let (items, count) = (&mut self.items, self.vfs.host.module.interface.outputs.len());
        self.vfs.gather_outputs(|call, Output { set, name, key, contents }| {
            let mut item = Item::new(bytes(call, contents)?);
            if let Some(key) = key {
                call.meter.demand(ITEM_COST)?;
                item = item.with_name(&String::from_utf8_lossy(&name)).with_key(key);
            }
            items.push((set, item));
            Ok(())
        })?;
        items.sort_by_key(|&(set, _)| set);
        let mut items = items.drain(..).peekable();
        let sets = (0..count).map(|set| {
            let mut next = || Some(items.next_if(|&(other, _)| other == set)?.1);
            match (next(), next()) {
                (Some(a), Some(b)) => [a, b].into_iter().chain(std::iter::from_fn(next)).collect(),
                (only, _) => only.map(Set::from).unwrap_or_default(),
            }
        });
        Ok(sets.collect())
    }
}

fn bytes(call: &mut Call, contents: Contents) -> Result<Bytes, vfs::End> {
    match contents {
        // An item would hold on to the spare room unseen.
        Contents::Moved(mut bytes) => {
            call.meter.give_back(bytes.capacity() - bytes.len());
            bytes.shrink_to_fit();
            Ok(bytes.into())
        }
        // A file with several names counts for each.
        Contents::Borrowed(bytes) => call.meter.demand(bytes.len()).map(|()| bytes.to_vec().into()),
        Contents::Input { set, index } => Ok(call.inputs[set][index].data().clone()),
    }
}
