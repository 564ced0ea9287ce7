//! Reads a function's outputs. All of them are untrusted: each field is copied once, and each
//! address range is checked before a byte of it is read.

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::program::{
    EXIT_NEEDS_ADDRESSES, EXIT_NEEDS_WRITABLE_CODE, EXIT_PAUSED, EXIT_STDIN_ITEMS, EXIT_WAITING,
    NO_KEY, PRINTED_OFFSET,
};
use dandelion_abi::tables::{
    EXIT_OUT_OF_MEMORY, ItemEntry, STDERR_KEPT, STDERR_SIZE, SetEntry, SystemData, low_half,
};
use dandelion_abi::window::LARGE;
use dandelion_abi::{Data, ItemRef, Sink, WORD, read_words};

use crate::context::Admitted;
use crate::{Context, Pager, View};

/// What an output item counts for beyond its bytes. Entries may overlap, so without a total a small
/// table could make the worker copy without end.
const ITEM_COST: usize = 128;

/// What a call has reported for its author, whether or not it succeeded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Diagnostics<'a> {
    /// The end of its standard error.
    pub stderr: &'a [u8],
    /// The end of what a program has printed, if it has failed.
    pub printed: &'a [u8],
    /// What a program has [asked](dandelion_abi::program::ASKED) for.
    pub asked: usize,
}

/// Bytes that a function has pointed to, checked to lie in its context or in one of its windows.
#[derive(Clone, Copy)]
enum Found<'a> {
    Own(Admitted),
    Window { view: View<'a>, start: usize, len: usize },
}

impl Context {
    /// Passes the outputs of a call that has ended to `sink`, or returns why it failed. In that
    /// case the caller must discard what `sink` has received.
    #[inline]
    pub fn collect(
        &mut self,
        views: &[View<'_>],
        sink: &mut impl Sink,
        pager: &mut impl Pager,
    ) -> Result<(), Fault> {
        let system = self.entry(self.layout().system_data, 0, SystemData::read, views, pager)?;
        let is_program = self.layout().is_program();
        match low_half(system.exit_code).cast_signed() {
            code if self.layout().accepts(code) => {}
            EXIT_PAUSED if self.layout().is_starter != 0 => {
                self.capture(sink, pager);
                return Ok(());
            }
            EXIT_WAITING if self.layout().may_wait != 0 && self.layout().is_starter == 0 => {
                return self.collect_wait(system.output_items, sink, pager);
            }
            EXIT_STDIN_ITEMS if is_program => return Err(Cause::StdinItems.with(0)),
            EXIT_NEEDS_WRITABLE_CODE if is_program => return Err(Cause::NeedsWritableCode.with(0)),
            EXIT_NEEDS_ADDRESSES if is_program => return Err(Cause::NeedsAddresses.with(0)),
            EXIT_OUT_OF_MEMORY => return Err(Cause::HeapFull.with(0)),
            code => return Err(Cause::Exit.with(code.cast_unsigned() as usize)),
        }

        let mut room = self.layout().memory;
        let mut first = self.entry(system.output_sets, 0, SetEntry::read, views, pager)?.first_item;
        for next_set in 1..=self.layout().output_count {
            let end =
                self.entry(system.output_sets, next_set, SetEntry::read, views, pager)?.first_item;
            sink.begin_set(end.saturating_sub(first));
            for index in first..end {
                let item = self.entry(system.output_items, index, ItemEntry::read, views, pager)?;
                let name = self.output(item.name, item.name_len, views, pager)?;
                let data = self.output(item.data, item.data_len, views, pager)?;
                let cost = ITEM_COST + item.name_len + item.data_len;
                room = room.checked_sub(cost).ok_or(Cause::OutputsTooLarge.with(0))?;
                let name = self.read(name);
                if !name.is_empty() && str::from_utf8(name).is_err() {
                    return Err(Cause::OutputName.with(item.name));
                }
                let key = (!is_program || item.key != NO_KEY).then(|| low_half(item.key));
                let data = match data {
                    Found::Window { view: View { number, .. }, start, len: len @ LARGE.. } => {
                        Data::Shared { number, start, len }
                    }
                    _ => Data::Here(self.read(data)),
                };
                sink.item(ItemRef { name, key, data });
            }
            sink.end_set();
            first = end;
        }
        Ok(())
    }

    /// Passes `sink` an empty set for each output, then the item at `entry`, and then the continuation.
    #[inline(never)]
    fn collect_wait(
        &mut self,
        entry: usize,
        sink: &mut impl Sink,
        pager: &mut impl Pager,
    ) -> Result<(), Fault> {
        let ItemEntry { data, data_len, .. } = self.entry(entry, 0, ItemEntry::read, &[], pager)?;
        let (memory, too_large) = (self.layout().memory, Cause::OutputsTooLarge.with(0));
        let wait = self.output(
            data,
            Some(data_len).filter(|&it| it <= memory).ok_or(too_large)?,
            &[],
            pager,
        )?;
        for _ in 0..self.layout().output_count {
            sink.begin_set(0);
            sink.end_set();
        }
        sink.begin_set(1);
        sink.item(ItemRef { name: &[], key: None, data: Data::Here(self.read(wait)) });
        sink.end_set();
        let mut saved = None;
        sink.gathered_set(|write| saved = self.save(memory, write, pager));
        saved.ok_or(Cause::HeapFull.with(0))
    }

    /// Reads the function's standard error, and the other reports that go with it.
    #[inline]
    pub fn diagnostics<'a>(
        &'a mut self,
        views: &[View<'a>],
        pager: &mut impl Pager,
    ) -> Diagnostics<'a> {
        let (address, is_program) = (self.layout().stderr, self.layout().is_program());
        if address == 0 {
            return Diagnostics::default();
        }
        let asked = is_program.then(|| self.admit(address + STDERR_SIZE, WORD, pager)).flatten();
        let asked = asked.and_then(|word| read_words(self.bytes(word))).map_or(0, |[asked]| asked);
        let has_failed =
            is_program && !self.exit_code(pager).is_some_and(|it| self.layout().accepts(it));
        let printed = has_failed.then(|| self.tail(address + PRINTED_OFFSET, views, pager));
        let stderr = self.tail(address, views, pager);
        let [stderr, printed] =
            [stderr, printed.flatten()].map(|text| text.map_or(&[][..], |text| self.read(text)));
        Diagnostics { stderr, printed, asked }
    }

    /// The end of a stream, whose address and length lie at `fields`.
    #[inline]
    fn tail<'a>(
        &mut self,
        fields: usize,
        views: &[View<'a>],
        pager: &mut impl Pager,
    ) -> Option<Found<'a>> {
        let fields = self.admit(fields, STDERR_SIZE, pager)?;
        let [start, len] = read_words(self.bytes(fields))?;
        let kept = len.min(STDERR_KEPT);
        self.output(start.checked_add(len - kept)?, kept, views, pager).ok()
    }

    #[inline]
    fn exit_code(&mut self, pager: &mut impl Pager) -> Option<i32> {
        let system = self.entry(self.layout().system_data, 0, SystemData::read, &[], pager);
        Some(low_half(system.ok()?.exit_code).cast_signed())
    }

    /// Whether the function has recorded that an allocation failed.
    pub(crate) fn has_run_out(&mut self, pager: &mut impl Pager) -> bool {
        self.exit_code(pager) == Some(EXIT_OUT_OF_MEMORY)
    }

    /// Copies entry `index` of the table at `table`.
    #[inline]
    fn entry<T>(
        &mut self,
        table: usize,
        index: usize,
        read: impl Fn(&[u8]) -> Option<T>,
        views: &[View<'_>],
        pager: &mut impl Pager,
    ) -> Result<T, Fault> {
        let address = index.saturating_mul(size_of::<T>()).saturating_add(table);
        let entry = self.output(address, size_of::<T>(), views, pager)?;
        read(self.read(entry)).ok_or(Cause::ForgedOutput.with(address))
    }

    #[inline]
    fn output<'a>(
        &mut self,
        address: usize,
        len: usize,
        views: &[View<'a>],
        pager: &mut impl Pager,
    ) -> Result<Found<'a>, Fault> {
        let in_window = || {
            View::find(views, address, len).map(|(view, start)| Found::Window { view, start, len })
        };
        let found = self.admit(address, len, pager).map(Found::Own).or_else(in_window);
        found.ok_or(Cause::ForgedOutput.with(address))
    }

    #[inline]
    fn read<'a>(&'a self, found: Found<'a>) -> &'a [u8] {
        match found {
            Found::Own(admitted) => self.bytes(admitted),
            Found::Window { view, start, len } => &view.bytes[start..][..len],
        }
    }
}
