//! The memory layouts that the worker, its engines and functions agree on.
//!
//! Stored functions depend on [`tables`], [`archive`] and [`message`], so those must stay compatible. The rest is
//! private to one build: the engines are embedded in the worker, so both sides always change together.

#![no_std]
#![forbid(unsafe_code)]

pub mod aarch64;
pub mod archive;
pub mod channel;
pub mod engine;
pub mod fault;
pub mod layout;
pub mod message;
pub mod mmu;
pub mod morello;
pub mod paging;
pub mod program;
pub mod tables;
pub mod wait;
pub mod window;
pub mod wire;
pub mod x86;

/// The smallest page, and the unit in which memory is compared and saved. Rights change only for whole pages of the
/// [kernel's size](layout::Layout::page_size).
pub const PAGE: usize = 4096;

/// The largest page of any kernel.
pub const MAX_PAGE: usize = 64 << 10;

/// The size of a huge page, where pages are of the smallest size.
pub const HUGE: usize = 2 << 20;

/// A borrowed item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ItemRef<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its key, if it has been given one.
    pub key: Option<u32>,
    /// Its bytes.
    pub data: Data<'a>,
}

/// The bytes of an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data<'a> {
    /// They are in local memory, and are passed by copying.
    Here(&'a [u8]),
    /// They are part of a large item in one of the worker's files, and are passed by reference.
    Shared {
        /// The worker's number for that item, valid for this batch.
        number: usize,
        /// Their offset in that item.
        start: usize,
        /// Their length.
        len: usize,
    },
}

/// Receives the output sets of a call, in order.
pub trait Sink {
    /// The next `items` items form a set.
    fn begin_set(&mut self, items: usize);
    /// The next item. Its name is UTF-8.
    fn item(&mut self, item: ItemRef<'_>);
    /// The set is complete.
    fn end_set(&mut self);
    /// The next set is one unnamed item, whose bytes `fill` gives in pieces of whole words.
    fn gathered_set(&mut self, fill: impl FnOnce(&mut dyn FnMut(&[u8])));
}

/// Every address, length and table field is one machine word.
pub const WORD: usize = size_of::<usize>();
const _: () = assert!(WORD == 8 && cfg!(target_endian = "little"));

/// The `N` words at the start of `bytes`, if there are that many.
#[inline]
pub fn read_words<const N: usize>(bytes: &[u8]) -> Option<[usize; N]> {
    let words = bytes.as_chunks::<WORD>().0.first_chunk::<N>()?;
    Some(words.map(usize::from_le_bytes))
}

/// Writes `words` at the start of `bytes`, which must have room for them.
#[inline]
pub fn write_words<const N: usize>(bytes: &mut [u8], words: [usize; N]) {
    bytes[..N * WORD].copy_from_slice(words.map(usize::to_le_bytes).as_flattened());
}
