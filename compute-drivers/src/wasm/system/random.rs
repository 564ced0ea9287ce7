//! Random bytes, in the same streams as the library OS gives a native program.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use dandelion_abi::program::{ASKED_RANDOM, Seed};
use dandelion_data::Set;

use super::guest::Guest;
use super::{Answer, System};
use crate::Determinism;

const BLOCK: usize = 64;
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
const MIXER: u64 = 0xBF58_476D_1CE4_E5B9;

pub(super) enum Random {
    /// ChaCha20 under the call's seed. Each request begins with a new block.
    Secret { seed: Seed, blocks: u64 },
    /// SplitMix64, from a hash of the inputs that is taken at the first request.
    Deterministic(Option<u64>),
}

impl Random {
    pub fn new(determinism: Determinism, seed: Seed) -> Self {
        match determinism {
            Determinism::Off => Self::Secret { seed, blocks: 0 },
            Determinism::On | Determinism::Frozen => Self::Deterministic(None),
        }
    }
}

impl System {
    pub(super) fn random_get(&mut self, guest: &mut Guest, to: u32, len: u32) -> Answer {
        self.fill_randomly(guest.get_mut(to, len as usize)?);
        Ok(())
    }

    pub(super) fn fill_randomly(&mut self, buffer: &mut [u8]) {
        self.asked |= ASKED_RANDOM;
        match &mut self.random {
            Random::Secret { seed, blocks } => {
                let mut stream = ChaCha20Rng::from_seed(*seed);
                stream.set_block_pos(*blocks);
                stream.fill_bytes(buffer);
                *blocks += buffer.len().div_ceil(BLOCK) as u64;
            }
            Random::Deterministic(state) => {
                split_mix(state.get_or_insert_with(|| hash_inputs(&self.inputs)), buffer);
            }
        }
    }
}

fn split_mix(state: &mut u64, buffer: &mut [u8]) {
    for chunk in buffer.chunks_mut(8) {
        *state = state.wrapping_add(GOLDEN);
        let word = (*state ^ *state >> 30).wrapping_mul(MIXER);
        let word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        chunk.copy_from_slice(&(word ^ word >> 31).to_le_bytes()[..chunk.len()]);
    }
}

fn hash_inputs(inputs: &[Set]) -> u64 {
    inputs.iter().fold(0, |hash, set| {
        set.iter().fold(hash_bytes(hash, &set.len().to_le_bytes()), |hash, item| {
            let hash = hash_bytes(hash ^ u64::from(item.key()), item.name().as_bytes());
            hash_bytes(hash, item.data())
        })
    })
}

fn hash_bytes(hash: u64, bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last =
        rest.iter().fold(bytes.len() as u64, |word, &it| word.rotate_left(8) ^ u64::from(it));
    words.iter().copied().map(u64::from_le_bytes).chain([last]).fold(hash, |hash, word| {
        let hash = (hash ^ word).wrapping_mul(MIXER).wrapping_add(GOLDEN);
        hash ^ hash >> 31
    })
}
