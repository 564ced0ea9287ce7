//! The open pages of a context, as a sorted table of runs.
//!
//! A page is *open* once the function may have changed it or its rights. It costs a fault to open and a
//! comparison in each reset, and each run costs the kernel up to two mappings.

use core::ops::Range;

use dandelion_abi::layout::{MAX_RUNS, READ, RUN_TABLE, WRITE};

/// Adjacent open pages of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Run {
    pub(crate) start: usize,
    pub(crate) end: usize,
    pub(crate) state: State,
}

const _: () = assert!(size_of::<[Run; MAX_RUNS]>() <= RUN_TABLE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct State {
    pub segment: u16,
    pub rights: u8,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Kind {
    /// It stays open for later calls, if it is readable and writable.
    Lasting = 0,
    /// It is closed after this call.
    Temporary,
    /// It shows an archive's pages in place of its own, until it is closed after this call.
    Overlay,
}

#[derive(Debug)]
pub(crate) struct Runs<'a> {
    table: &'a mut [Run; MAX_RUNS],
    len: usize,
}

impl Run {
    #[inline]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// The part of it that lies in `range`.
    pub(crate) fn within(&self, range: &Range<usize>) -> Range<usize> {
        self.start.max(range.start)..self.end.min(range.end)
    }

    /// Whether the engine can read and write it.
    #[inline]
    pub(crate) fn is_accessible(&self) -> bool {
        usize::from(self.state.rights) & (READ | WRITE) == READ | WRITE
    }

    #[inline]
    pub(crate) fn is_lasting(&self) -> bool {
        self.is_accessible() && self.state.kind == Kind::Lasting
    }
}

impl<'a> Runs<'a> {
    pub fn new(table: &'a mut [Run; MAX_RUNS]) -> Self {
        Self { table, len: 0 }
    }

    #[inline]
    pub fn all(&self) -> &[Run] {
        &self.table[..self.len]
    }

    /// Those that overlap `range`.
    #[inline]
    pub fn within(&self, range: &Range<usize>) -> &[Run] {
        &self.all()[self.indices(range)]
    }

    /// The run that holds `address`.
    #[inline]
    pub fn at(&self, address: usize) -> Option<Run> {
        let run = self.all().get(self.all().partition_point(|run| run.end <= address))?;
        (run.start <= address).then_some(*run)
    }

    /// Whether [`Self::set`] may be called.
    pub fn has_space(&self) -> bool {
        self.len + 2 <= MAX_RUNS
    }

    /// Gives the pages of `range`, which is not empty, a `state`, or closes them.
    pub fn set(&mut self, range: Range<usize>, state: Option<State>) {
        // Its neighbours are replaced too, so that equal ones merge.
        let old = self.indices(&(range.start.saturating_sub(1)..range.end + 1));
        let (first, last) = (self.all()[old.clone()].first(), self.all()[old.clone()].last());
        let parts = [
            first.map(|&run| Run { end: range.start, ..run }),
            state.map(|state| Run { start: range.start, end: range.end, state }),
            last.map(|&run| Run { start: range.end, ..run }),
        ];
        let (mut new, mut count) = ([self.table[0]; 3], 0_usize);
        for run in parts.into_iter().flatten().filter(|run| run.start < run.end) {
            match new[..count].last_mut() {
                Some(last) if last.end == run.start && last.state == run.state => {
                    last.end = run.end
                }
                _ => (new[count], count) = (run, count + 1),
            }
        }
        self.table.copy_within(old.end..self.len, old.start + count);
        self.table[old.start..][..count].copy_from_slice(&new[..count]);
        self.len = self.len - old.len() + count;
    }

    /// Closes the runs that are not [lasting](Run::is_lasting).
    pub fn keep_lasting(&mut self) {
        let all = core::mem::take(&mut self.len);
        for index in 0..all {
            if self.table[index].is_lasting() {
                self.table[self.len] = self.table[index];
                self.len += 1;
            }
        }
    }

    #[inline]
    fn indices(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.all().partition_point(|run| run.end <= range.start);
        first..first + self.all()[first..].partition_point(|run| run.start < range.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_agree_with_a_state_for_each_page() {
        let state = |rights| State { segment: 0, rights, kind: Kind::Lasting };
        let mut table = vec![Run { start: 0, end: 0, state: state(0) }; MAX_RUNS];
        let mut runs = Runs::new(table.as_mut_slice().try_into().unwrap());
        let (mut pages, mut random) = ([None; 64], fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let start = random.usize(..pages.len());
            let range = start..pages.len().min(start + random.usize(1..9));
            let new = Some(random.u8(..3)).filter(|&rights| rights > 0).map(state);
            pages[range.clone()].fill(new);
            runs.set(range, new);
            assert!((0..).zip(pages).all(|(page, it)| runs.at(page).map(|run| run.state) == it));
            let merged = pages.chunk_by(|a, b| a == b).filter(|pages| pages[0].is_some());
            assert_eq!(runs.all().len(), merged.count());
        }
    }
}
