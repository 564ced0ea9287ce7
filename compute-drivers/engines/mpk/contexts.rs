//! The contexts that are resident in this engine, and which of them hold a protection key.
//!
//! Invariant: a key is on the pages of at most one context. A context without a key is parked: none
//! of its pages can be read, written or run, by anybody.

use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::{self, NonNull};

use dandelion_abi::HUGE;
use dandelion_abi::channel::MAX_CONTEXTS;
use dandelion_abi::engine::{ExitReason, POOL_FD};
use dandelion_abi::layout::{ARENA, EXECUTE, READ, RUN_TABLE, Segment, WRITE, ZEROS};
use dandelion_abi::program::MAX_FILES;
use dandelion_abi::x86::FUNCTION_KEYS;
use dandelion_memory_domains::{Context, Pager, Reuse, segments_of};

use crate::gates::{Key, PKEY_MPROTECT};
use crate::linux::sys;

const MADV_HUGEPAGE: usize = 14;
/// `MAP_PRIVATE`, `MAP_ANONYMOUS` and `MAP_NORESERVE`.
const MAP_ZEROS: usize = 0x4022;

const KEYS: usize = FUNCTION_KEYS.end - FUNCTION_KEYS.start;

/// Of the 65,530 mappings that Linux gives a process, idle contexts may take this many. The rest is
/// for what the running call opens.
const IDLE_MAPPINGS: usize = 30_000;

pub struct Resident {
    pub context: Context,
    /// Meaningless while the context is parked.
    pub key: Key,
    /// The addresses of its image and table of runs, and its own. They are copied here because the image may be gone by the
    /// time the context is unloaded.
    addresses: [Range<usize>; 2],
    /// Its share of [`Contexts::mappings`].
    mappings: usize,
}

pub struct Contexts {
    /// Indexed by the worker's context number. Zero-filled, so that only pages in use cost memory.
    residents: &'static mut [MaybeUninit<Resident>; MAX_CONTEXTS],
    is_loaded: [bool; MAX_CONTEXTS],
    files: &'static mut [Files; MAX_CONTEXTS],
    holders: [Holder; KEYS],
    clock: u64,
    /// The mappings of all contexts, except for those that `latest` has added since its last reset.
    mappings: usize,
    latest: usize,
    /// The clock hand: the last context that was unloaded because there were too many mappings.
    hand: usize,
}

/// The descriptors that one context is mapped from, or 0.
struct Files {
    archives: [usize; MAX_FILES],
    /// That of its image, if that is not in the pool.
    image: usize,
}

/// The context that holds a key, and when it last ran, for LRU eviction.
#[derive(Clone, Copy, Default)]
struct Holder {
    number: Option<usize>,
    used: u64,
}

/// Opens pages under one context's key.
struct KeyPager(Key);

impl Pager for KeyPager {
    fn protect(&mut self, range: Range<usize>, rights: usize) {
        assert!(rights & EXECUTE == 0);
        if range.len() >= HUGE {
            // SAFETY: only a hint, which a kernel without huge pages may refuse.
            unsafe { sys::syscall(sys::MADVISE, [range.start, range.len(), MADV_HUGEPAGE]) };
        }
        protect(range, rights, self.0.number());
    }

    fn release(&mut self, range: Range<usize>) {
        assert!(ARENA.start <= range.start && range.end <= ARENA.end);
        // SAFETY: they are pages of a context, which does not borrow them meanwhile.
        unsafe { sys::map(range, 0, MAP_ZEROS, usize::MAX, 0) };
    }
}

impl Resident {
    #[inline]
    pub fn pager(&self) -> impl Pager + use<> {
        KeyPager(self.key)
    }
}

impl Contexts {
    /// # Safety
    ///
    /// May be called once.
    pub unsafe fn new() -> Self {
        static mut RESIDENTS: [MaybeUninit<Resident>; MAX_CONTEXTS] =
            [const { MaybeUninit::uninit() }; _];
        static mut FILES: [Files; MAX_CONTEXTS] =
            [const { Files { archives: [0; _], image: 0 } }; _];
        let (residents, files) = (&raw mut RESIDENTS, &raw mut FILES);
        // SAFETY: these are the only references that are ever made to them.
        let (residents, files) = unsafe { (&mut *residents, &mut *files) };
        Self {
            residents,
            files,
            is_loaded: [false; _],
            holders: [Holder::default(); _],
            clock: 0,
            mappings: 0,
            latest: 0,
            hand: 0,
        }
    }

    /// Makes the context with this number pristine, and gives it a key. Returns whether it was loaded
    /// already.
    #[inline]
    pub fn reset(&mut self, number: usize, image: Range<usize>) -> bool {
        self.limit_mappings(number);
        let mut was_loaded = self.is_loaded[number];
        if was_loaded {
            self.give_key(number);
            let resident = self.loaded(number);
            if resident.context.reset(&mut resident.pager()) == Reuse::Discard {
                self.unload(number);
                was_loaded = false;
            }
        }
        if !was_loaded {
            self.load(number, image);
            self.give_key(number);
        }
        was_loaded
    }

    /// Takes the next files that the worker has sent: so many archives, and then perhaps the image.
    pub fn receive_files(&mut self, number: usize, archives: usize, has_image: bool) {
        let files = &mut self.files[number];
        files.archives[..archives].fill_with(sys::receive_descriptor);
        files.image = if has_image { sys::receive_descriptor() } else { 0 };
    }

    /// Frees a context's number for another.
    pub fn forget(&mut self, number: usize) {
        self.unload(number);
        let Files { archives, image } = &mut self.files[number];
        let open = archives.iter_mut().chain([image]).filter(|descriptor| **descriptor != 0);
        open.for_each(|descriptor| sys::close(core::mem::take(descriptor)));
    }

    /// Frees its memory. It is loaded again when it is next called.
    pub fn unload(&mut self, number: usize) {
        if self.is_loaded[number] {
            let addresses = self.loaded(number).addresses.clone();
            self.mappings -= self.loaded(number).mappings;
            self.is_loaded[number] = false;
            for holder in self.holders.iter_mut().filter(|holder| holder.number == Some(number)) {
                *holder = Holder::default();
            }
            for range in addresses {
                // SAFETY: the context is forgotten, and nothing else points there.
                unsafe { sys::require(sys::MUNMAP, [range.start, range.len()], ExitReason::Map) };
            }
        }
    }

    /// Unloads contexts while there are too many mappings. The worker need not be told, since a context is
    /// loaded again whenever it is called.
    #[inline]
    fn limit_mappings(&mut self, next: usize) {
        let latest = core::mem::replace(&mut self.latest, next);
        if self.is_loaded[latest] {
            let resident = self.loaded(latest);
            let now = resident.context.mappings();
            let before = core::mem::replace(&mut resident.mappings, now);
            self.mappings = self.mappings + now - before;
        }
        while self.mappings > IDLE_MAPPINGS {
            self.hand = (self.hand + 1) % MAX_CONTEXTS;
            self.unload(self.hand);
        }
    }

    #[inline]
    fn loaded(&mut self, number: usize) -> &mut Resident {
        assert!(self.is_loaded[number]);
        // SAFETY: `load` wrote it before setting that flag.
        unsafe { self.residents[number].assume_init_mut() }
    }

    /// A context that is not parked.
    #[inline]
    pub fn with_key(&mut self, number: usize) -> &mut Resident {
        let index = self.loaded(number).key.number() - FUNCTION_KEYS.start;
        assert!(self.holders[index].number == Some(number));
        self.loaded(number)
    }

    /// Maps a parked context.
    #[inline(never)]
    fn load(&mut self, number: usize, image: Range<usize>) {
        let source = match self.files[number].image {
            0 => (POOL_FD, image.start - ARENA.start),
            descriptor => (descriptor, 0),
        };
        // SAFETY: the worker keeps the image while it sends calls, and a batch's unloading comes first.
        let layout = unsafe { sys::map_image(image.clone(), source) };
        // SAFETY: as above.
        let (span, segments) = (layout.span(), unsafe { segments_of(NonNull::from(layout)) });
        assert!(ARENA.start <= span.start && span.end <= ARENA.end);
        assert!(segments.iter().all(|it| it.rights & (WRITE | EXECUTE) != WRITE | EXECUTE));
        if source.0 != POOL_FD {
            sys::expect_random_access(image.clone());
        }
        let runs = image.end..image.end + RUN_TABLE;
        // SAFETY: the worker has set all these addresses aside for this image's contexts.
        unsafe {
            sys::map(runs.clone(), READ | WRITE, MAP_ZEROS, usize::MAX, 0);
            sys::map(span.clone(), 0, MAP_ZEROS, usize::MAX, 0);
            for (range, stretch) in stretches(segments) {
                let first = stretch[0];
                let (descriptor, offset) = match first.archive() {
                    Some(index) => (self.files[number].archives[index], first.offset),
                    None => (source.0, source.1 + first.offset),
                };
                assert!(descriptor != 0);
                sys::map(range.clone(), 0, sys::MAP_PRIVATE, descriptor, offset);
                if descriptor == self.files[number].image {
                    sys::expect_random_access(range);
                }
            }
        }
        // SAFETY: the image stays mapped until `unload`, and the segments are private copies of it. The
        // worker frees an image only between batches, and the next batch begins by forgetting its context.
        // Of a parked context only the layout and counters are read, and of a running one nothing.
        let context = unsafe {
            Context::new(
                NonNull::from(layout),
                ptr::with_exposed_provenance_mut(span.start),
                ptr::with_exposed_provenance_mut(runs.start),
            )
        };
        self.residents[number].write(Resident {
            context,
            key: Key::nth(0),
            addresses: [image.start..runs.end, span],
            mappings: 0,
        });
        self.is_loaded[number] = true;
    }

    #[inline]
    fn give_key(&mut self, number: usize) {
        self.clock += 1;
        let mut index = self.loaded(number).key.number() - FUNCTION_KEYS.start;
        if self.holders[index].number != Some(number) {
            index = self.take_oldest_key(number);
        }
        self.holders[index].used = self.clock;
    }

    #[inline(never)]
    fn take_oldest_key(&mut self, number: usize) -> usize {
        let oldest = (0..KEYS).min_by_key(|&index| self.holders[index].used).unwrap_or(0);
        if let Some(evicted) = self.holders[oldest].number.replace(number) {
            protect(self.loaded(evicted).context.layout().span(), 0, 0);
        }
        let resident = self.loaded(number);
        resident.key = Key::nth(oldest);
        let key = resident.key.number();
        // Each call costs microseconds, so adjacent segments are made readable together.
        for (range, stretch) in stretches(resident.context.segments()) {
            protect(range, READ, key);
            let others = stretch.iter().filter(|segment| segment.closed_rights != READ);
            others.for_each(|segment| protect(segment.range(), segment.closed_rights, key));
        }
        resident.context.regrant(&mut KeyPager(resident.key));
        oldest
    }
}

/// The stretches of segments that are adjacent in the context, and also in the image or archive that they come from.
fn stretches(segments: &[Segment]) -> impl Iterator<Item = (Range<usize>, &[Segment])> {
    let all = segments.chunk_by(|a, b| {
        a.end == b.start && a.source == b.source && a.offset + a.range().len() == b.offset
    });
    all.filter(|it| it[0].source != ZEROS).map(|it| (it[0].start..it[it.len() - 1].end, it))
}

fn protect(range: Range<usize>, rights: usize, key: usize) {
    assert!(ARENA.start <= range.start && range.end <= ARENA.end);
    // SAFETY: each caller passes a part of one context's addresses, which overlaps no image, and a context's
    // memory is not borrowed while it loses rights.
    unsafe {
        sys::require(PKEY_MPROTECT, [range.start, range.len(), rights, key], ExitReason::Map)
    };
}
