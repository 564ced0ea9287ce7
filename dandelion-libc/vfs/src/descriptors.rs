//! A table of file descriptors.

use alloc::vec::Vec;

use crate::error::Errno;

struct Slot<T> {
    value: T,
    closes_on_exec: bool,
}

/// Numbers for open things. To duplicate a descriptor, insert a clone of a shared `T`.
pub struct Descriptors<T> {
    slots: Vec<Option<Slot<T>>>,
    /// No number below this is free.
    search_from: usize,
    limit: usize,
}

impl<T> Descriptors<T> {
    /// An empty table, whose numbers stay below `limit`. It allocates nothing.
    pub const fn new(limit: usize) -> Self {
        Self { slots: Vec::new(), search_from: 0, limit }
    }

    /// `RLIMIT_NOFILE`.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Descriptors that are open at or above the new limit stay open.
    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    fn slot(&self, number: usize) -> Result<&Slot<T>, Errno> {
        self.slots.get(number).and_then(Option::as_ref).ok_or(Errno::EBADF)
    }

    fn slot_mut(&mut self, number: usize) -> Result<&mut Slot<T>, Errno> {
        self.slots.get_mut(number).and_then(Option::as_mut).ok_or(Errno::EBADF)
    }

    /// What is open under a number.
    pub fn get(&self, number: usize) -> Result<&T, Errno> {
        self.slot(number).map(|slot| &slot.value)
    }

    /// What is open under a number.
    pub fn get_mut(&mut self, number: usize) -> Result<&mut T, Errno> {
        self.slot_mut(number).map(|slot| &mut slot.value)
    }

    /// `F_GETFD`.
    pub fn closes_on_exec(&self, number: usize) -> Result<bool, Errno> {
        self.slot(number).map(|slot| slot.closes_on_exec)
    }

    /// `F_SETFD`.
    pub fn set_closes_on_exec(&mut self, number: usize, closes: bool) -> Result<(), Errno> {
        self.slot_mut(number).map(|slot| slot.closes_on_exec = closes)
    }

    /// The lowest free number that is at least `lowest`, or `EMFILE`. The table then has room for it, so
    /// that [`Self::insert_at`] cannot fail after a file has been created.
    pub fn reserve(&mut self, lowest: usize) -> Result<usize, Errno> {
        let is_free = |&number: &usize| self.slot(number).is_err();
        let number =
            (lowest.max(self.search_from)..self.limit).find(is_free).ok_or(Errno::EMFILE)?;
        if lowest <= self.search_from {
            self.search_from = number;
        }
        self.make_room(number).map(|()| number)
    }

    fn make_room(&mut self, number: usize) -> Result<(), Errno> {
        if number >= self.slots.len() {
            self.slots.try_reserve(number + 1 - self.slots.len()).map_err(|_| Errno::ENOMEM)?;
            self.slots.resize_with(number + 1, || None);
        }
        Ok(())
    }

    /// Puts `value` under the lowest free number.
    pub fn insert(&mut self, value: T, closes_on_exec: bool) -> Result<usize, Errno> {
        let number = self.reserve(0)?;
        self.insert_at(number, value, closes_on_exec).map(|_| number)
    }

    /// Puts `value` under `number`, as `dup2` does, and returns what was there for the caller to close.
    pub fn insert_at(
        &mut self,
        number: usize,
        value: T,
        closes_on_exec: bool,
    ) -> Result<Option<T>, Errno> {
        if number >= self.limit {
            return Err(Errno::EBADF);
        }
        self.make_room(number)?;
        Ok(self.slots[number].replace(Slot { value, closes_on_exec }).map(|slot| slot.value))
    }

    /// Frees a number, and returns what was there for the caller to close.
    pub fn remove(&mut self, number: usize) -> Result<T, Errno> {
        let slot = self.slots.get_mut(number).and_then(Option::take).ok_or(Errno::EBADF)?;
        self.search_from = self.search_from.min(number);
        Ok(slot.value)
    }

    /// The open descriptors, in order.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.slots.iter().enumerate().filter_map(|(at, slot)| Some((at, &slot.as_ref()?.value)))
    }
}
