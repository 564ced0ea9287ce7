//! Computes a context's memory layout, from a binary and its settings.

use std::ops::Range;

use dandelion_abi::PAGE;
use dandelion_abi::layout::{Layout, MAX_MEMORY, MAX_SEGMENTS, MAX_SETS, READ, Segment, WRITE};
use dandelion_abi::program::{
    DETERMINISTIC, FIXED_HASH_KEYS, FROZEN, IS_RUNTIME, Implicit, JOINS_BYTES, JOINS_LINES, PAUSES,
    SHARES_START_UP,
};

use super::{Binary, ImageError};
use crate::chunks::{Chunks, MAX_CHUNKS};

/// The stack is a quarter of a call's memory, up to this.
const MAX_STACK: usize = 8 << 20;

/// Unmapped addresses around the stack, which do not count as memory.
const GUARD: usize = 1 << 20;

/// The smallest heap, which is large enough for the tables of any interface.
pub(super) const MIN_HEAP: usize = 8 * PAGE;

/// How a function is called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interface {
    /// The names of its input sets.
    pub inputs: Vec<String>,
    /// The names of its output sets.
    pub outputs: Vec<String>,
    /// The limit on its image, inputs, heap and stack together.
    pub memory: usize,
    /// The exit codes that count as success.
    pub ok_exit: Vec<u8>,
    /// A program's arguments, from the one that is its name. None holds a NUL.
    pub arguments: Vec<String>,
    /// A program's environment, as `NAME=value`. None holds a NUL.
    pub environment: Vec<String>,
    /// How a program reads several items on its standard input. Without it, they are an error.
    pub join: Option<Join>,
    /// Whether a program's calls start from a snapshot.
    pub snapshot: bool,
    /// Where a program's clock and random bytes come from.
    pub determinism: Determinism,
    /// Whether the keys of its hash maps are constants, even if its other random bytes are real.
    pub has_fixed_hash_keys: bool,
    /// What it may do before its snapshot.
    pub start_up: StartUp,
    /// The implicit inputs of its start-up.
    pub deployment: Implicit,
    /// Whether its data capability covers every context of its engine. This is only for the negative
    /// control of the isolation self-test, in which an access that is otherwise refused must succeed.
    pub is_unbounded: bool,
}

/// Where a program's clock and random bytes come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Determinism {
    /// From the implicit inputs of each call.
    #[default]
    Off,
    /// The clock starts at 2000-01-01, and random bytes derive from the input sets.
    On,
    /// The same with a clock that stands still, as in the durable runs of the first release.
    Frozen,
}

/// What a program may do before its snapshot. It never reads an input there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StartUp {
    /// It reads neither the clock nor random bytes.
    #[default]
    Plain,
    /// It is an interpreter, which may read those of its deployment until it begins its script.
    Runtime,
    /// So may the script, since the interpreter reseeds its generators in each call.
    Script,
}

/// How several items become one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Join {
    /// Each ends in a newline.
    Lines,
    /// As they are.
    Bytes,
}

/// Whole pages with the same rights.
#[derive(Clone, Debug)]
pub(super) struct Part {
    pub range: Range<usize>,
    pub rights: usize,
    /// `false` for writable pages that are all zeros.
    pub has_contents: bool,
}

/// The layout with the binary moved up by `shift`, and the length of the image. `archives` are the
/// lengths of a program's files.
pub(super) fn lay_out(
    binary: &Binary<'_>,
    interface: &Interface,
    archives: &[usize],
    shift: usize,
) -> Result<(Layout, usize), ImageError> {
    let Interface { inputs, outputs, memory, .. } = interface;
    let (mut image, mut parts, memory) =
        (binary.span(), binary.parts.clone(), memory / PAGE * PAGE);
    if binary.program.is_some() {
        let range = image.end
            ..image.end
                + manifest(binary, interface, &Layout::default(), 0).len().next_multiple_of(PAGE);
        image.end = range.end;
        parts.push(Part { range, rights: READ, has_contents: true });
    }
    let stack = (memory / 4 / PAGE * PAGE).min(MAX_STACK);
    if interface.memory > MAX_MEMORY {
        return Err(ImageError::TooMuchMemory);
    } else if image.len() + MIN_HEAP + stack > memory {
        let least = image.len() + MIN_HEAP;
        let needed = (least + least.div_ceil(3).min(MAX_STACK)).next_multiple_of(1 << 20);
        return Err(ImageError::TooLittleMemory { image: image.len(), memory, needed });
    } else if inputs.len().max(outputs.len()) > MAX_SETS {
        return Err(ImageError::TooManySets);
    }

    let moved = |address: usize| address.wrapping_add(shift);
    let is_starter = binary.program.is_some() && interface.snapshot;
    let mut layout = Layout {
        entry: moved(binary.entry),
        system_data: moved(binary.system_data),
        stderr: binary.stderr.map_or(0, moved),
        system_call: binary.program.map_or(0, |program| moved(program.system_call)),
        is_starter: is_starter.into(),
        memory,
        input_count: inputs.len(),
        output_count: outputs.len(),
        names_len: inputs.iter().chain(outputs).map(|name| 1 + name.len()).sum(),
        heap: parts.len(),
        ..Layout::default()
    };
    // A starter succeeds only by pausing for its snapshot.
    layout.accept(if is_starter { &[] } else { &interface.ok_exit });

    let heap_end = image.start + memory - stack;
    let zeros = [image.end..heap_end, heap_end + GUARD..heap_end + GUARD + stack];
    parts.extend(zeros.map(|range| Part { range, rights: READ | WRITE, has_contents: false }));
    parts.iter_mut().for_each(|part| part.range = moved(part.range.start)..moved(part.range.end));
    let len = arrange(&mut layout, &parts)?;

    let mut next = layout.span().end + GUARD;
    for (place, &len) in layout.archive_table.iter_mut().zip(archives) {
        *place = [next, len.next_multiple_of(PAGE)];
        next += place[1];
    }
    Ok((layout, len))
}

/// Makes `parts` the segments of `layout`, and returns the length of the image.
pub(super) fn arrange(layout: &mut Layout, parts: &[Part]) -> Result<usize, ImageError> {
    if parts.len() > MAX_SEGMENTS {
        return Err(ImageError::TooManySegments);
    }
    (layout.segment_count, layout.segment_table) = (parts.len(), Default::default());
    let mut len = (size_of::<Layout>() + layout.names_len).next_multiple_of(PAGE);
    for (segment, Part { range, rights, has_contents }) in
        layout.segment_table.iter_mut().zip(parts)
    {
        let contents = if *has_contents { len } else { 0 };
        len += if *has_contents { range.len() } else { 0 };
        *segment = Segment {
            start: range.start,
            end: range.end,
            rights: *rights,
            contents,
            ..Segment::default()
        };
    }
    let mut chunks = 0;
    for index in 0..parts.len() {
        let segment = layout.segment_table[index];
        let chunk_count =
            if segment.is_writable() { Chunks::of(layout, &segment).count() } else { 0 };
        layout.segment_table[index] = Segment { first_chunk: chunks, chunk_count, ..segment };
        chunks += chunk_count;
    }
    if chunks <= MAX_CHUNKS { Ok(len) } else { Err(ImageError::TooManySegments) }
}

/// The settings with which the library OS starts a program. They lie right after the library OS, and their
/// addresses are offsets from there. A bare function has none.
pub(super) fn manifest(
    binary: &Binary<'_>,
    interface: &Interface,
    layout: &Layout,
    shift: usize,
) -> Vec<u8> {
    let Some(program) = binary.program else { return Vec::new() };
    let Interface { inputs, outputs, arguments, environment, join, snapshot, .. } = interface;
    let distance = |linked: usize| linked.wrapping_sub(binary.span().end);
    let join = join.map_or(0, |join| if join == Join::Lines { JOINS_LINES } else { JOINS_BYTES });
    let determinism = match interface.determinism {
        Determinism::Off if interface.has_fixed_hash_keys => FIXED_HASH_KEYS,
        Determinism::Off => 0,
        Determinism::On => DETERMINISTIC,
        Determinism::Frozen => DETERMINISTIC | FROZEN,
    };
    let start_up = match interface.start_up {
        StartUp::Plain => 0,
        StartUp::Runtime => IS_RUNTIME,
        StartUp::Script => IS_RUNTIME | SHARES_START_UP,
    };
    let flags = join | determinism | start_up | if *snapshot { PAUSES } else { 0 };
    let lists = [inputs, outputs, arguments, environment];
    let words = [distance(program.entry), distance(program.headers), program.header_count, flags]
        .into_iter()
        .chain(lists.map(Vec::len))
        .chain(
            layout
                .archive_table
                .iter()
                .flat_map(|&[start, len]| [distance(start.wrapping_sub(shift)), len]),
        );
    let strings = lists.into_iter().flatten().flat_map(|text| text.bytes().chain([0]));
    words.flat_map(usize::to_le_bytes).chain(strings).collect()
}
