//! The table of a run's live frames: a slab with generational ids.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::Frame;
use crate::callee::Callable;
use crate::ids::{FrameId, StepId};

pub(crate) struct Frames<'a, C> {
    slots: Slab<(usize, Frame<'a, C>)>,
    opened: usize,
    size: usize,
}

impl<'a, C: Callable> Frames<'a, C> {
    /// The sum of the frames' [sizes](Frame::size).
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

    /// Returns `None` if the frame has closed or been dropped.
    pub fn get(&self, id: FrameId) -> Option<&Frame<'a, C>> {
        self.slots.get(id.slot).filter(|(serial, _)| *serial == id.serial).map(|(_, frame)| frame)
    }

    /// Pops the steps of dropped frames off the front of `queue`, and returns its new head.
    pub fn first_live(&self, queue: &mut VecDeque<StepId>) -> Option<StepId> {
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
