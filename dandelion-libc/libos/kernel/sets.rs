//! The library OS's own system calls for the sets, and the table of outputs.

use alloc::vec::Vec;

use dandelion_abi::layout::MAX_SETS;
use dandelion_abi::program::NO_KEY;
use dandelion_abi::tables::ItemEntry;
use dandelion_abi::window::WINDOWS;
use dandelion_vfs::{Contents, Host, Output, Side};

use crate::errno::{EINVAL, Result, require};
use crate::kernel::Kernel;
use crate::kernel::endings;
use crate::platform::{self, manifest};
use crate::user;

/// Flags of an output, as in `common/calls.h`.
const KEYED: usize = 1;
const LASTS: usize = 2;

/// The outputs in the order of their adding, and the set of each.
pub struct Outputs {
    items: Vec<ItemEntry>,
    sets: Vec<u8>,
}

impl Outputs {
    pub const fn new() -> Self {
        Self { items: Vec::new(), sets: Vec::new() }
    }

    /// `name` and `data` must last until the call ends.
    #[inline]
    fn add(&mut self, set: usize, [name, data]: [&[u8]; 2], key: Option<u32>) {
        let [[name, name_len], [data, data_len]] =
            [name, data].map(|it| [it.as_ptr().expose_provenance(), it.len()]);
        self.items.push(ItemEntry {
            name,
            name_len,
            data,
            data_len,
            key: key.map_or(NO_KEY, |key| key as usize),
        });
        self.sets.push(set as u8);
    }
}

fn side(is_output: usize) -> Side {
    if is_output == 0 { Side::Input } else { Side::Output }
}

impl Kernel {
    pub fn set_count(&mut self, is_output: usize) -> Result {
        Ok(self.world().set_count(side(is_output)))
    }

    pub fn set_name(&mut self, is_output: usize, set: usize) -> Result {
        require(set < self.set_count(is_output)?, EINVAL)?;
        Ok(self.world().set_name(side(is_output), set).as_ptr().expose_provenance())
    }

    pub fn input(&mut self, set: usize, place: usize) -> Result {
        require(set < manifest().input_count, EINVAL)?;
        self.world().await_inputs();
        let items = platform::input(set);
        user::write(place, items.as_ptr().expose_provenance())?;
        Ok(items.len())
    }

    pub fn output(&mut self, set: usize, item: usize, flags: usize) -> Result {
        require(set < manifest().output_count, EINVAL)?;
        self.vfs.mark_filled(set);
        let Some([name, name_len, start, len, key]) = user::read_optional::<[usize; 5]>(item)?
        else {
            return Ok(0);
        };
        // A large input cannot change, and is passed on where it is. The engine takes no output from an archive.
        let lasts = WINDOWS.contains(&start)
            || flags & LASTS != 0 && self.space().is_data(start..start.wrapping_add(len));
        let data = user::bytes(start, len)?;
        let data = if lasts { data } else { data.to_vec().leak() };
        let name = user::bytes(name, name_len)?.to_vec().leak();
        self.outputs.add(set, [name, data], (flags & KEYED != 0).then_some(key as u32));
        Ok(0)
    }

    /// Makes `data` the one item of the first output.
    pub fn output_whole(&mut self, data: Vec<u8>) {
        self.vfs.mark_filled(0);
        self.outputs.add(0, [b"", data.leak()], None);
    }

    pub fn hand_over_outputs(&mut self) {
        let outputs = &mut self.outputs;
        let gathered = self.vfs.gather_outputs(|_, Output { set, name, key, contents }| {
            let data = match contents {
                Contents::Moved(bytes) => bytes.leak(),
                Contents::Borrowed(bytes) => bytes,
                Contents::Input { set, index } => {
                    platform::contents(&platform::input(set)[index])[1]
                }
            };
            outputs.add(set, [name.leak(), data], key);
            Ok(())
        });
        gathered.unwrap_or_else(|end| endings::end_call(end));

        let Outputs { mut items, sets } = core::mem::replace(outputs, Outputs::new());
        let sets = &*sets.leak();
        let in_set =
            |set: usize| (0..sets.len()).filter(move |&index| usize::from(sets[index]) == set);
        if !sets.is_sorted() {
            items = (0..MAX_SETS).flat_map(in_set).map(|index| items[index]).collect();
        }
        platform::set_outputs(
            items.leak(),
            (0..manifest().output_count).map(|set| in_set(set).count()),
        );
    }
}
