//! A binary made ready to map: its [`Layout`] and segments, its sets' names, then the pages of its segments.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use dandelion_abi::layout::{
    ARENA, Compartment, EXECUTE, IMAGE, Layout, MAX_MEMORY, MAX_SEGMENTS, MAX_SETS, RUN_TABLE,
    Segment, WRITE,
};
use dandelion_abi::program::MAX_ARCHIVES;
use dandelion_abi::{PAGE, write_words};
use dandelion_data::units::Size;

use super::plan::{Plan, lay_out};
use super::pool::{Lease, Pool};
use super::{
    Binary, Facts, Interface, Machine, SnapshotNote, SnapshotPages, WritableCode, bounds, overlay,
};

/// So many addresses are charged as one byte, so that a budget of 8 GiB runs out before the arena does.
const ADDRESSES_PER_BYTE: usize = 8192;

/// The same for a stored snapshot. Calls read only a part of it, and the kernel can drop its pages.
const STORED_PER_BYTE: usize = 8;

const NEEDS_WRITABLE_CODE: &str = "it loads or generates code during its calls";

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
    #[error("its memory is in more than {MAX_SEGMENTS} pieces")]
    TooManySegments,
    #[error("it has more than {MAX_ARCHIVES} layers of files")]
    TooManyArchives,
    #[error(
        "it is linked at so high an address that its memory does not fit above it; link it lower, or with `-static-pie`"
    )]
    TooHigh,
    #[error("it has mapped its files many times over")]
    TooMuchMapped,
    #[error("it has used up its memory before it gets to its inputs")]
    FullAtStart,
    #[error("the image pool failed: {0}")]
    Pool(#[from] io::Error),
}

/// A function's pristine memory, in the image pool or in the file of a stored snapshot.
#[derive(Debug)]
pub struct Image {
    pub(super) lease: Lease,
    pub(super) layout: Layout,
    pub(super) segments: Vec<Segment>,
    pub(super) facts: Facts,
    pub(super) origin: Arc<Origin>,
}

/// What a snapshot shares with the image that it was taken from.
#[derive(Debug)]
pub(super) struct Origin {
    /// The addresses of its contexts, if they lie apart from the image. They do for a starter, whose
    /// snapshot takes them over, and for a compartment, whose bounds may reach a little further.
    pub place: Option<Lease>,
    pub archives: Vec<File>,
    /// Those of the binary, or of a restored snapshot.
    pub facts: Facts,
    pub shift: usize,
    /// Where the binary's own segments lie.
    pub own: Range<usize>,
}

impl Image {
    /// Checks that [`Image::load`] can only fail for lack of resources.
    pub fn check(binary: &Binary<'_>, interface: &Interface) -> Result<(), ImageError> {
        lay_out(binary, interface, &[], 0).map(drop)
    }

    /// Builds the image in `pool`. The same `seed` gives it the same addresses, if they are free.
    /// `archives` hold a program's layers of files, and last its binary if that is dynamically linked. They must
    /// never change.
    pub fn load(
        pool: &Arc<Pool>,
        binary: &Binary<'_>,
        interface: &Interface,
        archives: Vec<File>,
        seed: usize,
    ) -> Result<Self, ImageError> {
        let size = |file: &File| usize::try_from(file.metadata()?.len()).map_err(io::Error::other);
        let sizes = archives.iter().map(size).collect::<io::Result<Vec<_>>>()?;
        let Plan { layout: unmoved, len, .. } = lay_out(binary, interface, &sizes, 0)?;
        let (reach, len) = (unmoved.span(), len + RUN_TABLE);
        let mut base = 0;
        let (mut lease, place, start) = if binary.machine == Machine::Aarch64 {
            let covered = if binary.is_movable { reach.len() } else { reach.end };
            let alignment = bounds::alignment(covered).max(unmoved.page_size());
            let place = Lease::new(pool, covered + 2 * alignment, seed)?;
            let first = place.addresses().start.next_multiple_of(alignment);
            base = if binary.is_movable { 0 } else { first };
            (
                Lease::new(pool, len, !seed)?,
                Some(place),
                if binary.is_movable { first } else { reach.start },
            )
        } else if !binary.is_movable {
            (Lease::new(pool, len, seed)?, None, reach.start)
        } else if unmoved.is_starter != 0 {
            let place = Lease::new(pool, reach.len(), seed)?;
            let start = place.addresses().start;
            (Lease::new(pool, len, !seed)?, Some(place), start)
        } else {
            // The context goes right after its image, so that the two share page tables.
            let lease = Lease::new(pool, len + reach.len(), seed)?;
            let start = lease.addresses().start + len;
            (lease, None, start)
        };
        let shift = start.wrapping_sub(reach.start);
        let Plan { mut layout, segments, len, manifest } =
            lay_out(binary, interface, &sizes, shift)?;
        if binary.machine == Machine::Aarch64 {
            layout.compartment = compartment(binary, interface, &layout, &segments, base);
        }

        let mut bytes = vec![0; layout.names_offset()];
        for name in interface.inputs.iter().chain(&interface.outputs) {
            bytes.push(name.len().try_into().map_err(|_| ImageError::TooManySets)?);
            bytes.extend(name.as_bytes());
        }
        bytes.resize(len, 0);
        for segment in segments.iter().filter(|segment| segment.source == IMAGE) {
            let linked = segment.start.wrapping_sub(shift);
            let pages = &mut bytes[segment.offset..][..segment.range().len()];
            binary.copy(linked, pages, shift);
            overlay(linked, pages, binary.span().end, &manifest);
        }
        write_tables(&layout, &segments, &mut bytes);
        lease.fill(&bytes)?;
        let own = start..start + binary.own_len;
        let mut facts = binary.facts();
        if [binary.machine, Machine::HOST] == [Machine::Aarch64; 2]
            && binary.program.is_some()
            && interface.writable_code == WritableCode::Always
        {
            // `cheri` could confine it, but would need new pages for each call.
            facts.unshareable.get_or_insert_with(|| NEEDS_WRITABLE_CODE.into());
        }
        let origin = Arc::new(Origin { place, archives, facts, shift, own });
        let facts = origin.facts_with(&segments, None);
        Ok(Self { lease, layout, segments, facts, origin })
    }

    /// Another image for the same addresses. `objection` is what a scan of its new code has found.
    pub(super) fn successor(
        &self,
        (layout, segments): (Layout, Vec<Segment>),
        mut bytes: Vec<u8>,
        objection: Option<String>,
        store: impl FnOnce(&[u8], &SnapshotNote) -> Option<SnapshotPages>,
    ) -> Result<Self, ImageError> {
        let mut lease =
            Lease::new(self.pool(), bytes.len() + RUN_TABLE, self.addresses().start / PAGE)?;
        write_tables(&layout, &segments, &mut bytes);
        let note = SnapshotNote {
            len: bytes.len(),
            place: self.origin.place.as_ref().map(Lease::range),
            shift: self.origin.shift,
            own: self.origin.own.clone(),
            facts: self.origin.facts_with(&segments, objection),
        };
        match store(&bytes, &note) {
            Some(SnapshotPages { file, permit: Some(permit) }) => {
                lease.back_by(file, permit, bytes.len())
            }
            _ => lease.fill(&bytes)?,
        }
        Ok(Self { lease, layout, segments, facts: note.facts, origin: self.origin.clone() })
    }

    /// The facts about its binary alone.
    pub(super) fn binary_facts(&self) -> &Facts {
        &self.origin.facts
    }

    /// Copies it to `buffer`, which must be as long as its [addresses](Self::addresses).
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<()> {
        self.file()?.read_exact_at(buffer, self.file_range().start as u64)
    }

    /// The memory layout of its contexts.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The segments of its contexts, by ascending address.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The facts about the bytes that were loaded, which may differ from the stored ones.
    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    /// The files that its segments call [archives](Segment::archive).
    pub fn archives(&self) -> &[File] {
        &self.origin.archives
    }

    /// Where an engine maps it.
    pub fn addresses(&self) -> Range<usize> {
        self.lease.addresses()
    }

    /// What it is charged, in bytes. Its addresses count too, since they are finite.
    pub fn cost(&self) -> usize {
        let reach = self.layout.span();
        let leased = if self.layout.compartment.base == 0 { reach.len() } else { reach.end };
        let divisor = if self.own_file().is_some() { STORED_PER_BYTE } else { 1 };
        self.addresses().len() / divisor + leased / ADDRESSES_PER_BYTE
    }

    /// The pool that it has its addresses from.
    pub fn pool(&self) -> &Arc<Pool> {
        &self.lease.pool
    }

    /// The read-only file of a stored snapshot. Any other image lies in the pool's.
    pub fn own_file(&self) -> Option<&File> {
        self.lease.own_file()
    }

    /// The file that it lies in.
    pub fn file(&self) -> io::Result<&File> {
        self.lease.file()
    }

    /// Where it lies in that file.
    pub fn file_range(&self) -> Range<usize> {
        self.lease.file_range()
    }

    /// The link-time address of `address`, if it lies in the binary's own segments.
    pub fn link_address(&self, address: usize) -> Option<usize> {
        self.origin.own.contains(&address).then(|| address.wrapping_sub(self.origin.shift))
    }
}

impl Origin {
    /// The facts about an image with these `segments`.
    fn facts_with(&self, segments: &[Segment], objection: Option<String>) -> Facts {
        // Capabilities confine whatever code a function writes, so there a program may load its libraries.
        let is_open = |segment: &Segment| segment.rights & (WRITE | EXECUTE) == WRITE | EXECUTE;
        let is_open = self.facts.machine != Machine::Aarch64 && segments.iter().any(is_open);
        let open = || is_open.then(|| NEEDS_WRITABLE_CODE.into());
        Facts {
            unshareable: self.facts.unshareable.clone().or_else(open).or(objection),
            ..self.facts.clone()
        }
    }
}

/// Addresses that count from `base` need both capabilities to start there.
fn compartment(
    binary: &Binary<'_>,
    interface: &Interface,
    layout: &Layout,
    segments: &[Segment],
    base: usize,
) -> Compartment {
    let bounds = |range: Range<usize>| {
        bounds::around(if base == 0 { range } else { base..base + range.end })
    };
    let code = segments.iter().filter(|segment| segment.rights & EXECUTE != 0);
    let code = code.map(|segment| segment.range()).reduce(|first, last| first.start..last.end);
    let (reach, shift) = (layout.span(), layout.span().start.wrapping_sub(binary.span().start));
    Compartment {
        base,
        gate: reach.start + binary.own_len,
        return_slot: binary.return_slot.map_or(0, |slot| slot.wrapping_add(shift)),
        code: bounds(code.unwrap_or_default()),
        data: bounds(if interface.is_unbounded { ARENA } else { reach }),
    }
}

fn write_tables(layout: &Layout, segments: &[Segment], bytes: &mut [u8]) {
    bytes
        .as_chunks_mut::<8>()
        .0
        .iter_mut()
        .zip(layout.words().chain(segments.iter().flat_map(Segment::words)))
        .for_each(|(place, word)| write_words(place, [word]));
}
