//! A binary made ready to map: its [`Layout`], its sets' names, then the pages of its segments.

use std::io;
use std::ops::Range;

use dandelion_abi::layout::{Layout, MAX_MEMORY, MAX_SEGMENTS, MAX_SETS, READ, Segment, WRITE};
use dandelion_abi::{PAGE, WORD};
use dandelion_data::units::Size;

use super::pool::Lease;
use super::{Binary, Facts};
use crate::chunks::{Chunks, MAX_CHUNKS};

/// The stack is a quarter of a call's memory, up to this.
const MAX_STACK: usize = 8 << 20;

/// Unmapped addresses between heap and stack, which do not count as memory.
const GUARD: usize = 1 << 20;

/// The least heap worth having, enough for the tables of any interface.
const MIN_HEAP: usize = 8 * PAGE;

/// At this rate, a budget of 8 GiB is used up before the arena is.
const ADDRESSES_PER_BYTE: usize = 8192;

/// How a function is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// The names of its input sets.
    pub inputs: Vec<String>,
    /// The names of its output sets.
    pub outputs: Vec<String>,
    /// The limit on its image, inputs, heap and stack together.
    pub memory: usize,
    /// The exit codes that count as success.
    pub ok_exit: Vec<u8>,
}

/// Why a binary and an interface do not make an image.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum ImageError {
    #[error(
        "its code and data take {}, which leaves no room for a heap in {}; raise `memory` to {} or more",
        Size::of(*.image), Size::of(*.memory), Size::of(*.needed)
    )]
    TooLittleMemory { image: usize, memory: usize, needed: usize },
    #[error("`memory` is over the limit of {}", Size::of(MAX_MEMORY))]
    TooMuchMemory,
    #[error("it has more than {MAX_SETS} inputs or outputs, or one with too long a name")]
    TooManySets,
    #[error("it has too many writable segments; link it with a standard linker script")]
    TooManySegments,
    #[error("the image pool failed: {0}")]
    Pool(#[from] io::Error),
}

/// A function's pristine memory, in the image pool until dropped.
#[derive(Debug)]
pub struct Image {
    lease: Lease,
    layout: Layout,
    facts: Facts,
    shift: usize,
}

impl Image {
    /// Checks that [`Image::load`] can only fail for want of resources.
    pub fn check(binary: &Binary<'_>, interface: &Interface) -> Result<(), ImageError> {
        lay_out(binary, interface, 0).map(drop)
    }

    /// Builds the image in the pool. The same `seed` gives it the same addresses, if they are free.
    pub fn load(
        binary: &Binary<'_>,
        interface: &Interface,
        seed: usize,
    ) -> Result<Self, ImageError> {
        let (unmoved, len) = lay_out(binary, interface, 0)?;
        let span = unmoved.span();
        let mut lease = Lease::new(if binary.is_movable { len + span.len() } else { len }, seed)?;
        // Right after its image, with which it then shares page tables.
        let start = if binary.is_movable { lease.addresses().start + len } else { span.start };
        let shift = start.wrapping_sub(span.start);
        let (layout, _) = lay_out(binary, interface, shift)?;

        let mut bytes = Vec::with_capacity(len);
        bytes.extend(layout.words().flat_map(usize::to_le_bytes));
        for name in interface.inputs.iter().chain(&interface.outputs) {
            bytes.push(name.len().try_into().map_err(|_| ImageError::TooManySets)?);
            bytes.extend(name.as_bytes());
        }
        bytes.resize(len, 0);
        for segment in layout.segments().iter().filter(|segment| segment.contents != 0) {
            let pages = &mut bytes[segment.contents..][..segment.range().len()];
            binary.copy(segment.start.wrapping_sub(shift), pages, shift);
        }
        lease.fill(&bytes)?;
        Ok(Self { lease, layout, facts: binary.facts(), shift })
    }

    /// What lies where in its contexts.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The facts about exactly these bytes, whatever was on record.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// Where an engine maps it.
    pub fn addresses(&self) -> Range<usize> {
        self.lease.addresses()
    }

    /// What it counts for in a budget of bytes. Its addresses count too, since they are finite.
    pub fn cost(&self) -> usize {
        self.addresses().len() + self.layout.span().len() / ADDRESSES_PER_BYTE
    }

    /// Where it lies in the pool's file.
    pub fn file_range(&self) -> Range<usize> {
        self.lease.file_range()
    }

    /// What the linker called `address`, if it lies in the binary's own segments.
    pub fn link_address(&self, address: usize) -> Option<usize> {
        let own = self.layout.span().start..self.layout.heap().start;
        own.contains(&address).then(|| address.wrapping_sub(self.shift))
    }
}

/// The layout with the binary moved up by `shift`, and the length of the image.
fn lay_out(
    binary: &Binary<'_>,
    interface: &Interface,
    shift: usize,
) -> Result<(Layout, usize), ImageError> {
    let Interface { inputs, outputs, memory, ok_exit } = interface;
    let (image, memory) = (binary.span(), memory / PAGE * PAGE);
    let stack = (memory / 4 / PAGE * PAGE).min(MAX_STACK);
    if memory > MAX_MEMORY {
        return Err(ImageError::TooMuchMemory);
    } else if image.len() + MIN_HEAP + stack > memory {
        let least = image.len() + MIN_HEAP;
        let needed = (least + least.div_ceil(3).min(MAX_STACK)).next_multiple_of(1 << 20);
        return Err(ImageError::TooLittleMemory { image: image.len(), memory, needed });
    } else if inputs.len().max(outputs.len()) > MAX_SETS {
        return Err(ImageError::TooManySets);
    } else if binary.runs.len() + 2 > MAX_SEGMENTS {
        return Err(ImageError::TooManySegments);
    }

    let moved = |address: usize| address.wrapping_add(shift);
    let mut layout = Layout {
        entry: moved(binary.entry),
        system_data: moved(binary.system_data),
        stderr: binary.stderr.map_or(0, moved),
        memory,
        input_count: inputs.len(),
        output_count: outputs.len(),
        names_len: inputs.iter().chain(outputs).map(|name| 1 + name.len()).sum(),
        heap: binary.runs.len(),
        segment_count: binary.runs.len() + 2,
        ..Layout::default()
    };
    for &code in ok_exit {
        layout.ok_exit[usize::from(code) / (8 * WORD)] |= 1 << (usize::from(code) % (8 * WORD));
    }

    let mut len = (size_of::<Layout>() + layout.names_len).next_multiple_of(PAGE);
    let heap_end = image.start + memory - stack;
    let zeros = [image.end..heap_end, heap_end + GUARD..heap_end + GUARD + stack];
    let runs = binary.runs.iter().map(|run| (run.range.clone(), run.rights, run.has_contents));
    let all = runs.chain(zeros.map(|range| (range, READ | WRITE, false)));
    for (segment, (range, rights, has_contents)) in layout.segment_table.iter_mut().zip(all) {
        let contents = if has_contents { len } else { 0 };
        len += if has_contents { range.len() } else { 0 };
        *segment = Segment {
            start: moved(range.start),
            end: moved(range.end),
            rights,
            contents,
            ..Segment::default()
        };
    }
    number_chunks(&mut layout)?;
    Ok((layout, len))
}

fn number_chunks(layout: &mut Layout) -> Result<(), ImageError> {
    let mut total = 0;
    for index in 0..layout.segment_count {
        let segment = layout.segment_table[index];
        let chunk_count =
            if segment.is_writable() { Chunks::of(layout, &segment).count() } else { 0 };
        layout.segment_table[index] = Segment { first_chunk: total, chunk_count, ..segment };
        total += chunk_count;
    }
    if total <= MAX_CHUNKS { Ok(()) } else { Err(ImageError::TooManySegments) }
}
