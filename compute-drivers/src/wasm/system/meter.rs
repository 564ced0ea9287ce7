//! The one limit on a call's linear memory, tables, files and outputs.

use dandelion_abi::engine::GROWTH_STEP;
use dandelion_vfs::End;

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

impl Meter {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: 0, has_refused: false, outgrew_host: None, checked: 0, room: None }
    }

    pub(super) fn take(&mut self, bytes: usize) -> bool {
        if bytes > self.free() || !self.fits_host(self.used + bytes) {
            self.has_refused = true;
            return false;
        }
        self.used += bytes;
        true
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    pub(super) fn free(&self) -> usize {
        self.limit - self.used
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
        if self.take(bytes) { Ok(()) } else { Err(End::OutOfMemory) }
    }

    pub fn give_back(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    fn grow(&mut self, from: usize, to: usize, maximum: Option<usize>, unit: usize) -> bool {
        let is_allowed = maximum.is_none_or(|maximum| to <= maximum);
        self.has_refused |= !is_allowed;
        is_allowed && self.take(to.saturating_sub(from).saturating_mul(unit))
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
