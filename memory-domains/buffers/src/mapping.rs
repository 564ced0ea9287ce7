//! Memory files (memfd), and shared mappings of files.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use dandelion_abi::HUGE;
use dandelion_data::units::Size;
use rustix::process::{Resource, getrlimit};

use crate::os;

/// A sparse file in memory, closed on `exec`.
#[derive(Debug)]
pub struct MemoryFile(File);

/// A shared mapping of part of a file, or one of zeros, unmapped when dropped. It exposes only its address, because
/// only its owner knows what else uses the file.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    is_writable: bool,
}

// SAFETY: a mapping is tied to no thread, and gives out nothing but its address.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl MemoryFile {
    /// A file of `len` zeros that take no memory yet. The name shows in `/proc`.
    pub fn new(name: &CStr, len: usize) -> io::Result<Self> {
        // `RLIMIT_FSIZE` applies to memory files too, and exceeding it raises SIGXFSZ.
        static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Fsize).current);
        if let Some(limit) = LIMIT.filter(|&limit| len as u64 > limit) {
            let problem = format!(
                "it needs a sparse file of {} in memory, and the limit on a file's size is {}; set `ulimit -f unlimited`",
                Size::of(len),
                Size(limit)
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
        }
        let file = os::create(name)?;
        file.set_len(len as u64)?;
        Ok(Self(file))
    }

    /// A name by which this process can open it.
    pub fn path(&self) -> String {
        format!("{}/{}", os::DESCRIPTORS, self.0.as_raw_fd())
    }

    /// Opens a read-only descriptor of the same file.
    pub fn read_only(&self) -> io::Result<File> {
        os::read_only(&self.0)
    }

    /// Frees the memory behind `range`, which reads as zeros afterwards.
    pub fn discard(&self, range: Range<usize>) {
        // It cannot fail on a memory file, and if it did, memory would only stay in use for longer.
        os::discard(&self.0, offset(range.start), offset(range.len()));
    }

    /// Maps `range` with the given `mprotect` rights.
    pub fn map(&self, range: Range<usize>, rights: i32) -> io::Result<Mapping> {
        Mapping::of(self, range, rights)
    }

    /// Maps the first `len` bytes, writable, at an address that suits huge pages.
    pub fn map_aligned(&self, len: usize) -> io::Result<Mapping> {
        let room = ManuallyDrop::new(self.map(0..len + HUGE, libc::PROT_NONE)?);
        let before = room.start.addr().get().next_multiple_of(HUGE) - room.start.addr().get();
        let part = |(offset, len)| Mapping {
            // SAFETY: every offset lies in `room`, which the three parts take over between them.
            start: unsafe { room.start.add(offset) },
            len,
            is_writable: false,
        };
        let [_before, mut mapping, _after] =
            [(0, before), (before, len), (before + len, HUGE - before)].map(part);
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the addresses belong to `mapping`, which nobody else has yet.
        unsafe { mmap(self, mapping.start.as_ptr(), 0..len, rights, libc::MAP_FIXED) }?;
        mapping.is_writable = true;
        Ok(mapping)
    }
}

/// # Safety
///
/// With `MAP_FIXED`, the caller must own the addresses.
unsafe fn mmap(
    file: &File,
    at: *mut u8,
    range: Range<usize>,
    rights: i32,
    flags: i32,
) -> io::Result<NonNull<u8>> {
    let (flags, fd) = (flags | libc::MAP_SHARED, file.as_raw_fd());
    // SAFETY: the caller's contract.
    let start =
        unsafe { libc::mmap(at.cast(), range.len(), rights, flags, fd, offset(range.start)) };
    mapped(start, range.len())
}

/// Checks what `mmap` has just returned for `len` bytes.
fn mapped(start: *mut libc::c_void, len: usize) -> io::Result<NonNull<u8>> {
    NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED).ok_or_else(|| {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::OutOfMemory {
            return error;
        }
        let size = Size::of(len);
        let problem =
            format!("cannot map {size} of addresses; raise `ulimit -v` or vm.max_map_count");
        io::Error::new(error.kind(), problem)
    })
}

fn offset(bytes: usize) -> libc::off_t {
    bytes.try_into().unwrap_or(libc::off_t::MAX)
}

impl Deref for MemoryFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl From<MemoryFile> for File {
    fn from(file: MemoryFile) -> Self {
        file.0
    }
}

impl Mapping {
    /// Maps `range` of `file` with the given `mprotect` rights.
    pub fn of(file: &File, range: Range<usize>, rights: i32) -> io::Result<Self> {
        // SAFETY: the kernel picks addresses that are not in use.
        let start = unsafe { mmap(file, ptr::null_mut(), range.clone(), rights, 0) }?;
        Ok(Self { start, len: range.len(), is_writable: rights & libc::PROT_WRITE != 0 })
    }

    /// Maps `len` writable zeros of no file. Unlike those from the allocator, they take no memory until they are touched.
    pub fn zeros(len: usize) -> io::Result<Self> {
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the kernel picks addresses that are not in use.
        let start = mapped(unsafe { libc::mmap(ptr::null_mut(), len, rights, flags, -1, 0) }, len)?;
        Ok(Self { start, len, is_writable: true })
    }

    /// Has a fault read only its own page from the disk.
    pub fn expect_random_access(&self) {
        // SAFETY: the addresses are this mapping's, and the advice changes no contents.
        unsafe { libc::madvise(self.start.as_ptr().cast(), self.len, libc::MADV_RANDOM) };
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The address of its first byte.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// Copies as much of `bytes` to offset `at` as lies in whole huge pages, and returns how much that is. The rest
    /// may not be allocated yet, so that writing to it could raise SIGBUS.
    ///
    /// Only a draft calls this, on a file that [has huge pages](Self::use_huge_pages) and is no item yet.
    pub(crate) fn write(&mut self, bytes: &[u8], at: usize) -> usize {
        let end = if self.is_writable { self.len / HUGE * HUGE } else { 0 };
        let len = bytes.len().min(end.saturating_sub(at));
        if len > 0 {
            // SAFETY: the range is mapped and writable. Nothing borrows it, since only an item lends its mapping out.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.as_ptr().add(at), len) };
        }
        len
    }

    /// Backs what it can of `range` with huge pages, whatever the system's default for shared memory.
    /// Returns whether that worked, which needs Linux 6.1 and unfragmented memory.
    pub fn use_huge_pages(&self, range: Range<usize>) -> bool {
        let end = range.end.min(self.len) / HUGE * HUGE;
        (range.start.next_multiple_of(HUGE)..end).step_by(HUGE).all(|offset| {
            // SAFETY: the addresses are this mapping's.
            unsafe { os::make_huge(self.start.as_ptr().wrapping_add(offset)) }
        })
    }
}

/// A copy of `bytes`. A large one asks for huge pages, since faulting small ones in would take
/// several times as long as the copying.
#[inline]
pub fn copy_of(bytes: &[u8]) -> Vec<u8> {
    let mut copy = Vec::<u8>::with_capacity(bytes.len());
    if bytes.len() >= 2 * HUGE {
        let skipped = copy.as_ptr().align_offset(HUGE);
        let start = copy.as_mut_ptr().wrapping_add(skipped);
        os::prefer_huge(start, (bytes.len() - skipped) / HUGE * HUGE);
    }
    copy.extend_from_slice(bytes);
    copy
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: these are the addresses that `map` got, and nothing else owns them.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
