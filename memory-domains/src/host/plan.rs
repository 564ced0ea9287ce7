//! Computes a context's memory layout, from a binary and its settings.

use std::ops::Range;

use dandelion_abi::layout::{
    ARENA, EXECUTE, FIRST_ARCHIVE, IMAGE, Layout, Libos, MAX_MEMORY, MAX_SEGMENTS, MAX_SETS, READ,
    Segment, WRITE, ZEROS,
};
use dandelion_abi::program::MAX_FILES;
use dandelion_abi::{HUGE, MAX_PAGE, PAGE};

use super::binary::Part;
use super::manifest::{Places, manifest};
use super::{Binary, ImageError, Interface, WritableCode};

/// The stack is a quarter of a call's memory, up to this.
const MAX_STACK: usize = 8 << 20;

/// Unmapped addresses around the stack, which do not count as memory.
const GUARD: usize = 1 << 20;

/// The smallest heap, which is large enough for the tables of any interface.
pub(super) const MIN_HEAP: usize = 8 * PAGE;

/// What the library OS counts for in a program's memory, before it has allocated anything.
const LIBOS_COST: usize = 8 * PAGE;

/// The start of an image, and what else is needed to fill it.
#[derive(Debug)]
pub(super) struct Plan {
    pub layout: Layout,
    pub segments: Vec<Segment>,
    /// The length of the image.
    pub len: usize,
    /// It belongs right after the binary.
    pub manifest: Vec<u8>,
}

/// A segment with all of `rights`, whose offset in the image is still to be set.
pub(super) fn segment(range: Range<usize>, rights: usize, source: usize) -> Segment {
    let closed_rights = if source == ZEROS { 0 } else { rights & !WRITE };
    Segment { start: range.start, end: range.end, rights, closed_rights, source, offset: 0 }
}

/// The layout with the binary moved up by `shift`. `archives` are the lengths of a program's layers of files, and
/// last that of its binary if it is dynamically linked.
pub(super) fn lay_out(
    binary: &Binary<'_>,
    interface: &Interface,
    archives: &[usize],
    shift: usize,
) -> Result<Plan, ImageError> {
    let (Interface { inputs, outputs, .. }, page) = (interface, binary.machine.page_size());
    let (memory, moved) =
        (interface.memory / page * page, |address: usize| address.wrapping_add(shift));
    let mut places = Places { archives: vec![[0; 2]; archives.len()], shift, ..Places::default() };
    let manifest_len = manifest(binary, interface, &places).len().next_multiple_of(page);
    let own_end = binary.span().start + binary.own_len;
    let is_own_zeros =
        |part: &&Part| part.range.start < own_end && !part.has_contents && !binary.is_dynamic();
    let mut own_zeros: usize =
        binary.parts.iter().filter(is_own_zeros).map(|part| part.range.len()).sum();
    // A linker leaves room between segments for the largest pages.
    let own_parts = binary.parts.windows(2).filter(|pair| pair[1].range.start < own_end);
    let gaps = own_parts.map(|pair| pair[1].range.start - pair[0].range.end);
    let padding: usize = gaps.filter(|&gap| gap < 2 * MAX_PAGE).sum();
    // The pages of a dynamically linked program are shared, like its other files.
    let image = match binary.program {
        None => binary.span().len() - padding,
        Some(program) => {
            // Go's `crypto` has 32 MiB of zeros that it never touches, so a Go program needs no room set aside for its own.
            let unused = if program.has_go_hooks { std::mem::take(&mut own_zeros) } else { 0 };
            let own = if program.is_dynamic { 0 } else { binary.own_len - padding - unused };
            own + manifest_len + LIBOS_COST
        }
    };
    let stack = (memory / 4 / page * page).min(MAX_STACK);
    if interface.memory > MAX_MEMORY {
        return Err(ImageError::TooMuchMemory);
    } else if image + MIN_HEAP + stack > memory || stack == 0 {
        let least = image + MIN_HEAP;
        let needed = (least + least.div_ceil(3).min(MAX_STACK)).next_multiple_of(1 << 20);
        return Err(ImageError::TooLittleMemory { image, memory, needed });
    } else if inputs.len().max(outputs.len()) > MAX_SETS {
        return Err(ImageError::TooManySets);
    } else if archives.len() > MAX_FILES {
        return Err(ImageError::TooManyArchives);
    }

    let has_writable_code = interface.writable_code == WritableCode::Always || binary.is_dynamic();
    let data =
        READ | WRITE | if has_writable_code && binary.program.is_some() { EXECUTE } else { 0 };
    let mut segments =
        Vec::from_iter(binary.parts.iter().map(|&Part { ref range, rights, has_contents }| {
            let is_own = range.start < own_end;
            let plain = segment(
                moved(range.start)..moved(range.end),
                rights,
                if has_contents { IMAGE } else { ZEROS },
            );
            Segment {
                rights: if is_own && rights & WRITE != 0 { rights | data } else { rights },
                ..plain
            }
        }));
    let mut next = moved(binary.span().end);
    let mut add = |gap: usize, len: usize, rights, source| {
        let range = next + gap..next + gap + len;
        segments.extend((len > 0).then(|| segment(range.clone(), rights, source)));
        next = range.end;
        [range.start, range.end]
    };
    add(0, manifest_len, READ, IMAGE);
    // A program's memory is bounded by the pages that it touches. The spare addresses let its files grow and move.
    let heap = add(
        0,
        if binary.program.is_some() { 3 * memory } else { memory - image - stack },
        READ | WRITE,
        ZEROS,
    );
    let stack = add(GUARD, stack, READ | WRITE, ZEROS);
    let mut libos = Libos::default();
    if let Some(program) = binary.program {
        let mut end = add(GUARD, 0, 0, ZEROS)[1];
        for (index, &len) in archives.iter().enumerate() {
            let pages = add(0, len.next_multiple_of(page), READ, FIRST_ARCHIVE + index);
            (places.archives[index], end) = ([pages[0], len], pages[1]);
        }
        // Its length must not depend on `shift`, so the library OS aligns the start.
        places.space = add(GUARD, interface.space().next_multiple_of(HUGE), data, ZEROS);
        let Libos { system_call, exception, request, paging, own } = program.libos;
        let [system_call, exception, request, paging] =
            [system_call, exception, request, paging].map(moved);
        libos = Libos { system_call, exception, request, paging, own: [moved(own[0]), end] };
    }

    // An engine would map such a context over the image that it is reading the segments from.
    if !binary.is_movable && next > ARENA.start {
        return Err(ImageError::TooHigh);
    }

    let is_starter = binary.program.is_some() && interface.snapshot;
    let mut layout = Layout {
        entry: moved(binary.entry),
        system_data: moved(binary.system_data),
        stderr: binary.stderr.map_or(0, moved),
        libos,
        is_starter: is_starter.into(),
        may_wait: (binary.program.is_some() && interface.may_wait).into(),
        memory,
        room: memory - image + own_zeros,
        input_count: inputs.len(),
        output_count: outputs.len(),
        names_len: inputs.iter().chain(outputs).map(|name| 1 + name.len()).sum(),
        span: [moved(binary.span().start), next],
        heap,
        stack,
        page_size: page,
        ..Layout::default()
    };
    // A starter succeeds only by pausing for its snapshot.
    layout.accept(if is_starter { &[] } else { &interface.ok_exit });
    let len = arrange(&mut layout, &mut segments)?;
    let places = Places { room: memory - image, heap, stack, ..places };
    Ok(Plan { layout, segments, len, manifest: manifest(binary, interface, &places) })
}

/// Gives `segments` their places in the image of `layout`, and returns the length of that.
pub(super) fn arrange(layout: &mut Layout, segments: &mut [Segment]) -> Result<usize, ImageError> {
    if segments.len() > MAX_SEGMENTS {
        return Err(ImageError::TooManySegments);
    }
    layout.segment_count = segments.len();
    let mut len = (layout.names_offset() + layout.names_len).next_multiple_of(layout.page_size());
    for segment in segments.iter_mut().filter(|segment| segment.source == IMAGE) {
        segment.offset = len;
        len += segment.range().len();
    }
    Ok(len)
}
