//! The file that holds a process's control area and context, and the worker's view of it.
//!
//! The worker may use that view only while the process waits for it, as `sandbox` explains.

use std::collections::VecDeque;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, slice};

use dandelion_abi::HUGE;
use dandelion_abi::engine::SHARED_FD;
use dandelion_abi::layout::{EXECUTE, MAX_RUNS, READ, WRITE};
use dandelion_abi::mmu::{CONTROL, FIRST_ARCHIVE_FD, SETUP, context_offset};
use dandelion_abi::window::Syscall;
use dandelion_buffers::{Mapping, MemoryFile};
use dandelion_memory_domains::{Context, Image, Pager, Run};

use super::mappings::Mappings;
use super::stub;
use super::windows::syscall;

/// A context with more addresses than this has had its address space enlarged.
const LARGE_SPAN: usize = 32 << 30;

/// The most addresses of all such contexts together: a quarter of the worker's own.
const MAX_LARGE_SPANS: usize = 32 << 40;

static LARGE_SPANS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Memory {
    pub context: Context,
    pub shared: Shared,
    _runs: Mapping,
    _image_mapping: Mapping,
    _counted: Mappings,
    pub image: Arc<Image>,
}

/// The file that the process maps, and the worker's view of it.
pub(super) struct Shared {
    pub file: MemoryFile,
    mapping: Mapping,
    /// Subtracting this from one of the function's addresses gives its offset in the file.
    origin: usize,
    /// How much has been made writable.
    granted: usize,
    /// The size of the control area, in whole pages.
    control_len: usize,
    /// The system calls that the stub is to make before the function goes on. Only the process can change its
    /// own rights.
    pub syscalls: VecDeque<Syscall>,
    pub addresses: Addresses,
}

/// A share of [`MAX_LARGE_SPANS`].
pub(super) struct Addresses(usize);

impl Addresses {
    fn take(span: usize) -> io::Result<Self> {
        let share = Self(if span > LARGE_SPAN { span } else { 0 });
        if LARGE_SPANS.fetch_add(share.0, Relaxed) + share.0 > MAX_LARGE_SPANS && share.0 > 0 {
            return Err(io::Error::other(
                "too many functions have reserved tens of gigabytes of addresses",
            ));
        }
        Ok(share)
    }

    /// All tenants share the limit, so half of it is kept for running calls.
    pub fn are_scarce(&self) -> bool {
        self.0 > 0 && LARGE_SPANS.load(Relaxed) > MAX_LARGE_SPANS / 2
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        LARGE_SPANS.fetch_sub(self.0, Relaxed);
    }
}

impl Memory {
    pub fn new(image: Arc<Image>) -> io::Result<Self> {
        let span = image.layout().span();
        let (first, addresses) = (context_offset(span.start), Addresses::take(span.len())?);
        let file = MemoryFile::new(c"dandelion-context", first + span.len())?;
        let (worker, place) = (std::process::id() as usize, image.addresses());
        let (offset, page) = (image.file_range().start, image.layout().page_size());
        let (archives, has_sme) = (image.archives().len(), stub::has_sme().into());
        let setup = [worker, place.start, place.len(), offset, archives, page, has_sme];
        file.write_all_at(setup.map(usize::to_le_bytes).as_flattened(), SETUP as u64)?;

        let image_mapping = Mapping::of(image.file()?, image.file_range(), libc::PROT_READ)?;
        if image.own_file().is_some() {
            // With little memory, reading ahead would push out the pages that other functions use.
            image_mapping.expect_random_access();
        }
        let mapping = file.map_aligned(first + span.len())?;
        let runs = Mapping::zeros(size_of::<[Run; MAX_RUNS]>())?;
        // SAFETY: the mappings and the image live as long as the context. The view and the runs are zeros, and
        // writable. `Sandbox` uses the context only while the process waits.
        let context = unsafe {
            Context::new(
                image_mapping.start().cast(),
                mapping.start().as_ptr().add(first),
                runs.start().as_ptr().cast(),
            )
        };
        let origin = span.start.wrapping_sub(first);
        let (control_len, syscalls) = (CONTROL.next_multiple_of(page), VecDeque::new());
        let shared = Shared { file, mapping, origin, granted: 0, control_len, syscalls, addresses };
        Ok(Self {
            context,
            shared,
            _runs: runs,
            _image_mapping: image_mapping,
            _counted: Mappings::new(),
            image,
        })
    }
}

impl Shared {
    /// The control area, which the caller must use only while the process waits.
    pub fn control(&mut self) -> &mut [u8] {
        // SAFETY: the mapping begins with the control area, and `Sandbox` checks that the process is waiting.
        unsafe { slice::from_raw_parts_mut(self.mapping.start().as_ptr(), self.control_len) }
    }

    /// How much of it takes memory.
    pub fn allocated(&self) -> usize {
        let blocks = self.file.metadata().ok().and_then(|file| usize::try_from(file.blocks()).ok());
        blocks.map_or(usize::MAX, |blocks| blocks * 512)
    }

    /// Whether less than half of `open` bytes take memory.
    pub fn is_sparse(&self, open: usize) -> bool {
        self.allocated() < open / 2
    }

    fn in_file(&self, range: &Range<usize>) -> Range<usize> {
        range.start.wrapping_sub(self.origin)..range.end.wrapping_sub(self.origin)
    }

    /// A shared mapping of a read-only descriptor can never be made writable.
    fn map(&mut self, range: Range<usize>, rights: usize, flags: usize, source: [usize; 2]) {
        const MAP_SHARED_FIXED: usize = 0x11;
        let ([number, start, len, ..], [file, offset]) =
            (syscall(libc::SYS_mmap, range, 0), source);
        self.syscalls.push_back([
            number,
            start,
            len,
            rights,
            MAP_SHARED_FIXED | flags,
            file,
            offset,
        ]);
    }
}

/// Cleaning a cache needs the right to read.
fn readable_if_code(rights: usize) -> usize {
    if cfg!(target_arch = "aarch64") && rights & EXECUTE != 0 { rights | READ } else { rights }
}

impl Pager for Shared {
    const COPIES_ON_OPEN: bool = true;

    fn adopt(&mut self, range: Range<usize>, rights: usize) {
        // The pages have just been filled, so this allocates nothing, and saves a fault for each.
        const MAP_POPULATE: usize = 0x8000;
        self.granted += range.len();
        let source = [SHARED_FD, self.in_file(&range).start];
        self.map(range, readable_if_code(rights), MAP_POPULATE, source);
    }

    fn protect(&mut self, range: Range<usize>, rights: usize) {
        if rights & WRITE != 0 {
            // Inputs fill what they open, and a function that has filled its memory is likely to go on.
            if range.len() > HUGE
                || range.len() == HUGE && self.granted > 0 && !self.is_sparse(self.granted)
            {
                self.mapping.use_huge_pages(self.in_file(&range));
            }
            self.granted += range.len();
        }
        self.syscalls.push_back(syscall(libc::SYS_mprotect, range, readable_if_code(rights)));
    }

    fn synchronise_code(&mut self, range: Range<usize>) {
        self.syscalls.extend(stub::synchronise_code(range));
    }

    fn release(&mut self, range: Range<usize>) {
        self.file.discard(self.in_file(&range));
        stub::forget_code(&mut self.syscalls, &range);
        self.granted = self.granted.saturating_sub(range.len());
        self.map(range.clone(), 0, 0, [SHARED_FD, self.in_file(&range).start]);
    }

    fn overlay(
        &mut self,
        range: Range<usize>,
        rights: usize,
        archive: usize,
        offset: usize,
    ) -> bool {
        self.map(range, rights, 0, [FIRST_ARCHIVE_FD + archive, offset]);
        true
    }
}
