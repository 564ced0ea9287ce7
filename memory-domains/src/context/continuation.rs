//! Continuations: the bytes in which a context differs from its image when its call waits.
//!
//! A continuation is a record for each page that differs: its address, a mask with a bit for each line of the page, and
//! the lines whose bits are set. The function's registers are among those bytes.
//!
//! It is applied as if the function itself had written it, only to writable segments and within its memory. So any bytes
//! at all can harm only the call that resumes them.

use dandelion_abi::fault::{Cause, Fault};
use dandelion_abi::layout::{EXECUTE, READ, WRITE, ZEROS, segment_at};
use dandelion_abi::tables::SystemData;
use dandelion_abi::wire::Reader;
use dandelion_abi::{PAGE, WORD};

use super::{Admitted, Context, Pager};
use crate::restore::{LINE, changed_lines};
use crate::runs::Kind;

/// Set in the address of a page that is to be closed after the call.
const TEMPORARY: usize = 1;

const FORGED: Fault = Cause::ForgedWait.with(0);

/// Takes the next page of a continuation: its address, its mask and its lines.
#[inline]
fn next_page<'a>(records: &mut Reader<'a>) -> Option<(usize, usize, &'a [[u8; LINE]])> {
    let [address, mask] = records.words()?;
    Some((address, mask, records.bytes(mask.count_ones() as usize * LINE)?.as_chunks().0))
}

#[inline]
fn find_changes(page: &[u8; PAGE], original: &[u8; PAGE]) -> usize {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(page: &[u8; PAGE], original: &[u8; PAGE]) -> usize {
            changed_lines(page, original)
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(page, original) };
    }
    changed_lines(page, original)
}

impl Context {
    /// Passes the continuation of a call that has ended to `write`. Returns `None` if that is over `room` bytes.
    pub(crate) fn save(
        &self,
        mut room: usize,
        write: &mut dyn FnMut(&[u8]),
        pager: &mut impl Pager,
    ) -> Option<()> {
        let mut record = [0; 2 * WORD + PAGE];
        for run in self.runs.all().iter().filter(|run| run.state.kind != Kind::Overlay) {
            if usize::from(run.state.rights) & READ == 0 {
                // The function does not run again before the next reset, which closes this run.
                pager.protect(run.range(), READ);
            }
            let segment = self.segment_of(run);
            let pages = self.bytes(Admitted::of(run)).as_chunks::<PAGE>().0;
            for (page, address) in pages.iter().zip(run.range().step_by(PAGE)) {
                let original = match segment.source {
                    ZEROS => &[0; PAGE],
                    // SAFETY: a writable segment is of zeros or of the image, which then has all of its pages.
                    _ => unsafe { self.image(segment.offset + (address - segment.start), PAGE) }
                        .first_chunk()?,
                };
                let mask = find_changes(page, original);
                if mask == 0 {
                    continue;
                }
                let address = address | if run.is_lasting() { 0 } else { TEMPORARY };
                dandelion_abi::write_words(&mut record, [address, mask]);
                let places = record[2 * WORD..].as_chunks_mut::<LINE>().0;
                lines(mask).zip(places).for_each(|(line, place)| *place = page.as_chunks().0[line]);
                let len = 2 * WORD + mask.count_ones() as usize * LINE;
                room = room.checked_sub(len)?;
                write(&record[..len]);
            }
        }
        Some(())
    }

    /// Prepares a pristine context to go on from a `continuation` with a [`Resumption`](dandelion_abi::wait::Resumption).
    /// The rest is as in [`Self::prepare`].
    #[inline(never)]
    pub fn resume(
        &mut self,
        [continuation, resumption]: [&[u8]; 2],
        exit: usize,
        pager: &mut impl Pager,
    ) -> Result<usize, Fault> {
        let mut records = Reader(continuation);
        while !records.0.is_empty() {
            self.apply_stretch(&mut records, pager)?;
        }
        let place = self.layout().system_data;
        let system =
            self.bytes_mut(place, SystemData::SIZE, pager).and_then(|it| SystemData::read(it.0));
        let mut system =
            system.filter(|it| self.layout().heap().contains(&it.heap_start)).ok_or(FORGED)?;
        let (start, len) = (system.heap_start, resumption.len());
        let too_large = Cause::HeapFull.with(0);
        if len > self.layout().heap().end - start || !self.has_room(len, pager) {
            return Err(too_large);
        }
        self.bytes_mut(start, len, pager).ok_or(too_large)?.0.copy_from_slice(resumption);
        system.heap_start += len;
        system.write(self.bytes_mut(place, SystemData::SIZE, pager).ok_or(FORGED)?.0);
        self.push_exit(exit, pager).ok_or(FORGED)
    }

    /// Applies the next records that are of adjacent pages. Those are opened together, since that may take a system call.
    fn apply_stretch(
        &mut self,
        records: &mut Reader<'_>,
        pager: &mut impl Pager,
    ) -> Result<(), Fault> {
        let mut ahead = *records;
        let (first, ..) = next_page(&mut ahead).ok_or(FORGED)?;
        let start = first & !TEMPORARY;
        let index = segment_at(self.segments(), start)
            .filter(|_| start.is_multiple_of(PAGE))
            .ok_or(FORGED)?;
        let (segment, mut len) = (self.segments()[index], PAGE);
        while start + len < segment.end
            && next_page(&mut ahead).is_some_and(|page| page.0 == first + len)
        {
            len += PAGE;
        }
        let pages = self.layout().pages(start..start + len);
        let closed = if segment.source == ZEROS { self.closed_in(&pages) } else { 0 };
        if !segment.is_writable() {
            return Err(FORGED);
        } else if closed > 0 && !self.has_room(closed, pager) {
            return Err(Cause::HeapFull.with(0));
        }
        if first != start {
            self.open(pages.clone(), index, (READ | WRITE, Kind::Temporary), pager);
        }
        let (memory, _) = self.bytes_mut(start, len, pager).ok_or(Cause::Scattered.with(0))?;
        for page in memory.as_chunks_mut::<PAGE>().0 {
            let (_, mask, saved) = next_page(records).ok_or(FORGED)?;
            lines(mask).zip(saved).for_each(|(line, saved)| page.as_chunks_mut().0[line] = *saved);
        }
        if segment.rights & EXECUTE != 0 {
            let runs = self.runs.within(&pages).iter();
            let code = runs.filter(|run| usize::from(run.state.rights) & EXECUTE != 0);
            code.for_each(|run| pager.synchronise_code(run.within(&pages)));
        }
        Ok(())
    }
}

/// The indices of the bits that are set.
#[inline]
fn lines(mut mask: usize) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let line = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        line
    })
}
