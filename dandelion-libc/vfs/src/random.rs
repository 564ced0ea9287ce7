//! Random bytes: ChaCha20 under the call's seed or, in a deterministic function, SplitMix64 from a hash of
//! its inputs. Durable runs replay both streams, so neither may change by a bit.

use dandelion_abi::program::Seed;

use crate::host::{Host, Side};

/// The process id of a deterministic function. Every other is greater.
pub const FIRST_PROCESS_ID: u32 = 2;
const MAX_PROCESS_ID: u32 = 1 << 22;

const BLOCK: usize = 64;
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
const MIXER: u64 = 0xBF58_476D_1CE4_E5B9;

/// Whether a program has got its inputs. Each phase has its own nonce, which is this number, and another
/// for its process id, which is 2 more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has.
    Call = 0,
    /// It runs before its snapshot.
    StartUp = 1,
}

/// How far a program has drawn from the streams.
#[derive(Clone, Copy, Debug, Default)]
pub struct Random {
    blocks: [u64; 2],
    state: u64,
    is_seeded: bool,
}

impl Random {
    /// Nothing has been drawn.
    pub const fn new() -> Self {
        Self { blocks: [0; 2], state: 0, is_seeded: false }
    }

    /// Draws from the secret stream. Each request begins with a new block, so that nothing drawn is kept.
    pub fn fill_secret(&mut self, seed: &Seed, phase: Phase, buffer: &mut [u8]) {
        let counter = &mut self.blocks[phase as usize];
        for chunk in buffer.chunks_mut(BLOCK) {
            let block = chacha20(seed, *counter, phase as u64).map(u32::to_le_bytes);
            chunk.copy_from_slice(&block.as_flattened()[..chunk.len()]);
            *counter += 1;
        }
    }

    /// Whether the deterministic stream has been [seeded](Self::seed).
    pub fn is_seeded(&self) -> bool {
        self.is_seeded
    }

    /// Restarts the deterministic stream from [`hash_inputs`], before the first draw in [`Phase::Call`].
    pub fn seed(&mut self, hash: u64) {
        (self.state, self.is_seeded) = (hash, true);
    }

    /// Draws from the deterministic stream.
    pub fn fill_deterministic(&mut self, buffer: &mut [u8]) {
        split_mix(&mut self.state, buffer);
    }
}

/// The process id of a function that is not deterministic.
pub fn process_id(seed: &Seed, phase: Phase) -> u32 {
    let word = chacha20(seed, 0, 2 + phase as u64)[0];
    FIRST_PROCESS_ID + 1 + word % (MAX_PROCESS_ID - FIRST_PROCESS_ID - 1)
}

/// RFC 8439, section 2.3, with a counter and a nonce of 64 bits each.
pub fn chacha20(seed: &Seed, counter: u64, nonce: u64) -> [u32; 16] {
    let mut start = [0; 16];
    let [counter, nonce] = [counter, nonce].map(u64::to_le_bytes);
    let parts = [&b"expand 32-byte k"[..], seed, &counter, &nonce];
    let words = parts.into_iter().flat_map(|part| part.as_chunks().0);
    start.iter_mut().zip(words).for_each(|(word, bytes)| *word = u32::from_le_bytes(*bytes));
    let mut x = start;
    for _ in 0..10 {
        quarter_round(&mut x, [0, 4, 8, 12]);
        quarter_round(&mut x, [1, 5, 9, 13]);
        quarter_round(&mut x, [2, 6, 10, 14]);
        quarter_round(&mut x, [3, 7, 11, 15]);
        quarter_round(&mut x, [0, 5, 10, 15]);
        quarter_round(&mut x, [1, 6, 11, 12]);
        quarter_round(&mut x, [2, 7, 8, 13]);
        quarter_round(&mut x, [3, 4, 9, 14]);
    }
    core::array::from_fn(|index| x[index].wrapping_add(start[index]))
}

#[inline(always)]
fn quarter_round(x: &mut [u32; 16], [a, b, c, d]: [usize; 4]) {
    let mut step = |sum: usize, term: usize, mixed: usize, bits| {
        x[sum] = x[sum].wrapping_add(x[term]);
        x[mixed] = (x[mixed] ^ x[sum]).rotate_left(bits);
    };
    step(a, b, d, 16);
    step(c, d, b, 12);
    step(a, b, d, 8);
    step(c, d, b, 7);
}

/// Fills `buffer` from SplitMix64. Each request begins with a new word.
pub fn split_mix(state: &mut u64, buffer: &mut [u8]) {
    for chunk in buffer.chunks_mut(8) {
        *state = state.wrapping_add(GOLDEN);
        let word = (*state ^ *state >> 30).wrapping_mul(MIXER);
        let word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        chunk.copy_from_slice(&(word ^ word >> 31).to_le_bytes()[..chunk.len()]);
    }
}

/// A hash of the keys, names and bytes of the inputs, which must have [arrived](Host::await_inputs).
pub fn hash_inputs(host: &impl Host) -> u64 {
    (0..host.set_count(Side::Input)).fold(0, |hash, set| {
        let count = host.item_count(set);
        (0..count).fold(hash_bytes(hash, &count.to_le_bytes()), |hash, index| {
            let item = host.item(set, index);
            hash_bytes(hash_bytes(hash ^ u64::from(item.key), item.name), item.data)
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
