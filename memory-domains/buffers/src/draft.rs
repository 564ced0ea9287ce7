//! An item while it is being written.

use std::fs::File;
use std::io::{self, Seek};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use dandelion_abi::{HUGE, MAX_PAGE};
use dandelion_data::units::Size;
use dandelion_data::{Exhausted, Item, LARGE, NoRoom, Reservation};
use rustix::param::page_size;

use crate::buffers::Buffers;
use crate::free_list::FreeFile;
use crate::mapping::{Mapping, MemoryFile};
use crate::sealed::Sealed;
use crate::slot::Slot;

/// An item whose bytes arrive piece by piece, and are charged as they do. They move from the heap to a
/// memory file once they are [large](LARGE), and from there to disk if memory runs short.
#[derive(Debug)]
pub struct Draft {
    buffers: Arc<Buffers>,
    expected: usize,
    len: usize,
    small: Vec<u8>,
    large: Option<DraftFile>,
    reservation: Reservation,
}

#[derive(Debug)]
struct DraftFile {
    file: File,
    /// A mapping of the file at the size that it had before this draft wrote to it.
    mapping: Option<Mapping>,
    is_on_disk: bool,
    slot: Slot,
}

impl Buffers {
    /// An item with a copy of `bytes`. This may wait for the disk.
    pub fn copy_of(self: &Arc<Self>, bytes: &[u8]) -> Result<Item, NoRoom> {
        let mut draft = Draft::new(self, bytes.len());
        draft.append(bytes)?;
        draft.finish()
    }
}

impl Draft {
    /// An empty draft. `expected` is a hint of its final size, or 0 if that is not known.
    pub fn new(buffers: &Arc<Buffers>, expected: usize) -> Self {
        let (buffers, reservation) = (buffers.clone(), buffers.memory.reservation());
        Self { buffers, expected, len: 0, small: Vec::new(), large: None, reservation }
    }

    /// A [large](LARGE) draft of `len` bytes, to be [filled](Self::fill) or written through its [file](Self::file).
    pub fn blank(buffers: &Arc<Buffers>, len: usize) -> Result<Self, NoRoom> {
        let mut draft = Self::new(buffers, len);
        draft.make_room(len.max(LARGE))?;
        draft.len = len;
        Ok(draft)
    }

    /// Its file, once it is large, unless the process is short of descriptors.
    pub fn file(&self) -> Option<&File> {
        self.large.as_ref().filter(|large| large.slot.has_descriptor()).map(|large| &large.file)
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Whether adding `more` bytes may wait for the disk.
    pub fn may_block(&self, more: usize) -> bool {
        self.large.as_ref().is_some_and(|large| large.is_on_disk)
            || self.len + more >= LARGE && !self.can_spare(self.len + more)
    }

    /// Adds `bytes`. After an error the draft must be dropped.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), NoRoom> {
        let len = self.len.saturating_add(bytes.len());
        self.make_room(len)?;
        match &mut self.large {
            Some(large) => large.write(bytes, self.len)?,
            None => self.small.extend_from_slice(bytes),
        }
        self.len = len;
        Ok(())
    }

    /// Overwrites its bytes from offset `at`. The part of `bytes` that would lie past its end is ignored.
    pub fn fill(&mut self, bytes: &[u8], at: usize) -> Result<(), NoRoom> {
        let at = at.min(self.len);
        let bytes = &bytes[..bytes.len().min(self.len - at)];
        match &mut self.large {
            Some(large) => large.write(bytes, at)?,
            None => self.small[at..][..bytes.len()].copy_from_slice(bytes),
        }
        Ok(())
    }

    /// Turns it into an item. A small item is not charged to any budget, so the caller must account for it.
    pub fn finish(mut self) -> Result<Item, NoRoom> {
        let Some(mut large) = self.large.take() else {
            return Ok(Item::new(self.small.into_boxed_slice()));
        };
        // Readers map whole pages, and the rest of the last page may hold an earlier item's bytes.
        static ZEROS: [u8; MAX_PAGE] = [0; _];
        let end = self.len.next_multiple_of(page_size());
        large.write(&ZEROS[..end - self.len], self.len)?;
        let DraftFile { file, mapping, is_on_disk, slot } = large;
        let mapping = match mapping.filter(|mapping| mapping.len() >= end) {
            Some(mapping) => mapping,
            None => Mapping::of(&file, 0..end, libc::PROT_READ).map_err(no_memory)?,
        };
        let free_list = (!is_on_disk).then(|| Arc::downgrade(&self.buffers.free_list));
        Ok(Sealed::item(file, mapping, self.len, slot, free_list, Box::new(self.reservation), None))
    }

    fn can_spare(&self, len: usize) -> bool {
        self.buffers.memory.can_spare(len.saturating_sub(self.reservation.bytes()))
    }

    /// Reserves `len` bytes, and moves the draft to a memory file or to disk if that size calls for it.
    fn make_room(&mut self, len: usize) -> Result<(), NoRoom> {
        if len < LARGE {
            return Ok(self.reservation.resize(len)?);
        }
        let len = len.max(self.reservation.bytes());
        if self.large.as_ref().is_some_and(|large| large.is_on_disk) {
            return self.reservation.resize(len).map_err(spill_budget_is_spent);
        }
        if !self.can_spare(len) || self.reservation.resize(len).is_err() {
            let Err(not_on_disk) = self.spill(len) else { return Ok(()) };
            // If it cannot spill, it may use the last quarter of the data budget after all.
            self.reservation.resize(len).map_err(|not_in_memory| match not_on_disk {
                NoRoom::Ever(_) if !not_in_memory.is_final() || self.buffers.disk.limit() == 0 => {
                    not_in_memory.into()
                }
                not_on_disk => not_on_disk,
            })?;
        }
        if self.large.is_none() {
            let mut large = self.in_memory(len)?;
            let small = std::mem::take(&mut self.small);
            large.write(&small, 0)?;
            self.large = Some(large);
        }
        Ok(())
    }

    fn in_memory(&mut self, len: usize) -> Result<DraftFile, NoRoom> {
        let slot = Slot::take(Some(&self.buffers.count))?;
        let free =
            self.buffers.free_list.take(len.max(self.expected).next_multiple_of(page_size()));
        let (file, mapping) =
            match free.filter(|it| self.reservation.resize(it.mapping.len()).is_ok()) {
                Some(FreeFile { file, mapping }) => (file, Some(mapping)),
                None => {
                    let size = len.next_multiple_of(page_size());
                    let file = MemoryFile::new(c"dandelion-item", size).map_err(no_memory)?;
                    // Huge pages are much quicker both to fill and to map.
                    let mapping = file.map_aligned(size).ok().filter(|_| size >= HUGE);
                    // Without them, a fault for each page would make it slower to write to than the file.
                    let mapping = mapping.filter(|mapping| mapping.use_huge_pages(0..size));
                    (file.into(), mapping)
                }
            };
        Ok(DraftFile { file, mapping, is_on_disk: false, slot })
    }

    fn spill(&mut self, len: usize) -> Result<(), NoRoom> {
        let mut reservation = self.buffers.disk.reservation();
        reservation.resize(len).map_err(spill_budget_is_spent)?;
        let copy = |mut file: File| {
            file.write_all_at(&self.small, 0)?;
            if let Some(DraftFile { file: old, .. }) = &self.large {
                // An earlier attempt, even by another draft, may have moved its offset. No write does.
                (&*old).rewind()?;
                io::copy(&mut io::Read::take(old, self.len as u64), &mut file)?;
            }
            Ok(file)
        };
        let file = tempfile::tempfile_in(&self.buffers.folder).and_then(copy);
        let file = file.map_err(no_disk)?;
        let slot = self
            .large
            .take()
            .map_or_else(|| Slot::take(Some(&self.buffers.count)), |old| Ok(old.slot))?;
        self.large = Some(DraftFile { file, mapping: None, is_on_disk: true, slot });
        (self.reservation, self.small) = (reservation, Vec::new());
        Ok(())
    }
}

impl DraftFile {
    fn write(&mut self, bytes: &[u8], at: usize) -> Result<(), NoRoom> {
        // The kernel's copy takes half as long again.
        let done = self.mapping.as_mut().map_or(0, |mapping| mapping.write(bytes, at));
        let (bytes, at) = (&bytes[done..], at + done);
        let cause = if self.is_on_disk { no_disk } else { no_memory };
        self.file.write_all_at(bytes, at as u64).map_err(cause)
    }
}

fn no_disk(error: io::Error) -> NoRoom {
    NoRoom::Now(format!(
        "a large item does not fit in the data budget, and cannot be written to the worker's disk \
         ({error}); free some space there, or raise --data-budget"
    ))
}

fn no_memory(error: io::Error) -> NoRoom {
    NoRoom::Now(format!("the system has no room for a large item ({error}); try again shortly"))
}

fn spill_budget_is_spent(exhausted: Exhausted) -> NoRoom {
    let (wanted, limit) = (Size::of(exhausted.wanted), Size::of(exhausted.limit));
    let cause = format!(
        "an item of {wanted} fits neither in the data budget nor in the spill budget of {limit}"
    );
    match exhausted.is_final() {
        true => NoRoom::Ever(format!("{cause}; work on less at once, or raise --spill-budget")),
        false => NoRoom::Now(format!(
            "{cause} beside the others; try again shortly, or raise --spill-budget"
        )),
    }
}

#[cfg(test)]
mod tests {
    use dandelion_data::Budget;

    use super::*;

    fn buffers(memory: usize, disk: usize) -> Arc<Buffers> {
        Buffers::new(Budget::new(memory), Budget::new(disk), None)
    }

    #[test]
    fn a_draft_moves_to_a_buffer_and_then_to_disk_with_all_its_bytes() {
        let buffers = buffers(4 * LARGE, 8 * LARGE);
        let bytes: Vec<u8> = (0..6 * LARGE + 5).map(|at| (at % 251).to_le_bytes()[0]).collect();
        for (len, memory, disk) in
            [(LARGE - 1, 0, 0), (LARGE, LARGE, 0), (bytes.len(), 0, bytes.len())]
        {
            let mut draft = Draft::new(&buffers, 0);
            bytes[..len].chunks(100_000).for_each(|piece| draft.append(piece).unwrap());
            let item = draft.finish().unwrap();
            assert!(item.data() == &bytes[..len]);
            assert_eq!((buffers.memory.used(), buffers.disk.used()), (memory, disk));
        }
        assert!(matches!(buffers.copy_of(&vec![0; 9 * LARGE]), Err(NoRoom::Ever(_))));
        assert_eq!((buffers.memory.used(), buffers.disk.used()), (0, 0));
    }

    #[test]
    fn a_reused_buffer_shows_nothing_of_its_last_item() {
        let (buffers, page) = (buffers(64 * LARGE, 0), page_size());
        let address = buffers.copy_of(&vec![1; LARGE + page]).unwrap().data().as_ptr();
        let item = buffers.copy_of(&vec![2; LARGE + 1]).unwrap();
        assert_eq!(item.data().as_ptr(), address);
        let mut last_page = vec![1; page];
        let file = item.place().unwrap().buffer.file().unwrap();
        file.read_exact_at(&mut last_page, LARGE as u64).unwrap();
        assert!(last_page[0] == 2 && last_page[1..] == vec![0; page - 1]);
    }

    #[test]
    fn a_spill_copies_from_the_start_after_one_that_has_failed() {
        let bytes: Vec<u8> = (0..6 * LARGE).map(|at| (at % 251).to_le_bytes()[0]).collect();
        let mut draft = Draft::new(&buffers(4 * LARGE, 8 * LARGE), 0);
        draft.append(&bytes[..LARGE]).unwrap();
        // As a copy leaves it that the disk has had no room for.
        draft.file().unwrap().seek(io::SeekFrom::Start(1000)).unwrap();
        draft.append(&bytes[LARGE..]).unwrap();
        assert!(draft.finish().unwrap().data() == &bytes[..]);
    }

    #[test]
    fn an_item_is_whole_across_the_end_of_its_huge_pages() {
        let bytes: Vec<u8> = (0..2 * HUGE + LARGE).map(|at| (at % 251).to_le_bytes()[0]).collect();
        let mut draft = Draft::new(&buffers(16 * HUGE, 0), bytes.len());
        draft.append(&bytes[..HUGE + 1]).unwrap();
        bytes[HUGE + 1..].chunks(300_000).for_each(|piece| draft.append(piece).unwrap());
        assert!(draft.finish().unwrap().data() == &bytes[..]);
    }

    #[test]
    fn a_disk_that_refuses_is_named_as_the_cause() {
        let buffers =
            Buffers::new(Budget::new(LARGE), Budget::new(LARGE), Some("/dev/full".into()));
        let _in_the_last_quarter = buffers.copy_of(&vec![0; LARGE]).unwrap();
        let error = buffers.copy_of(&vec![0; LARGE]).unwrap_err();
        assert!(error.to_string().contains("cannot be written to the worker's disk"), "{error}");
        assert_eq!(buffers.disk.used(), 0);
    }
}
