//! The implicit inputs of a program's call: the time at which it starts, and a seed for its random bytes.

use std::time::UNIX_EPOCH;

use dandelion_abi::program::{Implicit, Seed};

use crate::Call;

/// What is settled of a call's implicit inputs beforehand, so that the call can be repeated.
#[derive(Clone, Copy)]
pub struct Preset {
    /// Its seed.
    pub seed: Seed,
    /// Its time, unless that is to be the moment at which it starts.
    pub time: Option<u64>,
}

impl Call {
    /// Where its clock starts, if it starts `now`.
    pub(crate) fn time(&self, now: u64) -> u64 {
        self.preset.as_ref().and_then(|preset| preset.time).unwrap_or(now)
    }

    /// What it is given if it starts `now`.
    pub(crate) fn implicit(&self, now: u64) -> Implicit {
        let seed = self.preset.as_ref().map_or_else(new_seed, |preset| preset.seed);
        Implicit { time: self.time(now), seed }
    }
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

/// A secret seed, from the thread's own ChaCha generator, which asks the kernel once in 2,048 seeds.
pub fn new_seed() -> Seed {
    let mut seed = Seed::default();
    rand::fill(&mut seed);
    seed
}

/// The wall clock, in nanoseconds since 1970.
pub fn wall_clock() -> u64 {
    UNIX_EPOCH.elapsed().ok().and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(0)
}
