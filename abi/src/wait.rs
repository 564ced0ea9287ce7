//! What passes between a function and the dispatcher when the function waits, and when it is resumed.
//!
//! Each is two words and then [records](Records). A [`Wait`] is as untrusted as any other output.

use crate::wire::Reader;
use crate::{WORD, read_words};

/// The most calls that a function may have under way at once.
pub const MAX_PENDING: usize = 1 << 16;

/// The length of the two words that come first, and also of those before each record.
pub const HEADER: usize = 2 * WORD;

/// What a function waits for.
#[derive(Clone, Copy, Debug)]
pub struct Wait<'a> {
    /// After how many nanoseconds it is to be resumed even if no reply has come.
    pub timeout: Option<u64>,
    /// Whether it has done its work, and waits only so that the effects which it has begun are not lost.
    pub is_ending: bool,
    /// Its new [requests](crate::message), numbered on from the last. An empty one cancels the call with that number.
    pub records: Records<'a>,
}

/// What a function is resumed with.
#[derive(Clone, Copy, Debug)]
pub struct Resumption<'a> {
    /// The wall clock, in nanoseconds since 1970.
    pub time: u64,
    /// For how many nanoseconds it has waited in all.
    pub waited: u64,
    /// The [replies](crate::message), each with the number of its request.
    pub records: Records<'a>,
}

/// An iterator over messages with their numbers. Each is its number, its length and its bytes, padded to a word.
#[derive(Clone, Copy, Debug)]
pub struct Records<'a>(pub &'a [u8]);

impl<'a> Wait<'a> {
    /// The bytes that come before the records.
    pub fn header(timeout: Option<u64>, is_ending: bool) -> [u8; HEADER] {
        pair([timeout.unwrap_or(u64::MAX), is_ending.into()])
    }

    /// Returns `None` if `bytes` are too short.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [timeout, is_ending] = read_words(bytes)?;
        let timeout = (timeout != usize::MAX).then_some(timeout as u64);
        Some(Self { timeout, is_ending: is_ending != 0, records: Records(&bytes[HEADER..]) })
    }
}

impl<'a> Resumption<'a> {
    /// The bytes that come before the records.
    pub fn header(time: u64, waited: u64) -> [u8; HEADER] {
        pair([time, waited])
    }

    /// Returns `None` if `bytes` are too short.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [time, waited] = read_words(bytes)?.map(|word| word as u64);
        Some(Self { time, waited, records: Records(&bytes[HEADER..]) })
    }
}

impl Records<'_> {
    /// The bytes of a record, in three pieces.
    pub fn write(number: usize, message: &[u8], mut write: impl FnMut(&[u8])) {
        write(&pair([number as u64, message.len() as u64]));
        write(message);
        write(&[0; WORD][..message.len().wrapping_neg() % WORD]);
    }
}

/// It ends early at a damaged record, and what is left is then not empty.
impl<'a> Iterator for Records<'a> {
    type Item = (usize, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        let mut reader = Reader(self.0);
        let [number, len] = reader.words()?;
        let message = reader.bytes(len)?;
        self.0 = reader.0;
        Some((number, message))
    }
}

fn pair(words: [u64; 2]) -> [u8; HEADER] {
    (u128::from(words[1]) << 64 | u128::from(words[0])).to_le_bytes()
}
