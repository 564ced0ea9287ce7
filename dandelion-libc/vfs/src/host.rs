//! What a file system needs from the library OS or the Wasm backend.

use dandelion_abi::archive::Table;

use crate::error::End;

/// The input sets or the output sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The input sets.
    Input,
    /// The output sets.
    Output,
}

/// How several items become standard input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// Each ends in a newline.
    Lines,
    /// As they are.
    Bytes,
}

/// An item of an input set.
#[derive(Clone, Copy, Debug, Default)]
pub struct InputItem<'a> {
    /// Its name, in UTF-8.
    pub name: &'a [u8],
    /// Its key.
    pub key: u32,
    /// Its bytes.
    pub data: &'a [u8],
}

/// All that lies outside the tree. It is asked only about sets, items and archives that it has counted.
pub trait Host {
    /// Whether WASI's rules hold: no path leads out of the folder where it starts, whether by `..`, a link
    /// or a first slash, and a symbolic link never becomes an output.
    const IS_CONFINED: bool = false;

    /// The number of sets.
    fn set_count(&self, side: Side) -> usize;

    /// The name of a set.
    fn set_name(&self, side: Side, set: usize) -> &[u8];

    /// The set that has this name.
    fn find_set(&self, side: Side, name: &[u8]) -> Option<usize> {
        (0..self.set_count(side)).find(|&set| self.set_name(side, set) == name)
    }

    /// The input named `stdin`. Every read of standard input asks.
    fn stdin_set(&self) -> Option<usize> {
        self.find_set(Side::Input, b"stdin")
    }

    /// The output named `stdout`. Every write to standard output asks.
    fn stdout_set(&self) -> Option<usize> {
        self.find_set(Side::Output, b"stdout")
    }

    /// Comes before any question about items, and as late as possible: when standard input is read, a
    /// folder `/in/SET` is looked into, or an index is read or sized. It may come many times.
    fn await_inputs(&mut self) {}

    /// The number of items in an input set.
    fn item_count(&self, set: usize) -> usize;

    /// An item of an input set.
    fn item(&self, set: usize, index: usize) -> InputItem<'_>;

    /// The function's setting `join`.
    fn join(&self) -> Option<Join>;

    /// The number of archives. A later one hides the files of an earlier one.
    fn archive_count(&self) -> usize;

    /// The table of an archive.
    fn archive(&self, index: usize) -> Table<'_>;

    /// Fills `buffer` from an archive. The range comes from its table, unchecked.
    fn read_archive(&mut self, index: usize, offset: usize, buffer: &mut [u8]) -> Result<(), End>;

    /// The size of the function's binary.
    fn binary_len(&self) -> usize;

    /// Fills `buffer` from the binary. The range is within its size.
    fn read_binary(&mut self, offset: usize, buffer: &mut [u8]) -> Result<(), End>;

    /// Fills `buffer` for `/dev/random` and `/dev/urandom`.
    fn random(&mut self, buffer: &mut [u8]);

    /// Appends to standard error.
    fn log(&mut self, text: &[u8]);

    /// Shows all that standard output holds, each time that it changes or moves.
    fn note_printed(&mut self, _printed: &[u8]) {}

    /// The time for a file that changes, in nanoseconds since 1970. See [`Stat::shows_now`](crate::Stat).
    fn now(&mut self) -> i64;

    /// Counts `bytes` towards the call's memory, or refuses them.
    fn take_memory(&mut self, _bytes: usize) -> bool {
        true
    }

    /// Returns bytes that were taken.
    fn give_back_memory(&mut self, _bytes: usize) {}

    /// How much could still be taken.
    fn free_memory(&self) -> usize {
        usize::MAX
    }

    /// An operation fails because the allocator has refused it.
    fn note_out_of_memory(&mut self) {}
}

/// Takes memory that the call cannot do without.
pub(crate) fn demand(host: &mut impl Host, bytes: usize) -> Result<(), End> {
    if host.take_memory(bytes) { Ok(()) } else { Err(End::OutOfMemory) }
}
