//! Lays out a call's inputs at the start of the heap: set tables, item table, names, data. An input
//! that has a window stays there, but counts against the heap all the same.

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::program::{IMPLICIT_OFFSET, Implicit};
use dandelion_abi::tables::{DATA_ALIGNMENT, ItemEntry, SetEntry, SystemData};
use dandelion_abi::{Data, ItemRef, PAGE, WORD, write_words};

use crate::{Context, Pager, View};

/// How far below the end of the stack a call starts.
const STACK_TOP: usize = 32;

/// The heap, being filled from two cursors: names after the tables, data after the names.
struct Heap<'a> {
    memory: &'a mut [u8],
    views: &'a [View<'a>],
    start: usize,
    next_name: usize,
    next_data: usize,
}

impl Context {
    /// Prepares a pristine context for a call on `sets`, one for each input, that ends by jumping to
    /// `exit`. A program also gets its `implicit` inputs. Returns the stack pointer to start with.
    #[inline]
    pub fn prepare<'a, S>(
        &mut self,
        sets: impl Iterator<Item = S> + Clone,
        implicit: Option<&[u8; Implicit::SIZE]>,
        views: &[View<'_>],
        exit: usize,
        pager: &mut impl Pager,
    ) -> Result<usize, Fault>
    where
        S: Iterator<Item = ItemRef<'a>>,
    {
        let layout = self.layout();
        let (input_count, output_count) = (layout.input_count, layout.output_count);
        let (heap, system_data) = (layout.heap(), layout.system_data);
        let (is_program, stderr) = (layout.is_program(), layout.stderr);

        let (mut items, mut names, mut data) = (0, layout.names_len, 0);
        for set in sets.clone() {
            for item in set {
                items += 1;
                names += item.name.len();
                if let Data::Here(bytes) = item.data {
                    data += bytes.len().next_multiple_of(DATA_ALIGNMENT);
                }
            }
        }
        let output_sets = (input_count + 1) * SetEntry::SIZE;
        let input_items = output_sets + (output_count + 1) * SetEntry::SIZE;
        let next_name = input_items + items * ItemEntry::SIZE;
        let next_data = (next_name + names).next_multiple_of(DATA_ALIGNMENT);
        let size = next_data + data;
        let mapped: usize = views.iter().map(|view| view.bytes.len().next_multiple_of(PAGE)).sum();
        let too_large = Cause::InputsTooLarge.with(size + mapped);
        if size + mapped > heap.len() || is_program && !self.has_room(size + mapped, pager) {
            return Err(too_large);
        }

        let (memory, mut set_names) = self.bytes_mut(heap.start, size, pager).ok_or(too_large)?;
        let mut next_set_name = || {
            let len = set_names.split_off_first().map_or(0, |&len| len.into());
            set_names.split_off(..len).unwrap_or_default()
        };
        let mut filled = Heap { memory, views, start: heap.start, next_name, next_data };
        let mut first_item = 0;
        for (index, set) in sets.enumerate() {
            let mut end = first_item;
            for item in set {
                filled.item(input_items + end * ItemEntry::SIZE, item);
                end += 1;
            }
            // Existing binaries recognise an empty set by its missing name.
            let name = next_set_name();
            filled.set(
                index * SetEntry::SIZE,
                if end > first_item { name } else { &[] },
                first_item,
            );
            first_item = end;
        }
        filled.set(input_count * SetEntry::SIZE, &[], first_item);
        for index in 0..output_count {
            filled.set(output_sets + index * SetEntry::SIZE, next_set_name(), 0);
        }

        let table = SystemData {
            exit_code: u32::MAX as usize,
            heap_start: heap.start + size,
            heap_end: heap.end - mapped,
            input_count,
            input_sets: heap.start,
            output_count,
            output_sets: heap.start + output_sets,
            input_items: heap.start + input_items,
            output_items: 0,
        };
        // The loader has checked that both addresses are writable.
        table.write(self.bytes_mut(system_data, SystemData::SIZE, pager).ok_or(too_large)?.0);
        if let Some(implicit) = implicit.filter(|_| is_program) {
            let place = self.bytes_mut(stderr + IMPLICIT_OFFSET, Implicit::SIZE, pager);
            place.ok_or(too_large)?.0.copy_from_slice(implicit);
        }
        self.push_exit(exit, pager).ok_or(too_large)
    }

    /// Puts the address that ends the call on the stack, and returns the stack pointer.
    #[inline]
    pub(crate) fn push_exit(&mut self, exit: usize, pager: &mut impl Pager) -> Option<usize> {
        let stack_pointer = self.layout().stack().end - STACK_TOP;
        write_words(self.bytes_mut(stack_pointer, WORD, pager)?.0, [exit]);
        Some(stack_pointer)
    }
}

impl Heap<'_> {
    #[inline]
    fn set(&mut self, entry: usize, name: &[u8], first_item: usize) {
        let set = SetEntry { name: self.name(name), name_len: name.len(), first_item };
        set.write(&mut self.memory[entry..]);
    }

    #[inline]
    fn item(&mut self, entry: usize, ItemRef { name, key, data }: ItemRef<'_>) {
        let (data, data_len) = self.data(data);
        let key = key.unwrap_or(0) as usize;
        let item = ItemEntry { name: self.name(name), name_len: name.len(), data, data_len, key };
        item.write(&mut self.memory[entry..]);
    }

    /// Places an item's bytes, and returns their address and length.
    #[inline]
    fn data(&mut self, data: Data<'_>) -> (usize, usize) {
        match data {
            Data::Here(bytes) => {
                let at = self.next_data;
                self.memory[at..][..bytes.len()].copy_from_slice(bytes);
                self.next_data += bytes.len().next_multiple_of(DATA_ALIGNMENT);
                (self.start + at, bytes.len())
            }
            Data::Shared { number, start, len } => {
                let view = self.views.iter().find(|view| view.number == number);
                (view.map_or(0, |view| view.address + start), len)
            }
        }
    }

    /// Places a name and returns its address.
    #[inline]
    fn name(&mut self, name: &[u8]) -> usize {
        if name.is_empty() {
            return 0;
        }
        self.memory[self.next_name..][..name.len()].copy_from_slice(name);
        self.next_name += name.len();
        self.start + self.next_name - name.len()
    }
}
