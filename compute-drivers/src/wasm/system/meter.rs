//! The one limit on a call's linear memory, tables, files and outputs.

use dandelion_abi::engine::GROWTH_STEP;

use super::{End, Errno};
use crate::host;

pub struct Meter {
    limit: usize,
    used: usize,
    /// A module that fails after this has most likely failed for that reason.
    pub has_refused: bool,
    /// What it would have used, if the host had no memory for that. The call then fails whatever the module
    /// does next, or its result would depend on the host.
    pub outgrew_host: Option<usize>,
    /// What it used when the host was last asked, and the most that the host had room for when first asked.
    checked: usize,
    room: Option<usize>,
}

/// Bytes that grow, and whose capacity is metered.
#[derive(Default)]
pub struct Buffer {
    pub bytes: Vec<u8>,
    /// A write has failed. Few programs check, and part of an output must never pass for all of it.
    pub is_incomplete: bool,
}

impl Meter {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, has_refused: false, outgrew_host: None, checked: 0, room: None }
    }

    pub(super) fn take(&mut self, bytes: usize) -> Result<(), Errno> {
        if bytes > self.limit - self.used || !self.fits_host(self.used + bytes) {
            self.has_refused = true;
            return Err(Errno::NoSpace);
        }
        self.used += bytes;
        Ok(())
    }

    /// A module's memory is the worker's own, so the kernel would kill the worker for it.
    fn fits_host(&mut self, wanted: usize) -> bool {
        if wanted < self.checked + GROWTH_STEP {
            return true;
        }
        // The host does not count linear memory until it is touched, so its first answer caps the call.
        let spare = host::take_memory(wanted, wanted - self.checked);
        if spare
            .is_some_and(|spare| wanted <= *self.room.get_or_insert(wanted.saturating_add(spare)))
        {
            self.checked = wanted;
            return true;
        }
        self.outgrew_host = Some(wanted);
        false
    }

    /// Takes memory that the call cannot do without, so a refusal ends it.
    pub fn demand(&mut self, bytes: usize) -> Result<(), End> {
        self.take(bytes).map_err(|_| End::OutOfMemory)
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    fn grow(&mut self, from: usize, to: usize, maximum: Option<usize>, unit: usize) -> bool {
        let is_allowed = maximum.is_none_or(|maximum| to <= maximum);
        self.has_refused |= !is_allowed;
        is_allowed && self.take(to.saturating_sub(from).saturating_mul(unit)).is_ok()
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.checked > 0 {
            host::give_back_memory(self.checked);
        }
    }
}

impl wasmtime::ResourceLimiter for Meter {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(from, to, maximum, 1))
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        maximum: Option<usize>,
    ) -> wasmtime::Result<bool> {
        Ok(self.grow(from, to, maximum, size_of::<usize>()))
    }
}

impl Buffer {
    pub(super) fn write(&mut self, at: usize, data: &[u8], meter: &mut Meter) -> Result<(), Errno> {
        self.reserve(at.saturating_add(data.len()), meter)?;
        self.bytes.resize(self.bytes.len().max(at), 0);
        let (over, beyond) = data.split_at(data.len().min(self.bytes.len() - at));
        self.bytes[at..][..over.len()].copy_from_slice(over);
        self.bytes.extend_from_slice(beyond);
        Ok(())
    }

    pub(super) fn resize(&mut self, len: usize, meter: &mut Meter) -> Result<(), Errno> {
        if len == 0 {
            meter.give_back(std::mem::take(self).bytes.capacity());
        }
        self.reserve(len, meter).map(|()| self.bytes.resize(len, 0))
    }

    /// Doubles, but leaves most of the memory that is free to other uses.
    fn reserve(&mut self, len: usize, meter: &mut Meter) -> Result<(), Errno> {
        let old = self.bytes.capacity();
        if len <= old {
            return Ok(());
        }
        meter.take(len - old).inspect_err(|_| self.is_incomplete = true)?;
        let spare = old.min((meter.limit - meter.used) / 4);
        if self.bytes.try_reserve_exact(len + spare - self.bytes.len()).is_err() {
            meter.give_back(len - old);
            (meter.has_refused, self.is_incomplete) = (true, true);
            return Err(Errno::NoSpace);
        }
        meter.take(spare)
    }

    /// The bytes, without the spare room that an item would hold on to unseen.
    pub fn finish(&mut self, meter: &mut Meter) -> Result<Vec<u8>, End> {
        let Self { mut bytes, is_incomplete } = std::mem::take(self);
        meter.give_back(bytes.capacity() - bytes.len());
        bytes.shrink_to_fit();
        if is_incomplete { Err(End::OutOfMemory) } else { Ok(bytes) }
    }
}
