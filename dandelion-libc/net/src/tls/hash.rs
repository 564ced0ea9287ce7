//! SHA-256 (FIPS 180-4) and HMAC (RFC 2104), for short messages.

use alloc::vec::Vec;

pub type Digest = [u8; 32];

/// The first 32 bits of the fraction of a root of each of the first `N` primes.
#[expect(clippy::cast_possible_truncation, reason = "drops the whole part")]
const fn roots<const N: usize>(degree: u32) -> [u32; N] {
    let (mut all, mut count, mut number) = ([0; N], 0, 2_u128);
    while count < N {
        let mut factor = 2;
        while number % factor != 0 {
            factor += 1;
        }
        let (mut root, mut bit) = (0_u128, 1 << 36);
        while bit > 0 {
            root |= if (root | bit).pow(degree) <= number << (32 * degree) { bit } else { 0 };
            bit >>= 1;
        }
        all[count] = root as u32;
        (count, number) = (count + (factor == number) as usize, number + 1);
    }
    all
}

const START: [u32; 8] = roots(2);
static ROUNDS: [u32; 64] = roots(3);

pub fn sha256(message: &[u8]) -> Digest {
    let mut padded = [message, &[0x80]].concat();
    padded.resize((padded.len() + 8).next_multiple_of(64) - 8, 0);
    padded.extend((8 * message.len() as u64).to_be_bytes());
    let state = padded.as_chunks::<64>().0.iter().fold(START, compress).map(u32::to_be_bytes);
    core::array::from_fn(|index| state.as_flattened()[index])
}

fn compress(start: [u32; 8], block: &[u8; 64]) -> [u32; 8] {
    let sum = |terms: &[u32]| terms.iter().fold(0_u32, |all, &it| all.wrapping_add(it));
    let mix = |word: u32, [a, b]: [u32; 2]| word.rotate_right(a) ^ word.rotate_right(b);
    let (mut words, mut state) = ([0; 64], start);
    for index in 0..64 {
        words[index] = match block.as_chunks().0.get(index) {
            Some(&bytes) => u32::from_be_bytes(bytes),
            None => {
                let [far, near] = [words[index - 15], words[index - 2]];
                let mixed = [mix(far, [7, 18]) ^ far >> 3, mix(near, [17, 19]) ^ near >> 10];
                sum(&[words[index - 16], words[index - 7], mixed[0], mixed[1]])
            }
        };
        let [a, b, c, d, e, f, g, h] = state;
        let chosen = e & f ^ !e & g;
        let first =
            sum(&[h, mix(e, [6, 11]) ^ e.rotate_right(25), chosen, ROUNDS[index], words[index]]);
        let majority = a & b ^ a & c ^ b & c;
        let next = sum(&[first, mix(a, [2, 13]) ^ a.rotate_right(22), majority]);
        state = [next, a, b, c, d.wrapping_add(first), e, f, g];
    }
    core::array::from_fn(|index| start[index].wrapping_add(state[index]))
}

pub fn hmac(key: &Digest, message: &[u8]) -> Digest {
    let keyed = |mask: u8, message: &[u8]| {
        let block = key.iter().chain(&[0; 32]).map(|byte| byte ^ mask);
        sha256(&Vec::from_iter(block.chain(message.iter().copied())))
    };
    keyed(0x5C, &keyed(0x36, message))
}
