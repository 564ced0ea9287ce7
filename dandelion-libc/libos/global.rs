//! Global variables.

use core::cell::UnsafeCell;

/// A variable of the library OS, which runs on one thread and is never interrupted.
#[repr(transparent)]
pub struct Global<T>(UnsafeCell<T>);

// SAFETY: there is only one real thread.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `work` must not use the same variable again.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: each variable is private to a module that keeps that rule.
        work(unsafe { &mut *self.0.get() })
    }
}
