//! Maps files. A library's pages are those of its archive, which all contexts share. Any other mapping is a copy; a
//! shared one is compared with its file whenever a system call could show a difference.

use core::ops::Range;

use dandelion_abi::PAGE;
use dandelion_abi::archive::PAGE_ALIGNED_FROM;
use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::paging::Mapping;
use dandelion_abi::window::WINDOWS;
use dandelion_vfs::flags::O_RDWR;
use dandelion_vfs::{NodeId, OpenFile, Source};

use super::calls::{MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_SHARED};
use super::space::{BACKED, COMMITTED, DATA, OVERLAY};
use crate::errno::{EACCES, ENODEV, Result, require};
use crate::kernel::Kernel;
use crate::platform::{self, page_size};
use crate::user;

/// In a call, copying less than this costs less than mapping it, faulting it in and unmapping it again.
const MAPPED_IN_CALLS_FROM: usize = 256 << 10;

const ELF_MAGIC: &[u8] = b"\x7fELF";

/// A shared mapping of a file that can change.
#[derive(Clone)]
pub struct SharedMapping {
    range: Range<usize>,
    node: NodeId,
    offset: usize,
    is_writable: bool,
}

/// Which of a shared mapping and its file has the newer bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    ToFile,
    ToMemory,
}

impl SharedMapping {
    fn in_file(&self) -> Range<usize> {
        self.offset..self.offset + self.range.len()
    }

    /// Its part at `addresses`, if any.
    fn at(&self, addresses: &Range<usize>) -> Option<Self> {
        let range = self.range.start.max(addresses.start)..self.range.end.min(addresses.end);
        (!range.is_empty()).then(|| Self {
            offset: self.offset + (range.start - self.range.start),
            range,
            ..*self
        })
    }

    /// Its part that shows `bytes` of `node`, if any.
    fn showing(&self, node: NodeId, bytes: &Range<usize>) -> Option<Self> {
        let address =
            |offset: usize| self.range.start.saturating_add(offset.saturating_sub(self.offset));
        self.at(&(address(bytes.start)..address(bytes.end))).filter(|_| self.node == node)
    }
}

impl Kernel {
    /// The bytes of a file that never changes, or `None` for one in memory.
    pub fn fixed_contents(&mut self, node: NodeId) -> Result<Option<&'static [u8]>> {
        Ok(match self.vfs.source(node)? {
            Source::Archive { index, offset, len } => Some(
                platform::archive(index)
                    .get(offset..)
                    .and_then(|rest| rest.get(..len))
                    .ok_or(ENODEV)?,
            ),
            Source::Binary => Some(platform::binary()),
            Source::Input { set, index } => {
                Some(platform::contents(&platform::input(set)[index])[1])
            }
            Source::Memory(_) => None,
        })
    }

    pub(super) fn map_file(
        &mut self,
        [address, len, rights, flags, descriptor, offset]: [usize; 6],
    ) -> Result {
        let file = *self.open_file(descriptor).map_err(|_| ENODEV)?;
        let is_shared = flags & MAP_SHARED != 0;
        require(
            file.is_readable() && (file.is_writable() || !is_shared || rights & WRITE == 0),
            EACCES,
        )?;
        let Some(contents) = self.fixed_contents(file.node)? else {
            let shared = SharedMapping {
                range: 0..len,
                node: file.node,
                offset,
                is_writable: file.is_writable() && rights & WRITE != 0,
            };
            return self.map_changing(shared, [address, rights, flags]);
        };
        // A large file that is only read can be used where it is.
        let start = contents.as_ptr().expose_provenance();
        let is_mapped = start % page_size() == 0
            && contents.len() >= PAGE_ALIGNED_FROM
            && (has_own_pages(contents) || WINDOWS.contains(&start));
        let is_inside =
            offset < contents.len() && len <= contents.len().next_multiple_of(page_size()) - offset;
        let may_move = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0;
        if is_mapped && is_inside && may_move && rights == READ && !contents.starts_with(ELF_MAGIC)
        {
            return Ok(start + offset);
        }
        let range = self.make_room(address, len, flags)?;
        self.map_contents(range.clone(), rights, contents, offset)?;
        if rights & EXECUTE != 0 {
            let path = self.vfs.path_of(file.node).unwrap_or_default();
            self.rewrite_library(&path, range.clone(), contents, offset)?;
        }
        Ok(range.start)
    }

    /// Maps `contents` from `offset` on at `range`, which is free.
    pub fn map_contents(
        &mut self,
        range: Range<usize>,
        rights: usize,
        contents: &[u8],
        offset: usize,
    ) -> Result<()> {
        let (space, shown) = (self.space(), contents.get(offset..).unwrap_or_default());
        let (shown, source) =
            (&shown[..shown.len().min(range.len())], shown.as_ptr().expose_provenance());
        let filled = range.start..range.start + shown.len().next_multiple_of(page_size());
        if filled.end < range.end {
            space.add(filled.end..range.end, rights | BACKED)?;
        }
        let is_shareable =
            has_own_pages(contents) && source % page_size() == 0 && rights & WRITE == 0;
        let mapping =
            Mapping { start: filled.start, end: filled.end, flags: rights | BACKED, source };
        let is_worth_it = !space.is_sealed() || filled.len() >= MAPPED_IN_CALLS_FROM;
        if filled.is_empty() {
            return Ok(());
        } else if is_shareable && is_worth_it && platform::overlay(filled.clone(), rights, source) {
            space.set(Mapping { flags: mapping.flags | OVERLAY, ..mapping });
            return Ok(());
        }
        space.add(filled.clone(), DATA | BACKED | COMMITTED)?;
        user::put(filled.start, shown)?;
        space.protect(&filled, rights)?;
        // The snapshot can still take the archive's pages in place of this copy.
        if is_shareable && let [copy] = space.within(&filled)[..] {
            space.set(Mapping { source, ..copy });
        }
        Ok(())
    }

    fn map_changing(
        &mut self,
        mut new: SharedMapping,
        [address, rights, flags]: [usize; 3],
    ) -> Result {
        let (is_shared, bytes) = (flags & MAP_SHARED != 0, new.in_file());
        // Two copies could not follow each other.
        let clashes = |old: &SharedMapping| {
            (old.is_writable || new.is_writable) && old.showing(new.node, &bytes).is_some()
        };
        require(!is_shared || !self.files.shared.iter().any(clashes), ENODEV)?;
        self.synchronise(new.node, bytes, Direction::ToFile);
        new.range = self.make_room(address, new.range.len(), flags)?;
        self.space().add(new.range.clone(), DATA | BACKED | COMMITTED)?;
        self.vfs.read_at(
            &OpenFile::new(new.node, O_RDWR),
            new.offset as u64,
            user::bytes_mut(new.range.start, new.range.len())?,
        )?;
        self.space().protect(&new.range, rights)?;
        let start = new.range.start;
        if is_shared {
            self.vfs.hold(new.node);
            self.files.shared.push(new);
        }
        Ok(start)
    }

    /// Makes the shared mappings of `bytes` of `node` agree with the file.
    #[inline]
    pub fn synchronise(&mut self, node: NodeId, bytes: Range<usize>, direction: Direction) {
        for index in 0..self.files.shared.len() {
            if let Some(part) = self.files.shared[index].showing(node, &bytes) {
                self.copy_shared(&part, direction);
            }
        }
    }

    fn copy_shared(&mut self, part: &SharedMapping, direction: Direction) {
        let (file, offset) = (OpenFile::new(part.node, O_RDWR), part.offset as u64);
        let size = self
            .vfs
            .stat(part.node)
            .map_or(0, |it| it.size.saturating_sub(offset) as usize)
            .min(part.range.len());
        // Neither can fail, since the bytes are there on both sides.
        if direction == Direction::ToMemory {
            let mut bytes = alloc::vec![0; size];
            let _ = self.vfs.read_at(&file, offset, &mut bytes);
            let _ = self.space().with_access(part.range.start..part.range.start + size, |it| {
                it.copy_from_slice(&bytes)
            });
        } else if part.is_writable
            && self.space().within(&part.range).iter().all(|it| it.flags & READ != 0)
        {
            let _ = self.vfs.write_at(
                &file,
                offset,
                user::bytes(part.range.start, size).unwrap_or_default(),
            );
        }
    }

    /// Writes the shared mappings at `addresses` to their files.
    pub(super) fn write_back(&mut self, addresses: &Range<usize>) {
        for index in 0..self.files.shared.len() {
            if let Some(part) = self.files.shared[index].at(addresses) {
                self.copy_shared(&part, Direction::ToFile);
            }
        }
    }

    #[inline]
    pub fn write_back_all(&mut self) {
        if !self.files.shared.is_empty() {
            self.write_back(&(0..usize::MAX));
        }
    }

    pub(super) fn is_shared_file(&self, addresses: &Range<usize>) -> bool {
        self.files.shared.iter().any(|it| it.at(addresses).is_some())
    }

    /// Comes before `addresses` are unmapped.
    pub(super) fn forget_shared(&mut self, addresses: &Range<usize>) {
        if !self.is_shared_file(addresses) {
            return;
        }
        self.write_back(addresses);
        for old in core::mem::take(&mut self.files.shared) {
            for rest in [0..addresses.start, addresses.end..usize::MAX]
                .iter()
                .filter_map(|side| old.at(side))
            {
                self.vfs.hold(rest.node);
                self.files.shared.push(rest);
            }
            self.vfs.release(old.node);
        }
    }

    pub(super) fn remap_shared(&mut self, old: Range<usize>, len: usize, rights: usize) -> Result {
        let shared = self.files.shared.iter().find_map(|it| it.at(&old)).ok_or(ENODEV)?;
        self.vfs.hold(shared.node);
        self.munmap(old.start, old.len())?;
        let moved =
            self.map_changing(SharedMapping { range: 0..len, ..shared }, [0, rights, MAP_SHARED]);
        self.vfs.release(shared.node);
        moved
    }
}

/// Whether `contents` are the binary, or have whole pages of an archive to themselves.
fn has_own_pages(contents: &[u8]) -> bool {
    let archives = platform::manifest().stack_end..platform::manifest().space_start;
    let end = contents.as_ptr_range().end.expose_provenance();
    // The archive may have been laid out for smaller pages.
    let padding = end.next_multiple_of(PAGE)..end.next_multiple_of(page_size());
    let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
    archives.contains(&contents.as_ptr().addr())
        && (contents.len() >= PAGE_ALIGNED_FROM || contents.starts_with(ELF_MAGIC))
        && user::bytes(padding.start, padding.len()).is_ok_and(is_blank)
}
