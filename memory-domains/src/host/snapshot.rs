//! Turns the memory of a paused program into the image that its calls start from.
//!
//! All of that memory is untrusted, and so is the table of mappings in it. They can choose any contents and any
//! code for the snapshot, as the author of a binary can. So its code is scanned as it will be mapped.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use dandelion_abi::PAGE;
use dandelion_abi::layout::{
    EXECUTE, IMAGE, Layout, MAX_SEGMENTS, READ, Segment, WRITE, ZEROS, segment_at,
};
use dandelion_abi::paging::{Mapping, Paging, RIGHTS, SEALED};
use dandelion_abi::tables::SystemData;

use super::plan::{MIN_HEAP, arrange, segment};
use super::{
    Image, ImageError, Interface, Machine, SnapshotNote, SnapshotPages, WritableCode, scan,
};

/// Shorter stretches of zeros stay in the image, since each segment costs a mapping. The larger limits are for a
/// program that would otherwise have too many segments.
const SHORTEST_GAPS: [usize; 3] = [32 * PAGE, 512 * PAGE, 16_384 * PAGE];

/// The most mappings that are read.
const MAX_MAPPINGS: usize = 1 << 16;

/// How many times over a snapshot may map its archives. Their pages are not memory, but each mapping is scanned, and
/// takes page tables or, on `cheri`, a copy. A dynamic linker maps a library at most twice, beside the archive itself.
const MAX_VIEWS: usize = 4;

/// The memory of a program that has paused.
struct Memory<'a> {
    starter: &'a Image,
    /// The bytes of the starter's image.
    original: Vec<u8>,
    /// The pages that it has written, by their addresses.
    written: BTreeMap<usize, &'a [u8; PAGE]>,
}

impl Image {
    /// The image of a context of `self` in which `pages` have been written. Each piece is given by the number of
    /// its first page. `store` may put it in a file, from which it is then mapped.
    pub fn snapshot<'a>(
        &'a self,
        pages: impl Iterator<Item = (u32, &'a [u8])>,
        interface: &Interface,
        store: impl FnOnce(&[u8], &SnapshotNote) -> Option<SnapshotPages>,
    ) -> Result<Self, ImageError> {
        let before = self.layout();
        let place = |(first, bytes): (u32, &'a [u8])| {
            (before.span().start + first as usize * PAGE..).step_by(PAGE).zip(bytes.as_chunks().0)
        };
        let mut original = vec![0; self.addresses().len()];
        self.read(&mut original)?;
        let memory = Memory { starter: self, original, written: pages.flat_map(place).collect() };

        let used = SystemData::read(&memory.read(before.system_data, SystemData::SIZE))
            .unwrap_or_default()
            .heap_start;
        let used = used.clamp(before.heap().start, before.heap().end);
        let used = used.next_multiple_of(before.page_size());
        let is_sealed = self.facts().is_dynamic && interface.writable_code != WritableCode::Always;
        let mappings = memory.mappings();
        let plans =
            SHORTEST_GAPS.iter().map(|&gap| memory.segments(&mappings, used, is_sealed, gap));
        let mut segments = plans
            .into_iter()
            .find(|it| it.len() <= MAX_SEGMENTS)
            .ok_or(ImageError::TooManySegments)?;

        let mapped = |segments| total(segments, |it| it.archive().is_some());
        if mapped(&segments) > MAX_VIEWS * mapped(self.segments()) {
            return Err(ImageError::TooMuchMapped);
        }
        let filled = |segments| total(segments, |it| it.source == IMAGE);
        let room = (before.room + filled(self.segments()))
            .saturating_sub(filled(&segments))
            .min(before.room);
        if room.min(before.heap().end - used) < MIN_HEAP {
            return Err(ImageError::FullAtStart);
        }
        let mut layout =
            Layout { is_starter: 0, room, heap: [used, before.heap().end], ..before.clone() };
        layout.accept(&interface.ok_exit);
        let mut bytes = vec![0; arrange(&mut layout, &mut segments)?];
        bytes[layout.names_offset()..][..layout.names_len]
            .copy_from_slice(&memory.original[before.names_offset()..][..layout.names_len]);
        for segment in segments.iter().filter(|segment| segment.source == IMAGE) {
            let pages = bytes[segment.offset..][..segment.range().len()].as_chunks_mut().0;
            for (page, address) in pages.iter_mut().zip(segment.range().step_by(PAGE)) {
                memory.page(address).into_iter().for_each(|contents| *page = *contents);
            }
        }
        let may_share = self.facts().machine == Machine::X86_64
            && self.binary_facts().unshareable.is_none()
            && segments.iter().all(|segment| segment.rights & (WRITE | EXECUTE) != WRITE | EXECUTE);
        let objection = if may_share { self.scan(&segments, &bytes)? } else { None };
        self.successor((layout, segments), bytes, objection, store)
    }

    /// Looks in the code of `segments` for an instruction that changes protection keys.
    fn scan(&self, segments: &[Segment], image: &[u8]) -> io::Result<Option<String>> {
        const PIECE: usize = 256 << 10;
        // An instruction may span two pieces, or two segments, so the last bytes of one go before the next.
        const OVERLAP: usize = 3;
        let (mut buffer, mut end) = (Vec::new(), 0);
        for segment in segments.iter().filter(|segment| segment.rights & EXECUTE != 0) {
            for start in segment.range().step_by(PIECE) {
                buffer.drain(..buffer.len().saturating_sub(if start == end { OVERLAP } else { 0 }));
                end = segment.end.min(start + PIECE);
                let (kept, offset) = (buffer.len(), segment.offset + (start - segment.start));
                buffer.resize(kept + end - start, 0);
                match segment.archive().map(|index| &self.archives()[index]) {
                    None => buffer[kept..].copy_from_slice(&image[offset..][..end - start]),
                    Some(file) => {
                        // Its last page ends in zeros.
                        let left = file.metadata()?.len().saturating_sub(offset as u64);
                        let len = usize::try_from(left).unwrap_or(PIECE).min(end - start);
                        file.read_exact_at(&mut buffer[kept..][..len], offset as u64)?;
                    }
                }
                if let Some(hit) = scan::key_changes(&buffer).next() {
                    return Ok(Some(format!(
                        "a library that it loads holds the bytes of `{}`",
                        hit.instruction
                    )));
                }
            }
        }
        Ok(None)
    }
}

/// The length of the `segments` that count.
fn total(segments: &[Segment], counts: fn(&Segment) -> bool) -> usize {
    segments.iter().filter(|it| counts(it)).map(|it| it.range().len()).sum()
}

impl Memory<'_> {
    /// The page at `address`, unless it is zeros that were never written, or a part of an archive.
    fn page(&self, address: usize) -> Option<&[u8; PAGE]> {
        let segment = self.starter.segments()[segment_at(self.starter.segments(), address)?];
        let original = || {
            let offset =
                (segment.source == IMAGE).then(|| segment.offset + (address - segment.start))?;
            self.original[offset..].first_chunk()
        };
        self.written.get(&address).copied().filter(|_| segment.is_writable()).or_else(original)
    }

    fn read(&self, address: usize, len: usize) -> Vec<u8> {
        let pages = (address / PAGE * PAGE..address.saturating_add(len)).step_by(PAGE);
        let bytes = pages.flat_map(|page| self.page(page).unwrap_or(&[0; PAGE]));
        bytes.skip(address % PAGE).take(len).copied().collect()
    }

    /// The program's mappings, less any that are out of order or not whole pages.
    fn mappings(&self) -> Vec<Mapping> {
        let paging = Paging::read(&self.read(self.starter.layout().libos.paging, Paging::SIZE))
            .unwrap_or_default();
        let table = self.read(paging.mappings, paging.count.min(MAX_MAPPINGS) * Mapping::SIZE);
        let (mut mappings, page) = (Vec::<Mapping>::new(), self.starter.layout().page_size());
        for it in table.chunks(Mapping::SIZE).filter_map(Mapping::read) {
            let is_in_order =
                mappings.last().is_none_or(|last| last.end <= it.start) && it.start < it.end;
            if is_in_order && (it.start | it.end | it.source).is_multiple_of(page) {
                mappings.push(it);
            }
        }
        mappings
    }

    /// The snapshot's segments, with the heap in use up to `used`.
    fn segments(
        &self,
        mappings: &[Mapping],
        used: usize,
        is_sealed: bool,
        gap: usize,
    ) -> Vec<Segment> {
        let (layout, mut all) = (self.starter.layout(), Segments(Vec::new()));
        for &old in self.starter.segments() {
            let rights = old.rights & if is_sealed { !EXECUTE } else { !0 };
            if !old.is_writable() {
                all.add(old);
            } else if layout.libos.own().contains(&old.start) {
                let end = if old.range() == layout.heap() { used } else { old.end };
                self.add_data(&mut all, &old, old.start..end, [rights, READ], gap);
                all.add(segment(end..old.end, rights, ZEROS));
            } else {
                let mut next = old.start;
                let first = mappings.partition_point(|mapping| mapping.end <= old.start);
                for mapping in
                    mappings[first..].iter().take_while(|mapping| mapping.start < old.end)
                {
                    let range = mapping.start.max(old.start)..mapping.end.min(old.end);
                    all.add(segment(next..range.start, rights, ZEROS));
                    next = range.end;
                    if mapping.flags & SEALED != 0 {
                        all.add(self.sealed(mapping, range));
                    } else {
                        let closed_rights = mapping.flags & RIGHTS & rights & !WRITE;
                        self.add_data(&mut all, &old, range, [rights, closed_rights], gap);
                    }
                }
                all.add(segment(next..old.end, rights, ZEROS));
            }
        }
        all.0
    }

    /// The read-only segment for `range` of `mapping`: the pages of the archive that it shows, or else a copy.
    fn sealed(&self, mapping: &Mapping, range: Range<usize>) -> Segment {
        let copy = segment(range.clone(), READ | mapping.flags & EXECUTE, IMAGE);
        let shown = || {
            let source = mapping
                .source
                .checked_add(range.start - mapping.start)
                .filter(|_| mapping.source != 0)?;
            let file = self.starter.segments()[segment_at(self.starter.segments(), source)?];
            let fits = file.archive().is_some() && range.len() <= file.end - source;
            fits.then(|| Segment {
                source: file.source,
                offset: file.offset + (source - file.start),
                ..copy
            })
        };
        shown().unwrap_or(copy)
    }

    /// Adds `range` of the writable segment `old`, with each stretch of at least `gap` zeros left out of the image.
    fn add_data(
        &self,
        all: &mut Segments,
        old: &Segment,
        range: Range<usize>,
        [rights, closed_rights]: [usize; 2],
        gap: usize,
    ) {
        let filled = |range| Segment { closed_rights, ..segment(range, rights, IMAGE) };
        // A guard page must not take memory, nor join its neighbours.
        let gap = if closed_rights == 0 { PAGE } else { gap };
        let (mut start, mut end) = (range.start, range.start);
        if old.source == ZEROS {
            let size = self.starter.layout().page_size();
            let written = self.written.range(range.clone()).map(|(&page, _)| page / size * size);
            for page in written.chain([range.end]) {
                if page.saturating_sub(end) >= gap {
                    all.add(filled(start..end));
                    all.add(segment(end..page, rights, ZEROS));
                    start = page;
                }
                end = page + size;
            }
        }
        all.add(filled(start..range.end));
    }
}

struct Segments(Vec<Segment>);

impl Segments {
    /// Adds a segment, or extends the last one if that is alike.
    fn add(&mut self, new: Segment) {
        let kind = |it: &Segment| (it.rights, it.closed_rights, it.source);
        let continues = |last: &Segment| {
            let follows =
                last.archive().is_none() || last.offset + last.range().len() == new.offset;
            last.end == new.start && kind(last) == kind(&new) && follows
        };
        match self.0.last_mut() {
            _ if new.range().is_empty() => {}
            Some(last) if continues(last) => last.end = new.end,
            _ => self.0.push(new),
        }
    }
}
