//! The sets without files: their names, and the input items one by one.

use dandelion_vfs::Side;

use super::guest::{Guest, narrow};
use super::{Answer, Errno, System};

impl System {
    fn input(&self, set: u32) -> Result<&dandelion_data::Set, Errno> {
        self.vfs.host.inputs.get(set as usize).ok_or(Errno::Invalid)
    }

    fn item(&self, set: u32, index: u32) -> Result<&dandelion_data::Item, Errno> {
        self.input(set)?.get(index as usize).ok_or(Errno::Invalid)
    }

    fn set_names(&self, is_output: u32) -> &[String] {
        self.vfs.host.set_names(if is_output == 0 { Side::Input } else { Side::Output })
    }

    pub(super) fn set_count(&mut self, guest: &mut Guest, is_output: u32, count: u32) -> Answer {
        guest.put_size(count, self.set_names(is_output).len())
    }

    /// The name ends in a NUL, and needs room for 256 bytes at most.
    pub(super) fn set_name(&mut self, guest: &mut Guest, side: u32, set: u32, to: u32) -> Answer {
        let name = self.set_names(side).get(set as usize).ok_or(Errno::Invalid)?;
        guest.put(to, &[name.as_bytes(), &[0]].concat())
    }

    pub(super) fn item_count(&mut self, guest: &mut Guest, set: u32, count: u32) -> Answer {
        guest.put_size(count, self.input(set)?.len())
    }

    /// Fills in a `dandelion_item`, with null pointers.
    pub(super) fn item_sizes(
        &mut self,
        guest: &mut Guest,
        set: u32,
        index: u32,
        to: u32,
    ) -> Answer {
        let item = self.item(set, index)?;
        let fields = [0, narrow(item.name().len()), 0, narrow(item.data().len()), item.key()];
        guest.put(to, fields.map(u32::to_le_bytes).as_flattened())
    }

    pub(super) fn item_copy(
        &mut self,
        guest: &mut Guest,
        set: u32,
        index: u32,
        name: u32,
        data: u32,
    ) -> Answer {
        let item = self.item(set, index)?;
        guest.put(name, item.name().as_bytes())?;
        guest.put(data, item.data())
    }
}
