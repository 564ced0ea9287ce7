//! A buffer that is complete, and so never changes again.

use std::any::Any;
use std::fs::File;
use std::slice;
use std::sync::{Arc, OnceLock, Weak};

use dandelion_data::{Buffer, Item, NoRoom, ObjectId};

use crate::free_list::{FreeFile, FreeList};
use crate::mapping::Mapping;
use crate::slot::Slot;

#[derive(Debug)]
pub struct Sealed {
    file: Option<File>,
    /// `None` only while it is dropped.
    mapping: Option<Mapping>,
    len: usize,
    id: OnceLock<ObjectId>,
    /// Where the file goes to be reused, if it is a memory file.
    free_list: Option<Weak<FreeList>>,
    _slot: Slot,
    _guard: Box<dyn Any + Send + Sync>,
}

/// Maps a stored file of `len` bytes, at least one, as an item. `guard` is dropped when no part of that
/// item is in use any more.
///
/// The file must be in the data folder, which is trusted: once such a file has its name, the worker may
/// unlink it but never writes to it.
pub fn map_file(
    file: File,
    len: usize,
    id: impl Into<Option<ObjectId>>,
    guard: impl Any + Send + Sync,
) -> Result<Item, NoRoom> {
    let slot = Slot::take(None)?;
    // Reading a mapping past the end of its file raises SIGBUS.
    let map = || match file.metadata()?.len() >= len as u64 {
        true => Mapping::of(&file, 0..len, libc::PROT_READ),
        false => Err(std::io::ErrorKind::UnexpectedEof.into()),
    };
    let mapping = map().map_err(|error| {
        NoRoom::Now(format!("a stored item cannot be mapped ({error}); try again shortly"))
    })?;
    Ok(Sealed::item(file, mapping, len, slot, None, Box::new(guard), id.into()))
}

impl Sealed {
    pub fn item(
        file: File,
        mapping: Mapping,
        len: usize,
        slot: Slot,
        free_list: Option<Weak<FreeList>>,
        guard: Box<dyn Any + Send + Sync>,
        id: Option<ObjectId>,
    ) -> Item {
        Item::in_buffer(Arc::new(Self {
            file: slot.has_descriptor().then_some(file),
            len: len.min(mapping.len()),
            mapping: Some(mapping),
            id: id.map(OnceLock::from).unwrap_or_default(),
            free_list,
            _slot: slot,
            _guard: guard,
        }))
    }
}

impl Buffer for Sealed {
    fn bytes(&self) -> &[u8] {
        let Some(mapping) = &self.mapping else { return &[] };
        // SAFETY: the mapping is that long and lives as long as `self`. Its file has been written in
        // full, by a draft or before `map_file`, and is written again only once it is on the free list.
        unsafe { slice::from_raw_parts(mapping.start().as_ptr(), self.len) }
    }

    fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    fn id(&self) -> &OnceLock<ObjectId> {
        &self.id
    }
}

impl Drop for Sealed {
    fn drop(&mut self) {
        let free_list = self.free_list.as_ref().and_then(Weak::upgrade);
        if let (Some(free_list), Some(file), Some(mapping)) =
            (free_list, self.file.take(), self.mapping.take())
        {
            free_list.put(FreeFile { file, mapping });
        }
    }
}
