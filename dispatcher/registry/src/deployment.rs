//! The implicit inputs of a function's start-up: a time and a secret seed, chosen when it is
//! deployed. They are stored with it, so that its snapshot is the same on any worker and after any
//! restart.

use dandelion_compute_drivers::{Determinism, Implicit, Interface, StartUp, new_seed, wall_clock};
use dandelion_libc::javascript;
use serde::{Deserialize, Serialize};

use crate::config::{FunctionConfig, Runtime};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Deployment {
    time: u64,
    #[serde(with = "hex")]
    seed: [u8; 32],
    /// Whether its script may seed a generator from the clock or from random bytes while it starts.
    /// Calls must not share such a generator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seeds_at_start: bool,
}

/// Hex gives every seed the same length, so that deploying a function again takes no more of a
/// tenant's quota.
mod hex {
    use blake3::Hash;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(seed: &[u8; 32], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&Hash::from_bytes(*seed).to_hex())
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<[u8; 32], D::Error> {
        Hash::from_hex(String::deserialize(from)?).map(Into::into).map_err(D::Error::custom)
    }
}

impl Deployment {
    pub fn new() -> Self {
        Self { time: wall_clock(), seed: new_seed(), seeds_at_start: false }
    }

    pub fn implicit(&self) -> Implicit {
        Implicit { time: self.time, seed: self.seed }
    }
}

/// The interface that engines call a function by. A function has no `deployment` only in a run that
/// began under the first release, and it then keeps that release's frozen clock and random bytes.
pub(crate) fn interface(
    name: &str,
    config: &FunctionConfig,
    deployment: Option<&Deployment>,
) -> Interface {
    let determinism = match deployment {
        None => Determinism::Frozen,
        Some(_) if config.deterministic => Determinism::On,
        Some(_) => Determinism::Off,
    };
    let is_for_each_call = !config.snapshot || deployment.is_some_and(|it| it.seeds_at_start);
    let start_up = match config.runtime {
        None => StartUp::Plain,
        Some(_) if determinism == Determinism::Off && is_for_each_call => StartUp::Runtime,
        Some(_) => StartUp::Script,
    };
    let mut interface = config.interface(name);
    if config.runtime == Some(Runtime::JavaScript) {
        interface.arguments.splice(1..1, javascript::arguments(config.memory));
    }
    Interface {
        determinism,
        start_up,
        // Otherwise a hash map would read random bytes, and no result could be cached.
        has_fixed_hash_keys: config.memoize,
        deployment: deployment.map(Deployment::implicit).unwrap_or_default(),
        ..interface
    }
}
