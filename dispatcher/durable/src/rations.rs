//! Limits how many failed runs are recorded, since anyone may be able to make a run fail.

use std::collections::HashMap;
use std::time::Duration;

use dandelion_store::state::{millis, now};

/// Of each name there may be this many at once, and then one in each period.
const PER_NAME: (u64, Duration) = (100, Duration::from_secs(60));

/// The same for the KiB of all a tenant's: 1 GiB, and about as much each day.
const PER_TENANT: (u64, Duration) = (1 << 20, Duration::from_millis(82));

/// Token buckets, each as the time at which it is full again.
#[derive(Default)]
pub(crate) struct Rations {
    names: HashMap<String, u64>,
    bytes: u64,
}

impl Rations {
    /// Whether a run of `name` with this many `bytes` may be recorded. If so, it is counted.
    pub fn take(&mut self, name: &str, bytes: usize) -> bool {
        let now = now();
        let after = |full_at: u64, count: u64, (most, period): (u64, Duration)| {
            Some(full_at.max(now) + count * millis(period))
                .filter(|it| it - now <= most * millis(period))
        };
        let own = after(self.names.get(name).copied().unwrap_or(0), 1, PER_NAME);
        let Some((own, all)) = own.zip(after(self.bytes, 1 + bytes as u64 / 1024, PER_TENANT))
        else {
            return false;
        };
        self.names.retain(|_, full_at| *full_at > now);
        self.names.insert(name.into(), own);
        self.bytes = all;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_name_leaves_room_for_others() {
        let mut rations = Rations::default();
        assert_eq!((0..1000).filter(|_| rations.take("flood", 100)).count(), 100);
        assert_eq!((0..10).filter(|_| rations.take("large", 250 << 20)).count(), 4);
        assert!(rations.take("other", 100));
    }
}
