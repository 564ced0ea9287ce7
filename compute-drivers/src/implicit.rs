//! The implicit inputs of a program's call: the time at which it starts, and a seed for its random bytes.

use std::time::UNIX_EPOCH;

use dandelion_abi::program::{Implicit, Seed};

/// Implicit inputs that are fixed in advance, so that the call can be repeated.
#[derive(Clone, Copy)]
pub struct Preset {
    /// Its seed.
    pub seed: Seed,
    /// Its time, unless that is to be the moment at which it starts.
    pub time: Option<u64>,
}

impl From<Implicit> for Preset {
    fn from(Implicit { time, seed }: Implicit) -> Self {
        Self { seed, time: Some(time) }
    }
}

impl std::fmt::Debug for Preset {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Preset").field("time", &self.time).finish_non_exhaustive()
    }
}

/// A secret seed, from the thread's own ChaCha generator, which reseeds from the kernel once in 2,048 seeds.
pub fn new_seed() -> Seed {
    let mut seed = Seed::default();
    rand::fill(&mut seed);
    seed
}

/// The wall clock, in nanoseconds since 1970.
pub fn wall_clock() -> u64 {
    UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(0)
}
