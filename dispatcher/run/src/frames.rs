//! The live frames of a run, under names that are never used again.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use slab::Slab;

use crate::Place;
use crate::callee::Callable;
use crate::frame::Frame;

/// Later frames sort after earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FrameId {
    serial: usize,
    slot: usize,
}

pub(crate) struct Frames<'a, C> {
    slots: Slab<(usize, Frame<'a, C>)>,
    opened: usize,
    size: usize,
}

impl FrameId {
    pub const NONE: Self = Self { serial: 0, slot: usize::MAX };
}

impl<'a, C: Callable> Frames<'a, C> {
    /// The variables and steps of all of them.
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn insert(&mut self, frame: Frame<'a, C>) -> FrameId {
        self.opened += 1;
        self.size += frame.size();
        FrameId { serial: self.opened, slot: self.slots.insert((self.opened, frame)) }
    }

    pub fn remove(&mut self, id: FrameId) -> Frame<'a, C> {
        self.size -= self[id].size();
        self.slots.remove(id.slot).1
    }

    /// `None` once it has closed or been dropped.
    pub fn get(&self, id: FrameId) -> Option<&Frame<'a, C>> {
        self.slots.get(id.slot).filter(|(serial, _)| *serial == id.serial).map(|(_, frame)| frame)
    }

    /// The head of `queue`, once the steps of dropped frames are off it.
    pub fn first_live(&self, queue: &mut VecDeque<Place>) -> Option<Place> {
        while queue.pop_front_if(|(id, _)| self.get(*id).is_none()).is_some() {}
        queue.front().copied()
    }
}

impl<C> Default for Frames<'_, C> {
    fn default() -> Self {
        Self { slots: Slab::new(), opened: 0, size: 0 }
    }
}

impl<'a, C: Callable> Index<FrameId> for Frames<'a, C> {
    type Output = Frame<'a, C>;

    fn index(&self, id: FrameId) -> &Frame<'a, C> {
        debug_assert!(self.get(id).is_some());
        &self.slots[id.slot].1
    }
}

impl<C: Callable> IndexMut<FrameId> for Frames<'_, C> {
    fn index_mut(&mut self, id: FrameId) -> &mut Self::Output {
        debug_assert!(self.get(id).is_some());
        &mut self.slots[id.slot].1
    }
}
