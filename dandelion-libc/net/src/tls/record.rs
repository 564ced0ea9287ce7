//! TLS records under ChaCha20-Poly1305 (RFC 8446, section 5; RFC 8439).

use alloc::vec::Vec;

use dandelion_vfs::random::chacha20;

use super::expand;
use super::hash::Digest;

pub const ALERT: u8 = 21;
pub const HANDSHAKE: u8 = 22;
pub const APPLICATION_DATA: u8 = 23;

const HEADER: usize = 5;
const TAG: usize = 16;
const MAX_CONTENT: usize = 1 << 14;

/// Takes the type and the content of a record off the front of `bytes`, if all of it is there.
pub fn take<'a>(bytes: &mut &'a mut [u8]) -> Option<(u8, &'a mut [u8])> {
    let &[kind, _, _, high, low] = bytes.first_chunk()?;
    let end = Some(HEADER + usize::from(u16::from_be_bytes([high, low])));
    Some((kind, &mut bytes.split_off_mut(..end.filter(|&it| it <= bytes.len())?)?[HEADER..]))
}

/// The keys of one direction.
pub struct Keys {
    key: [u8; 32],
    nonce: [u8; 12],
    sequence: u64,
}

impl Keys {
    pub fn new(secret: &Digest) -> Self {
        Self { key: expand(secret, "key", b""), nonce: expand(secret, "iv", b""), sequence: 0 }
    }

    /// Encrypts or decrypts the next record, and returns the key of its tag.
    fn apply(&mut self, content: &mut [u8]) -> [u8; 32] {
        let [a, b, c, d, rest @ ..] = self.nonce;
        let start = u64::from(u32::from_le_bytes([a, b, c, d])) << 32;
        let nonce = u64::from_le_bytes(rest) ^ self.sequence.swap_bytes();
        self.sequence += 1;
        let block = |counter| chacha20(&self.key, start + counter, nonce).map(u32::to_le_bytes);
        for (chunk, counter) in content.chunks_mut(64).zip(1..) {
            chunk
                .iter_mut()
                .zip(block(counter).as_flattened())
                .for_each(|(byte, mask)| *byte ^= mask);
        }
        let first = block(0);
        core::array::from_fn(|index| first.as_flattened()[index])
    }

    /// The type and the content of an encrypted record.
    pub fn open<'a>(&mut self, record: &'a mut [u8]) -> Option<(u8, &'a [u8])> {
        let (content, _) = record.split_last_chunk_mut::<TAG>()?;
        self.apply(content);
        let end = content.iter().rposition(|&byte| byte != 0)?;
        Some((content[end], &content[..end]))
    }

    pub fn seal(&mut self, kind: u8, content: &[u8], output: &mut Vec<u8>) {
        for piece in content.chunks(MAX_CONTENT) {
            let [.., high, low] = (piece.len() + 1 + TAG).to_be_bytes();
            let header = [APPLICATION_DATA, 3, 3, high, low];
            let start = output.len() + HEADER;
            [&header, piece, &[kind]].iter().for_each(|it| output.extend_from_slice(it));
            let key = self.apply(&mut output[start..]);
            let lengths = [HEADER, piece.len() + 1].map(|it| (it as u64).to_le_bytes());
            output.extend(poly1305(&key, [&header, &output[start..], lengths.as_flattened()]));
        }
    }
}

/// The tag of `parts`, each padded to whole blocks.
#[expect(clippy::cast_possible_truncation, reason = "splits numbers into words")]
fn poly1305(key: &[u8; 32], parts: [&[u8]; 3]) -> [u8; TAG] {
    let [r, s] = [0, 1].map(|half| u128::from_le_bytes(key.as_chunks().0[half]));
    let words = |number: u128| [number & u128::from(u64::MAX), number >> 64];
    let [r0, r1] = words(r & 0x0FFF_FFFC_0FFF_FFFC_0FFF_FFFC_0FFF_FFFF);
    // 2¹³⁰ is 5 modulo the prime, and `r1` is a multiple of 4.
    let folded = r1 + (r1 >> 2);
    // The sum so far is `low + (top << 128)`.
    let (mut low, mut top) = (0_u128, 0_u64);
    for chunk in parts.into_iter().flat_map(|part| part.chunks(16)) {
        let mut block = [0; 16];
        block[..chunk.len()].copy_from_slice(chunk);
        let (sum, carry) = low.overflowing_add(u128::from_le_bytes(block));
        let ([h0, h1], h2) = (words(sum), u128::from(top + u64::from(carry) + 1));
        let first = h0 * r0 + h1 * folded;
        let second = h0 * r1 + h1 * r0 + h2 * folded + (first >> 64);
        let third = (h2 * r0 + (second >> 64)) as u64;
        let (sum, carry) =
            (words(first)[0] | second << 64).overflowing_add(u128::from(third >> 2) * 5);
        (low, top) = (sum, (third & 3) + u64::from(carry));
    }
    let (reduced, carry) = low.overflowing_add(5);
    (if top + u64::from(carry) >= 4 { reduced } else { low }).wrapping_add(s).to_le_bytes()
}
