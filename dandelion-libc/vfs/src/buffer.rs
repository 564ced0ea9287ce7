//! The contents of a file in memory.

use alloc::vec::Vec;

use crate::error::Errno;
use crate::host::Host;

/// Bytes that grow, and whose capacity is metered.
#[derive(Default)]
pub struct Buffer {
    pub bytes: Vec<u8>,
    /// A write has failed. Few programs check, and part of an output must never pass for all of it.
    pub is_incomplete: bool,
}

impl Buffer {
    pub const fn new() -> Self {
        Self { bytes: Vec::new(), is_incomplete: false }
    }

    pub fn append(&mut self, data: &[u8], host: &mut impl Host) -> Result<(), Errno> {
        self.reserve(self.bytes.len().saturating_add(data.len()), host)?;
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    pub fn write(&mut self, at: usize, data: &[u8], host: &mut impl Host) -> Result<(), Errno> {
        self.reserve(at.saturating_add(data.len()), host)?;
        self.bytes.resize(self.bytes.len().max(at), 0);
        let (over, beyond) = data.split_at(data.len().min(self.bytes.len() - at));
        self.bytes[at..][..over.len()].copy_from_slice(over);
        self.bytes.extend_from_slice(beyond);
        Ok(())
    }

    pub fn resize(&mut self, len: usize, host: &mut impl Host) -> Result<(), Errno> {
        if len == 0 {
            host.give_back_memory(core::mem::take(self).bytes.capacity());
        }
        self.reserve(len, host).map(|()| self.bytes.resize(len, 0))
    }

    #[inline]
    pub fn reserve(&mut self, len: usize, host: &mut impl Host) -> Result<(), Errno> {
        if len > self.bytes.capacity() && !self.grow(len, host) {
            self.is_incomplete = true;
            return Err(Errno::ENOSPC);
        }
        Ok(())
    }

    /// Doubles, but leaves most of the free memory to other uses, and asks for less as memory gets tight.
    fn grow(&mut self, len: usize, host: &mut impl Host) -> bool {
        let old = self.bytes.capacity();
        if !host.take_memory(len - old) {
            return false;
        }
        let mut spare = old.min(host.free_memory() / 4);
        loop {
            if host.take_memory(spare) {
                let more = len.saturating_add(spare) - self.bytes.len();
                if self.bytes.try_reserve_exact(more).is_ok() {
                    return true;
                }
                host.give_back_memory(spare);
            }
            if spare == 0 {
                host.give_back_memory(len - old);
                host.note_out_of_memory();
                return false;
            }
            spare /= 4;
        }
    }
}
