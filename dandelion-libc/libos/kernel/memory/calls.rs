//! The system calls on the address space.

use core::ops::Range;

use dandelion_abi::layout::{EXECUTE, READ, WRITE};
use dandelion_abi::paging::{Mapping, RIGHTS, SEALED, TEMPORARY};

use super::space::{BACKED, COMMITTED, DATA, OVERLAY, USED, WIPED, range_of};
use crate::errno::{EACCES, EEXIST, EFAULT, EINVAL, ENOMEM, EPERM, Result, require};
use crate::kernel::Kernel;
use crate::kernel::endings::out_of_memory;
use crate::platform::{manifest, page_size};
use crate::{heap, user};

pub const MAP_SHARED: usize = 1;
const MAP_TYPE: usize = 0xF;
pub const MAP_FIXED: usize = 0x10;
const MAP_ANONYMOUS: usize = 0x20;
const MAP_32BIT: usize = 0x40;
const MAP_NORESERVE: usize = 0x4000;
const MAP_STACK: usize = 0x2_0000;
const MAP_HUGETLB: usize = 0x4_0000;
pub const MAP_FIXED_NOREPLACE: usize = 0x10_0000;

/// The whole pages from `start` that hold `len` bytes.
fn pages(start: usize, len: usize) -> Result<Range<usize>> {
    require(start.is_multiple_of(page_size()), EINVAL)?;
    require((start | len) >> 48 == 0, ENOMEM)?;
    Ok(start..start + len.next_multiple_of(page_size()))
}

/// Any right includes reading, as on the processors themselves.
fn rights_of(protection: usize) -> usize {
    if protection & RIGHTS == 0 { 0 } else { protection & RIGHTS | READ }
}

impl Kernel {
    pub fn brk(&mut self, end: usize) -> Result {
        let space = self.space();
        let Range { start, end: old } = space.program_break;
        if (start..=space.break_limit()).contains(&end) {
            let [old_pages, new_pages] = [old, end].map(|it| it.next_multiple_of(page_size()));
            if new_pages < old_pages {
                space.remove(&(new_pages..old_pages));
            } else if new_pages > old_pages
                && space.add(old_pages..new_pages, DATA | COMMITTED).is_err()
            {
                return Ok(old);
            }
            if end < old {
                user::bytes_mut(end, new_pages.min(old) - end)?.fill(0);
            }
            space.program_break.end = end;
        }
        Ok(space.program_break.end)
    }

    pub fn mmap(
        &mut self,
        [address, len, protection, flags, descriptor, offset]: [usize; 6],
    ) -> Result {
        let rights = rights_of(protection);
        require(
            len > 0 && (1..=3).contains(&(flags & MAP_TYPE)) && offset.is_multiple_of(page_size()),
            EINVAL,
        )?;
        require(flags & (MAP_32BIT | MAP_HUGETLB) == 0, ENOMEM)?;
        require(rights & EXECUTE == 0 || self.space().allows_code(), EPERM)?;
        if flags & MAP_ANONYMOUS == 0 && !self.is_zero_device(descriptor)? {
            return self.map_file([address, len, rights, flags, descriptor, offset]);
        }
        let range = self.make_room(address, len, flags)?;
        let is_promised = rights & WRITE != 0 && flags & (MAP_NORESERVE | MAP_STACK) == 0;
        let kind = if is_promised { COMMITTED } else { 0 }
            | if flags & MAP_SHARED != 0 { BACKED } else { 0 };
        self.space().add(range.clone(), rights | kind).map(|()| range.start)
    }

    /// Chooses the addresses of a new mapping, and frees them if they are fixed.
    pub(super) fn make_room(
        &mut self,
        address: usize,
        len: usize,
        flags: usize,
    ) -> Result<Range<usize>> {
        let len = pages(0, len).map_err(|_| out_of_memory())?.len();
        let space = self.space();
        if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == 0 {
            let hint = pages(address / page_size() * page_size(), len)
                .ok()
                .filter(|it| space.is_in_reach(it) && space.is_free(it));
            return hint.map_or_else(|| space.find_free(len), Ok);
        }
        let range = pages(address, len)?;
        require(flags & MAP_FIXED_NOREPLACE == 0 || space.is_free(&range), EEXIST)?;
        // Outside the addresses for `mmap`, only the binary's own data can be replaced.
        let replaced = if space.is_in_reach(&range) {
            space.within(&range)
        } else {
            space.covering(&range)?
        };
        require(replaced.iter().all(|it| it.flags & SEALED == 0), ENOMEM)?;
        self.unmap(&range);
        Ok(range)
    }

    fn unmap(&mut self, range: &Range<usize>) {
        self.forget_shared(range);
        self.space().remove(range);
    }

    pub fn munmap(&mut self, address: usize, len: usize) -> Result {
        require(len > 0, EINVAL)?;
        self.unmap(&pages(address, len).map_err(|_| EINVAL)?);
        Ok(0)
    }

    pub fn mprotect(&mut self, address: usize, len: usize, protection: usize) -> Result {
        let (range, rights) = (pages(address, len)?, rights_of(protection));
        self.process.note_libc_start(false);
        if range.is_empty() {
            return Ok(0);
        } else if (manifest().stack_start..manifest().stack_end).contains(&address) {
            // The dynamic linker asks for an executable stack for any library that lacks a note, and fails if it is
            // refused. Such libraries never run it, and a jump there is still a fault.
            return require(rights & DATA == DATA, EACCES).map(|()| 0);
        }
        self.space().protect(&range, rights).map(|()| 0)
    }

    pub fn mremap(&mut self, [address, len, new_len, flags, target, _]: [usize; 6]) -> Result {
        const MAY_MOVE: usize = 1;
        const FIXED: usize = 2;
        require(len > 0 && new_len > 0 && matches!(flags, 0 | 1 | 3), EINVAL)?;
        let (old, new_len) =
            (pages(address, len)?, pages(0, new_len).map_err(|_| out_of_memory())?.len());
        // Some libraries find the end of the stack by remapping it until that fails in this way.
        let &[mapping] = &self.space().covering(&old).map_err(|_| EFAULT)?[..] else {
            return Err(EFAULT);
        };
        if new_len <= old.len() && flags & FIXED == 0 {
            self.unmap(&(address + new_len..old.end));
            return Ok(address);
        }
        require(mapping.flags & (SEALED | OVERLAY) == 0, EINVAL)?;
        if self.is_shared_file(&old) {
            require(flags == MAY_MOVE, ENOMEM)?;
            return self.remap_shared(old, new_len, mapping.flags & RIGHTS);
        }
        let (more, kind) = (old.end..address + new_len, mapping.flags & !(TEMPORARY | USED));
        if flags & FIXED == 0 && self.space().is_in_reach(&more) && self.space().is_free(&more) {
            return self.space().add(more, kind).map(|()| address);
        }
        require(flags & MAY_MOVE != 0, ENOMEM)?;
        require(flags & FIXED == 0 || target >= old.end || target + new_len <= old.start, EINVAL)?;
        let new = self.make_room(
            target * usize::from(flags & FIXED != 0),
            new_len,
            if flags & FIXED == 0 { 0 } else { MAP_FIXED },
        )?;
        self.move_mapping(&mapping, new, kind)
    }

    /// Copies a piece at a time and frees it, so that moving takes hardly more memory than staying.
    fn move_mapping(&mut self, mapping: &Mapping, new: Range<usize>, kind: usize) -> Result {
        const PIECE: usize = 4 << 20;
        let (space, old) = (self.space(), range_of(mapping));
        let kept = old.len().min(new.len());
        if kept < new.len() {
            space.add(new.start + kept..new.end, kind)?;
        }
        space.add(new.start..new.start + kept, kind & !(COMMITTED | RIGHTS) | DATA)?;
        space.protect(&old, DATA)?;
        for offset in (0..kept).step_by(PIECE) {
            let piece = old.start + offset..old.start + kept.min(offset + PIECE);
            if mapping.flags & USED != 0 {
                user::put(new.start + offset, user::bytes(piece.start, piece.len())?)?;
            }
            space.remove(&piece);
        }
        space.remove(&old);
        heap::recommit(if kind & COMMITTED != 0 { kept } else { 0 });
        space.set(Mapping {
            start: new.start,
            end: new.start + kept,
            flags: kind & !RIGHTS | DATA,
            source: 0,
        });
        space.protect(&new, kind & RIGHTS).map(|()| new.start)
    }

    pub fn madvise(&mut self, address: usize, len: usize, advice: usize) -> Result {
        const DONT_NEED: usize = 4;
        const FREE: usize = 8;
        const WIPE_ON_FORK: usize = 18;
        const KEEP_ON_FORK: usize = 19;
        let (range, space) = (pages(address, len)?, self.space());
        match advice as u32 as usize {
            DONT_NEED | FREE if !range.is_empty() => {
                space
                    .within(&range)
                    .iter()
                    .filter(|it| it.flags & (BACKED | SEALED) == 0)
                    .for_each(|it| space.clear(it));
            }
            advice @ (WIPE_ON_FORK | KEEP_ON_FORK) if !range.is_empty() => {
                let parts = space.covering(&range)?;
                require(parts.iter().all(|it| it.flags & (BACKED | SEALED) == 0), EINVAL)?;
                let flag = if advice == WIPE_ON_FORK { WIPED } else { 0 };
                parts
                    .into_iter()
                    .for_each(|it| space.set(Mapping { flags: it.flags & !WIPED | flag, ..it }));
            }
            // Hints about paging, core dumps and child processes, none of which there are.
            0..=4 | 8 | 10..=23 => {}
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    pub fn msync(&mut self, address: usize, len: usize) -> Result {
        self.write_back(&pages(address, len)?);
        Ok(0)
    }
}
