//! Serves a function's page faults, and the [requests](Request) of a program's library OS.
//!
//! The mappings and the requests are untrusted. Whatever they say, pages are opened only through
//! `Context::open`, which keeps to the rights of their segment, and only within the call's memory.

use core::ops::Range;

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::layout::{EXECUTE, MAX_RUNS, READ, WRITE, ZEROS, segment_at};
use dandelion_abi::paging::{Exception, Mapping, Paging, RIGHTS, Request, TEMPORARY};
use dandelion_abi::{HUGE, PAGE, WORD, write_words};

use crate::restore::{clear, is_zero};
use crate::runs::{Kind, State};
use crate::{Context, Pager};

/// A huge page of zeros with this many separate runs is being used at random, and is opened whole.
const CROWDED: usize = 8;

/// The most that one request clears or copies, so that the engine soon gets to look at the deadline again.
const MAX_WRITTEN: usize = 16 << 20;

/// Zeros are given back in pieces of this size, since each gap costs a mapping.
const RECLAIMED: usize = 16 * PAGE;

const SCATTERED: Fault = Cause::Scattered.with(0);

impl Context {
    /// Opens the page at `address`, at which the function has faulted for lack of `right`. Returns `false` if it
    /// may not have that right there.
    pub(crate) fn touch(
        &mut self,
        address: usize,
        right: usize,
        pager: &mut impl Pager,
    ) -> Result<bool, Fault> {
        let Some(index) = segment_at(self.segments(), address) else { return Ok(false) };
        let size = self.layout().page_size();
        let (segment, page) = (self.segments()[index], address / size * size);
        let mapping = self.mapping_at(address);
        let Some(mapping) = mapping.filter(|it| segment.is_writable() && it.flags & right != 0)
        else {
            return Ok(false);
        };
        if segment.rights & right == 0 {
            return Err(Cause::NeedsWritableCode.with(address));
        }
        let wanted = self.around(page, segment.source == ZEROS);
        let start = wanted.start.max(segment.start).max(mapping.start / size * size);
        let end = wanted.end.min(segment.end).min(mapping.end).next_multiple_of(size);
        let range = match segment.source {
            ZEROS if self.open_zeros() + self.closed_in(&(start..end)) > self.layout().room => {
                // Without a margin, a call at its limit would scan its memory at every fault.
                let margin = self.layout().room / 32;
                self.has_room(margin, pager).then_some(()).ok_or(Cause::HeapFull.with(0))?;
                let reach = margin / 2 / size * size;
                start.max(page.saturating_sub(reach))..end.min(page + reach.max(size))
            }
            _ => start..end,
        };
        let kind = if mapping.flags & TEMPORARY == 0 { Kind::Lasting } else { Kind::Temporary };
        self.open(range, index, (mapping.flags | READ, kind), pager).ok_or(SCATTERED)?;
        Ok(true)
    }

    /// The pages to open for a fault at `page`. Memory that fills from one end is opened in growing steps, up to
    /// a huge page. Writes to the image's pages are mostly scattered, so there the steps grow slowly.
    fn around(&self, page: usize, is_zeros: bool) -> Range<usize> {
        let (runs, block) = (self.runs(), page / HUGE * HUGE..(page / HUGE + 1) * HUGE);
        let size = self.layout().page_size();
        let step = |neighbour: Option<usize>| {
            let len =
                neighbour.and_then(|address| runs.at(address)).map_or(0, |run| run.range().len());
            if is_zeros { len } else { len / 4 / size * size }
        };
        if is_zeros && runs.within(&block).len() >= CROWDED || runs.all().len() > MAX_RUNS / 2 {
            return block;
        }
        // `memcpy` may go backwards, so a large buffer that is being filled can fault a little beyond its end.
        let below = runs.within(&(page.saturating_sub(HUGE)..page)).last().filter(|_| is_zeros);
        if let Some(run) = below.filter(|run| page.wrapping_sub(run.end) < run.range().len() / 4) {
            return run.end.max(block.start)..block.end.min(run.end + run.range().len());
        }
        match (step(page.checked_sub(size)), step(Some(page + size))) {
            (0, 0) => page..page + size,
            (0, down) => (page + size).saturating_sub(down).max(block.start)..page + size,
            (up, _) => page..block.end.min(page + up),
        }
    }

    /// Whether the call could touch `bytes` more. If need be, this closes the pages that are still zeros, so the
    /// answer hardly depends on what earlier calls have opened.
    #[inline]
    pub(crate) fn has_room(&mut self, bytes: usize, pager: &mut impl Pager) -> bool {
        let Some(most) = self.layout().room.checked_sub(bytes) else { return false };
        if self.open_zeros() > most {
            self.reclaim(pager);
        }
        self.open_zeros() <= most
    }

    #[cold]
    fn reclaim(&mut self, pager: &mut impl Pager) -> Option<()> {
        let (mut next, size) = (0, self.layout().page_size());
        while let Some(&run) = self.runs().within(&(next..usize::MAX)).first() {
            let (mut blank, index) = (run.start, usize::from(run.state.segment));
            next = run.end;
            if !run.is_accessible() || self.segment_of(&run).source != ZEROS {
                continue;
            }
            for page in run.range().step_by(size).chain([run.end]) {
                let bytes = if page < run.end { self.admit(page, size, pager) } else { None };
                if !bytes.is_some_and(|bytes| is_zero(self.bytes(bytes))) {
                    let is_at_edge = blank == run.start || page == run.end;
                    if page - blank >= if is_at_edge { PAGE } else { RECLAIMED } {
                        self.close(blank..page, index, pager)?;
                    }
                    blank = page + size;
                }
            }
        }
        Some(())
    }

    /// What the function has mapped at `address`. All of a bare function's memory, and of a library OS's own, is
    /// plain data.
    pub(crate) fn mapping_at(&self, address: usize) -> Option<Mapping> {
        let layout = self.layout();
        if !layout.is_program() || layout.libos.own().contains(&address) {
            let rights =
                self.segments()[segment_at(self.segments(), address)?].closed_rights & EXECUTE;
            return Some(Mapping {
                start: 0,
                end: usize::MAX,
                flags: READ | WRITE | rights,
                source: 0,
            });
        }
        let Paging { mappings, count, .. } = self.paging()?;
        let mut candidates = 0..count;
        while !candidates.is_empty() {
            let middle = candidates.start + candidates.len() / 2;
            let place = mappings.checked_add(middle.checked_mul(Mapping::SIZE)?)?;
            match Mapping::read(&self.peek::<{ Mapping::SIZE }>(place)?)? {
                mapping if address < mapping.start => candidates.end = middle,
                mapping if address >= mapping.end => candidates.start = middle + 1,
                mapping => return Some(mapping),
            }
        }
        None
    }

    fn paging(&self) -> Option<Paging> {
        Paging::read(&self.peek::<{ Paging::SIZE }>(self.layout().libos.paging)?)
    }

    /// Whether the program handles `signal`, if the instruction at `instruction` raises it.
    pub(crate) fn catches(&self, signal: usize, instruction: usize) -> bool {
        self.layout().is_program()
            && !self.layout().libos.own().contains(&instruction)
            && self.paging().is_some_and(|paging| signal < 32 && paging.caught >> signal & 1 == 1)
    }

    /// Writes an exception down for the library OS, and returns the address at which the function is to go on.
    pub(crate) fn pass_on<const N: usize>(
        &mut self,
        exception: Exception,
        registers: [usize; N],
        pager: &mut impl Pager,
    ) -> Option<usize> {
        let place = self.layout().libos.paging + Paging::SIZE;
        let (memory, _) = self.bytes_mut(place, Exception::SIZE + N * WORD, pager)?;
        exception.write(memory);
        write_words(&mut memory[Exception::SIZE..], registers);
        Some(self.layout().libos.exception)
    }

    /// Serves a request of the library OS, and returns its answer. An invalid one is an illegal instruction.
    pub(crate) fn serve(
        &mut self,
        [request, start, end, rights, source]: [usize; 5],
        pager: &mut impl Pager,
    ) -> Result<usize, Fault> {
        const INVALID: Fault = Cause::Signal.with(4);
        let request = Request::from_number(request).ok_or(INVALID)?;
        if request == Request::HasRoom {
            return Ok(self.has_room(start, pager).into());
        } else if start >= end || !(start | end).is_multiple_of(self.layout().page_size()) {
            return Err(INVALID);
        }
        let (mut next, mut budget) = (start, MAX_WRITTEN);
        while next < end && budget > 0 {
            let index = segment_at(self.segments(), next);
            let index =
                index.filter(|&index| self.segments()[index].is_writable()).ok_or(INVALID)?;
            let rest = next..end.min(self.segments()[index].end);
            next = match request {
                Request::Protect => self.protect(rest, index, rights & RIGHTS, &mut budget, pager),
                Request::Clear => self.clear(rest, index, &mut budget, pager),
                Request::Map => {
                    return Ok(self.map(start..end, index, rights, source, pager).is_some().into());
                }
                Request::HasRoom | Request::Resume => return Err(INVALID),
            }
            .ok_or(SCATTERED)?;
        }
        Ok(next)
    }

    /// Takes the rights beyond `rights` from a prefix of `range`, and returns the end of that prefix.
    fn protect(
        &mut self,
        range: Range<usize>,
        index: usize,
        rights: usize,
        budget: &mut usize,
        pager: &mut impl Pager,
    ) -> Option<usize> {
        let (pages, had, kind) = match self.runs().within(&range).first() {
            Some(run) if run.start <= range.start => {
                (run.within(&range), run.state.rights.into(), run.state.kind)
            }
            following => {
                let mut closed = range.start..following.map_or(range.end, |run| run.start);
                if self.segments()[index].source != ZEROS {
                    closed.end = closed.end.min(closed.start + *budget);
                    *budget -= closed.len();
                }
                (closed, self.segments()[index].closed_rights, Kind::Temporary)
            }
        };
        // Only an overlay gains rights here. Other pages do at their next fault.
        let rights = if kind == Kind::Overlay { rights } else { rights & had };
        if rights != had {
            self.open(pages.clone(), index, (rights, kind), pager)?;
        }
        Some(pages.end)
    }

    /// Makes a prefix of `range` zeros, and returns the end of that prefix.
    fn clear(
        &mut self,
        range: Range<usize>,
        index: usize,
        budget: &mut usize,
        pager: &mut impl Pager,
    ) -> Option<usize> {
        let mut pages = range.clone();
        if self.segments()[index].source == ZEROS {
            let Some(&run) = self.runs().within(&range).first() else { return Some(range.end) };
            pages = run.within(&range);
            if !run.is_accessible() {
                return self.close(pages.clone(), index, pager).map(|()| pages.end);
            }
        }
        let len = pages.len().min(*budget);
        *budget -= len;
        clear(self.bytes_mut(pages.start, len, pager)?.0);
        Some(pages.start + len)
    }

    fn map(
        &mut self,
        range: Range<usize>,
        index: usize,
        rights: usize,
        source: usize,
        pager: &mut impl Pager,
    ) -> Option<()> {
        let (target, file) =
            (self.segments()[index], self.segments()[segment_at(self.segments(), source)?]);
        let is_valid = target.source == ZEROS
            && range.end <= target.end
            && source.is_multiple_of(self.layout().page_size())
            && range.len() <= file.end - source
            && self.has_space();
        let (archive, rights) =
            (file.archive().filter(|_| is_valid)?, rights & target.rights & !WRITE);
        let state = State {
            segment: index.try_into().ok()?,
            rights: rights.try_into().ok()?,
            kind: Kind::Overlay,
        };
        // What is underneath must be zeros again, since it no longer counts as open.
        if self.closed_in(&range) < range.len() {
            pager.release(range.clone());
            self.record(range.clone(), &target, None)?;
        }
        let offset = file.offset + (source - file.start);
        (self.has_space() && pager.overlay(range.clone(), rights, archive, offset)).then_some(())?;
        self.record(range, &target, Some(state))
    }
}
