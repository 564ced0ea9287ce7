//! The contexts that are resident in this engine.
//!
//! All stay mapped, side by side. What keeps one from another is only the bounds of its capabilities;
//! the rights of pages keep its code read-only and show what it has written.
//!
//! Only private memory holds tags, and an emulator has no files, so images arrive as copies.

use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;

use dandelion_abi::channel::MAX_CONTEXTS;
use dandelion_abi::fault::Fault;
use dandelion_abi::layout::{
    ARENA, EXECUTE, FIRST_ARCHIVE, Layout, READ, RUN_TABLE, Segment, WRITE, ZEROS,
};
use dandelion_abi::morello::GATE;
use dandelion_abi::program::MAX_FILES;
use dandelion_abi::wire::Reader;
use dandelion_memory_domains::{Context, Pager, Reuse, View, segments_of};

use crate::common::{Domain, Inputs};
use crate::os;
use crate::switch::Switch;

/// With more than this many bytes open, mapping new pages costs less than comparing every old one.
const RENEW_ABOVE: usize = 64 << 20;

/// Of the 65,530 mappings that Linux gives a process, open pages of idle contexts may take this many.
const IDLE_MAPPINGS: usize = 16_000;

struct Resident {
    context: Context,
    image: Range<usize>,
    /// Whether it can run what it writes, as it does while it loads its libraries.
    has_writable_code: bool,
}

pub struct Contexts {
    /// Indexed by the worker's context number.
    residents: &'static mut [Option<Resident>; MAX_CONTEXTS],
    /// How many mappings have been added since all contexts were last renewed.
    mappings: usize,
    switch: Switch,
}

impl Contexts {
    /// # Safety
    ///
    /// May be called once.
    pub unsafe fn new(switch: Switch) -> Self {
        static mut RESIDENTS: [Option<Resident>; MAX_CONTEXTS] = [const { None }; _];
        let residents = &raw mut RESIDENTS;
        // SAFETY: this is the only reference that is ever made to it.
        Self { residents: unsafe { &mut *residents }, mappings: 0, switch }
    }
}

// SAFETY: it opens no windows.
unsafe impl Domain for Contexts {
    /// The setup data is the image, the number of archives, and then the length and the pages of each.
    fn receive(&mut self, number: usize, image: Range<usize>, mut setup: Reader<'_>) -> Option<()> {
        self.forget(number);
        let bytes = setup.bytes(image.len())?;
        // SAFETY: the worker has set the image's addresses aside, and an image begins with a layout.
        let layout: &Layout = unsafe {
            install(image.clone(), bytes, READ, || ());
            &*ptr::with_exposed_provenance(image.start)
        };
        let (base, gate) = (layout.compartment.base, layout.compartment.gate);
        let mut sources = [bytes; FIRST_ARCHIVE + MAX_FILES];
        for archive in sources.get_mut(FIRST_ARCHIVE..FIRST_ARCHIVE + setup.words::<1>()?[0])? {
            let [len] = setup.words()?;
            *archive = setup.bytes(len)?;
        }
        // SAFETY: the image has just been installed.
        let segments = unsafe { segments_of(NonNull::from(layout)) };
        for segment in segments.iter().filter(|segment| !segment.is_writable()) {
            // SAFETY: the worker has set the context's addresses aside too. A gate begins a page, and has room after it.
            unsafe {
                install(
                    moved(segment.range(), base),
                    contents(sources[segment.source], segment),
                    segment.rights,
                    || {
                        if segment.range().contains(&gate) {
                            self.switch.store_return(base + gate + size_of_val(&GATE));
                        }
                    },
                );
            }
        }
        // SAFETY: the image has just been installed, with the segments that never change.
        self.residents[number] = Some(unsafe { Resident::new(image) });
        Some(())
    }

    fn forget(&mut self, number: usize) {
        if let Some(Resident { context, image, .. }) = self.residents[number].take() {
            let reach = moved(context.layout().span(), context.layout().compartment.base);
            // SAFETY: the context is forgotten, and nothing else points there.
            [reach, image.start..image.end + RUN_TABLE]
                .into_iter()
                .for_each(|range| unsafe { os::unmap(range) });
        }
    }

    #[inline]
    fn reset(&mut self, number: usize, _: Range<usize>) -> bool {
        if self.mappings > IDLE_MAPPINGS {
            self.residents.iter_mut().flatten().for_each(Resident::renew);
            self.mappings = 0;
        }
        let resident = loaded(self.residents, number);
        let mut pager = Pages { base: resident.context.layout().compartment.base };
        // The instruction cache could still hold code that an earlier call wrote, so such pages are never reused.
        let is_reused = resident.context.resident_bytes() <= RENEW_ABOVE
            && !resident.has_writable_code
            && resident.context.reset(&mut pager) == Reuse::Keep;
        if !is_reused {
            resident.renew();
        }
        is_reused
    }

    #[inline]
    fn run(&mut self, number: usize, inputs: Inputs<'_>, views: &[View<'_>]) -> Result<(), Fault> {
        let context = &mut loaded(self.residents, number).context;
        let (compartment, mappings) = (context.layout().compartment, context.mappings());
        let mut pager = Pages { base: compartment.base };
        // The exit is in `x30`. The word on the stack stays 0, since some libraries read it as `argc`.
        let stack_pointer = inputs.prepare(context, views, 0, &mut pager)?;
        if compartment.return_slot != 0
            && context.open_for_writing(compartment.return_slot, &mut pager)
        {
            // SAFETY: the loader has checked its alignment, and it is open now. The capability is
            // the same for every call.
            unsafe { self.switch.store_return(compartment.base + compartment.return_slot) };
        }
        // SAFETY: `receive` has mapped it, at addresses that the worker gives to nothing else.
        let result = unsafe { self.switch.run(context, stack_pointer, &mut pager) };
        self.mappings += context.mappings().saturating_sub(mappings);
        result
    }

    #[inline]
    fn context(&mut self, number: usize) -> (&mut Context, impl Pager) {
        let context = &mut loaded(self.residents, number).context;
        let base = context.layout().compartment.base;
        (context, Pages { base })
    }

    #[inline]
    fn ticks() -> usize {
        crate::nanoseconds()
    }
}

impl Resident {
    /// Gives the writable segments new pages, which have no tags, and none of which is open.
    ///
    /// # Safety
    ///
    /// The image and its other segments must be installed, and stay until this is dropped.
    unsafe fn new(image: Range<usize>) -> Self {
        let start = ptr::with_exposed_provenance::<u8>(image.start);
        // SAFETY: the caller's contract.
        let (bytes, layout) =
            unsafe { (slice::from_raw_parts(start, image.len()), &*start.cast::<Layout>()) };
        let base = layout.compartment.base;
        // SAFETY: the caller's contract.
        let segments = unsafe { segments_of(NonNull::from(layout)) };
        let writable = || segments.iter().filter(|segment| segment.is_writable());
        for segment in writable() {
            let range = moved(segment.range(), base);
            // SAFETY: the addresses are this context's, which is not in use.
            unsafe {
                match segment.source {
                    ZEROS => os::map(range, 0),
                    _ => install(range, contents(bytes, segment), segment.closed_rights, || ()),
                }
            }
        }
        let view = ptr::with_exposed_provenance_mut(base + layout.span().start);
        // SAFETY: the worker has set the addresses after the image aside for the table. Each segment now equals the
        // image. The function runs only inside `Switch::run`, and is stopped whenever that uses the context.
        let context = unsafe {
            os::map(image.end..image.end + RUN_TABLE, READ | WRITE);
            Context::new(NonNull::from(layout), view, ptr::with_exposed_provenance_mut(image.end))
        };
        Self {
            context,
            image,
            has_writable_code: writable().any(|segment| segment.rights & EXECUTE != 0),
        }
    }

    #[cold]
    fn renew(&mut self) {
        if self.context.resident_bytes() > 0 {
            // SAFETY: as when it was made.
            *self = unsafe { Self::new(self.image.clone()) };
        }
    }
}

#[inline]
fn loaded(residents: &mut [Option<Resident>], number: usize) -> &mut Resident {
    residents[number].as_mut().unwrap_or_else(|| os::exit(dandelion_abi::engine::ExitReason::Bug))
}

/// The pages of the context whose addresses count from `base`.
struct Pages {
    base: usize,
}

impl Pager for Pages {
    fn protect(&mut self, range: Range<usize>, rights: usize) {
        // SAFETY: they are pages of a context, which does not borrow them meanwhile.
        unsafe { os::protect(moved(range, self.base), rights) }
    }

    fn release(&mut self, range: Range<usize>) {
        // SAFETY: as above.
        unsafe { os::map(moved(range, self.base), 0) }
    }
}

/// Translates a function's addresses to the engine's.
fn moved(range: Range<usize>, base: usize) -> Range<usize> {
    assert!(ARENA.start <= base + range.start && base + range.end <= ARENA.end);
    base + range.start..base + range.end
}

fn contents<'a>(source: &'a [u8], segment: &Segment) -> &'a [u8] {
    &source[segment.offset..][..segment.range().len()]
}

/// Maps a copy of `bytes`, which `finish` may change before it gets its `rights`.
///
/// # Safety
///
/// Whatever was at `range` is lost.
unsafe fn install(range: Range<usize>, bytes: &[u8], rights: usize, finish: impl FnOnce()) {
    // SAFETY: the caller's contract. The slice is of new pages, and is gone before they lose rights.
    unsafe {
        os::map(range.clone(), READ | WRITE);
        slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(range.start), range.len())
            .copy_from_slice(bytes);
        finish();
        os::protect(range, rights);
    }
}
