//! The files of the large items that an engine maps or fills during one batch, by number.

use std::sync::Arc;

use dandelion_abi::layout::Layout;
use dandelion_abi::tables::DATA_ALIGNMENT;
use dandelion_abi::window::{MAX_WINDOWS, WINDOWS, Window};
use dandelion_abi::{Data, ItemRef};
use dandelion_buffers::{Buffers, Draft};
use dandelion_data::{Item, LARGE};

use crate::{Failure, Function};

#[derive(Default)]
pub(crate) struct FileTable {
    entries: Vec<Entry>,
    /// Where large outputs go. Without it, they are ordinary memory.
    buffers: Option<Arc<Buffers>>,
}

enum Entry {
    Finished(Item),
    /// An output that the engine is writing. `None` if finishing it failed.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only `mpk` writes any"))]
    Draft(Option<Draft>),
}

/// Whether the calls of `function` may be given windows.
pub(crate) fn takes_windows(function: &Function, layout: &Layout) -> bool {
    let reach = layout.span();
    !function.needs_copies() && (reach.end <= WINDOWS.start || WINDOWS.end <= reach.start)
}

/// An item whose bytes are to be copied.
#[inline]
pub(crate) fn by_copy(item: &Item) -> ItemRef<'_> {
    ItemRef { name: item.name().as_bytes(), key: Some(item.key()), data: Data::Here(item.data()) }
}

/// An item whose bytes are in `window`.
pub(crate) fn by_window<'a>(item: &'a Item, window: &Window) -> ItemRef<'a> {
    ItemRef {
        data: Data::Shared { number: window.number, start: 0, len: window.len },
        ..by_copy(item)
    }
}

impl FileTable {
    /// Sends large outputs to the buffers of the tenant that `function` belongs to.
    pub fn set_tenant(&mut self, function: &Function) {
        // Cloning each time would make all engines contend for one reference count.
        if self.buffers.as_ref().map(Arc::as_ptr) != function.buffers().map(Arc::as_ptr) {
            self.buffers = function.buffers().cloned();
        }
    }

    pub fn buffers(&self) -> Option<&Arc<Buffers>> {
        self.buffers.as_ref()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// A *window* is a read-only mapping of a large input. This makes one on `item`, for a call that has
    /// `others` already, or returns `None` if the item must be copied.
    #[inline]
    pub fn window(&mut self, item: &Item, others: &[Window]) -> Option<Window> {
        let place = item.place().filter(|place| place.range.len() >= LARGE)?;
        let (offset, len) = (place.range.start, place.range.len());
        place
            .buffer
            .file()
            .filter(|_| offset % DATA_ALIGNMENT == 0 && others.len() < MAX_WINDOWS)?;
        let window = Window {
            number: self.entries.len(),
            address: Window::address_after(others.last(), offset),
            len,
            offset,
            is_last: place.range.end == place.buffer.bytes().len(),
        };
        (window.pages(dandelion_abi::MAX_PAGE).end < WINDOWS.end).then(|| {
            self.entries.push(Entry::Finished(item.clone()));
            window
        })
    }

    /// Part of an item, with no name or key.
    pub fn part(&mut self, number: usize, start: usize, len: usize) -> Result<Item, Box<Failure>> {
        let invalid = || Failure::lost("its replies made no sense");
        let entry = self.entries.get_mut(number).ok_or_else(invalid)?;
        if let Entry::Draft(draft) = entry {
            let item = draft.take().ok_or_else(invalid)?.finish().map_err(Failure::no_room)?;
            *entry = Entry::Finished(item);
        }
        match entry {
            Entry::Finished(item)
                if start.checked_add(len).is_some_and(|end| end <= item.size()) =>
            {
                Ok(Item::default().holding(item.slice(start..start + len)))
            }
            _ => Err(invalid()),
        }
    }
}

#[cfg(target_os = "linux")]
impl FileTable {
    /// The file of an item that has a window.
    pub fn file(&self, number: usize) -> Option<&std::fs::File> {
        let Entry::Finished(item) = self.entries.get(number)? else { return None };
        item.place()?.buffer.file()
    }

    /// A file for an output of `len` bytes, and its number, if there is room.
    #[cfg(target_arch = "x86_64")]
    pub fn create_output(&mut self, len: usize) -> Option<(usize, &std::fs::File)> {
        let buffers = self.buffers.as_ref().filter(|_| len >= LARGE)?;
        self.entries.push(Entry::Draft(Some(
            Draft::blank(buffers, len).ok().filter(|it| it.file().is_some())?,
        )));
        let Some(Entry::Draft(Some(draft))) = self.entries.last() else { return None };
        Some((self.entries.len() - 1, draft.file()?))
    }
}
