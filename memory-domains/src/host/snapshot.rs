//! Turns the memory of a paused program into the image that its calls start from.

use std::ops::Range;

use dandelion_abi::PAGE;
use dandelion_abi::layout::{Layout, Segment};
use dandelion_abi::tables::SystemData;

use super::plan::{MIN_HEAP, Part, arrange};
use super::{Image, ImageError};

/// Zeros after the last byte in use are still tracked by the page, for this far. An allocator has
/// usually set them aside, and a call touches a few here and there.
const SLACK: usize = 1 << 20;

/// The chunks that a program had opened when it paused, each with its address.
struct Capture<'a> {
    chunks: Vec<(usize, &'a [u8])>,
}

impl Image {
    /// The image of a context of `self` in which `chunks` had been opened. Each is given by the
    /// number of its first page, and may be empty if it is all zeros.
    pub fn snapshot<'a>(
        &self,
        chunks: impl Iterator<Item = (u32, &'a [u8])>,
        ok_exit: &[u8],
    ) -> Result<Self, ImageError> {
        let before = self.layout();
        let place =
            |(page, bytes): (u32, &'a [u8])| (before.span().start + page as usize * PAGE, bytes);
        let capture = Capture { chunks: chunks.map(place).collect() };

        let mut system_data = [0; SystemData::SIZE];
        capture.copy(before.system_data, &mut system_data);
        let (heap, used) =
            (before.heap(), SystemData::read(&system_data).unwrap_or_default().heap_start);
        let used = used.clamp(heap.start, heap.end).next_multiple_of(PAGE);
        if heap.end - used < MIN_HEAP {
            return Err(ImageError::FullAtStart);
        }

        let (mut parts, mut heap_index) = (Vec::new(), 0);
        for (index, segment) in before.segments().iter().enumerate() {
            let end = if index == before.heap { used } else { segment.end };
            let filled = capture.extent(segment.start..end);
            let filled = match index.cmp(&before.heap) {
                _ if segment.contents != 0 => segment.range(),
                std::cmp::Ordering::Greater => filled.start..end,
                _ => segment.start..end.min(filled.end.max(segment.start) + SLACK),
            };
            let ranges = [
                (segment.start..filled.start, false),
                (filled.clone(), true),
                (filled.end..end, false),
            ];
            let part = |(range, has_contents)| Part { range, rights: segment.rights, has_contents };
            parts.extend(ranges.into_iter().map(part).filter(|part| !part.range.is_empty()));
            if index == before.heap {
                heap_index = parts.len();
                parts.push(part((used..segment.end, false)));
            }
        }

        let mut layout = Layout { is_starter: 0, heap: heap_index, ..before.clone() };
        layout.accept(ok_exit);
        let mut bytes = vec![0; arrange(&mut layout, &parts)?];
        let original = self.bytes()?;
        let names = size_of::<Layout>()..size_of::<Layout>() + layout.names_len;
        bytes[names.clone()].copy_from_slice(&original[names]);
        for Segment { start, end, contents, .. } in
            layout.segments().iter().copied().filter(|segment| segment.contents != 0)
        {
            let pages = &mut bytes[contents..][..end - start];
            if let Some(old) =
                before.segments().iter().find(|old| old.start == start && old.contents != 0)
            {
                pages.copy_from_slice(&original[old.contents..][..end - start]);
            }
            capture.copy(start, pages);
        }
        self.successor(layout, bytes)
    }
}

impl Capture<'_> {
    /// Lays what was captured at `start` over `memory`.
    fn copy(&self, start: usize, memory: &mut [u8]) {
        self.chunks
            .iter()
            .for_each(|&(address, bytes)| super::overlay(start, memory, address, bytes));
    }

    /// From the first to the last page in `range` that is not all zeros. If there is none, it starts
    /// at the end of `range` and ends at its start.
    fn extent(&self, range: Range<usize>) -> Range<usize> {
        let pages = self
            .chunks
            .iter()
            .flat_map(|&(start, bytes)| (start..).step_by(PAGE).zip(bytes.chunks(PAGE)));
        let used = pages.filter(|(address, page)| range.contains(address) && *page != [0; PAGE]);
        used.fold(range.end..range.start, |all, (address, _)| {
            all.start.min(address)..all.end.max(address + PAGE)
        })
    }
}
