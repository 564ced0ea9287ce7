//! Turns the memory of a paused program into the image that its calls start from.

use std::cmp::Reverse;
use std::ops::Range;

use dandelion_abi::PAGE;
use dandelion_abi::layout::{Layout, Segment};
use dandelion_abi::tables::SystemData;

use super::plan::{MIN_HEAP, Part, arrange};
use super::{Image, ImageError};

/// Zeros after the last byte in use are still tracked by the page, for this far. An allocator has
/// usually reserved them, and a call touches a few here and there.
const SLACK: usize = 1 << 20;

/// How many long runs of zeros, such as a large array that is still empty, are left out of a segment.
const MAX_GAPS: usize = 3;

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

        let mut layout = Layout { is_starter: 0, ..before.clone() };
        layout.accept(ok_exit);
        let mut plan = |gaps| {
            let parts;
            (parts, layout.heap) = capture.parts(before, used, gaps);
            arrange(&mut layout, &parts)
        };
        let mut bytes = vec![0; plan(MAX_GAPS).or_else(|_| plan(0))?];
        let mut original = vec![0; self.addresses().len()];
        self.read(&mut original)?;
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
    /// Copies the captured bytes into `memory`, whose address is `start`.
    fn copy(&self, start: usize, memory: &mut [u8]) {
        self.chunks
            .iter()
            .for_each(|&(address, bytes)| super::overlay(start, memory, address, bytes));
    }

    /// The snapshot's segments, with the heap in use up to `used`, and which of them is the new heap.
    fn parts(&self, before: &Layout, used: usize, gaps: usize) -> (Vec<Part>, usize) {
        let (mut parts, mut heap_index) = (Vec::new(), 0);
        for (index, segment) in before.segments().iter().enumerate() {
            let all = segment.start..if index == before.heap { used } else { segment.end };
            let zeros = if segment.contents != 0 {
                Vec::new()
            } else if index > before.heap {
                let first = self.used_pages(&all).min().unwrap_or(all.end);
                std::iter::once(all.start..first).collect()
            } else {
                self.unused(&all, gaps)
            };
            let mut add = |range: Range<usize>, has_contents| {
                let part = Part { range, rights: segment.rights, has_contents };
                parts.extend(Some(part).filter(|part| !part.range.is_empty()));
            };
            let mut next = all.start;
            for range in zeros {
                add(next..range.start, true);
                next = range.end;
                add(range, false);
            }
            add(next..all.end, true);
            if index == before.heap {
                add(used..segment.end, false);
                heap_index = parts.len() - 1;
            }
        }
        (parts, heap_index)
    }

    /// The longest `gaps` runs of zeros inside `range`, and the one at its end, less their [`SLACK`].
    fn unused(&self, range: &Range<usize>, gaps: usize) -> Vec<Range<usize>> {
        let mut pages: Vec<_> = self.used_pages(range).collect();
        pages.sort_unstable();
        let (mut runs, mut next) = (Vec::new(), range.start + SLACK);
        for page in pages {
            runs.extend(Some(next..page).filter(|run| run.len() >= SLACK));
            next = page + PAGE + SLACK;
        }
        runs.sort_by_key(|run| Reverse(run.len()));
        runs.truncate(gaps);
        runs.sort_by_key(|run| run.start);
        runs.push(next.min(range.end)..range.end);
        runs
    }

    /// The addresses of the pages in `range` that are not all zeros.
    fn used_pages(&self, range: &Range<usize>) -> impl Iterator<Item = usize> {
        let pages = self
            .chunks
            .iter()
            .flat_map(|&(start, bytes)| (start..).step_by(PAGE).zip(bytes.chunks(PAGE)));
        pages
            .filter(|(address, page)| range.contains(address) && *page != [0; PAGE])
            .map(|(address, _)| address)
    }
}
