//! A value for each key, alive only while someone uses it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Untrusted code picks the keys, so those no longer in use must not pile up.
pub(super) struct PerKey<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Clone + Eq + Hash, V> PerKey<K, V> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    /// The value that others hold for `key`, or else a new one.
    pub(super) fn share(&self, key: &K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut map = self.0.lock();
        if let Some(value) = map.get(key).and_then(Weak::upgrade) {
            return value;
        }
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            // Doubling the capacity keeps the amortised cost of sweeps constant.
            let live = map.len();
            map.reserve(live);
        }
        let value = Arc::new(make());
        map.insert(key.clone(), Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_in_use_are_shared_and_the_rest_forgotten() {
        let values = PerKey::new();
        let _held = values.share(&0, || "held");
        for key in 1..1000 {
            values.share(&key, || "dropped");
        }
        assert_eq!(*values.share(&0, || "new"), "held");
        assert_eq!(*values.share(&999, || "new"), "new");
        assert!(values.0.lock().len() < 16);
    }
}
