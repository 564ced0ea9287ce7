//! A module's linear memory, which yields no byte until its address is checked.

use std::ops::Range;

use super::{Answer, End};

pub struct Guest<'a>(pub &'a mut [u8]);

impl Guest<'_> {
    pub fn get(&self, address: u32, len: usize) -> Answer<&[u8]> {
        Ok(self.0.get(span(address, len)).ok_or(End::BadAddress(address))?)
    }

    pub fn get_mut(&mut self, address: u32, len: usize) -> Answer<&mut [u8]> {
        Ok(self.0.get_mut(span(address, len)).ok_or(End::BadAddress(address))?)
    }

    pub fn put(&mut self, address: u32, bytes: &[u8]) -> Answer {
        self.get_mut(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    pub fn put_size(&mut self, address: u32, size: usize) -> Answer {
        self.put(address, &narrow(size).to_le_bytes())
    }

    /// A record whose fields are each padded to 8 bytes.
    pub fn put_words<const N: usize>(&mut self, address: u32, words: [u64; N]) -> Answer {
        self.put(address, words.map(u64::to_le_bytes).as_flattened())
    }

    /// The address and length at `index` in a list of buffers.
    pub fn buffer(&self, list: u32, index: usize) -> Answer<(u32, usize)> {
        let pair = self.get(list, 8 * (index + 1))?[8 * index..].as_chunks().0;
        Ok((u32::from_le_bytes(pair[0]), u32::from_le_bytes(pair[1]) as usize))
    }
}

fn span(address: u32, len: usize) -> Range<usize> {
    address as usize..(address as usize).saturating_add(len)
}

/// A size as a module sees it. One that does not fit is too large for its memory either way.
pub fn narrow(size: usize) -> u32 {
    size.try_into().unwrap_or(u32::MAX)
}
