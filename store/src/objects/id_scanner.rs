//! Finds object references in arbitrary bytes, for the conservative garbage collector.

use dandelion_data::ObjectId;

const DIGITS: usize = 64;

/// Finds every run of 64 hexadecimal digits: also inside a longer run, across chunks, and in
/// UTF-16.
#[derive(Debug, Default)]
pub struct IdScanner {
    /// The value of the last 64 digits, the high half first.
    window: [u128; 2],
    run: usize,
    last: u8,
}

impl IdScanner {
    /// Scans the next chunk of the input.
    pub fn find(&mut self, mut piece: &[u8], mut found: impl FnMut(ObjectId)) {
        while let [byte, rest @ ..] = piece {
            // As in Boyer-Moore, looking at where an id would end lets the scan skip most bytes.
            if self.run == 0
                && let Some(ahead) = piece.get(..DIGITS)
                && let Some(at) =
                    ahead.windows(2).rposition(|pair| !may_be_inside(pair[0], pair[1]))
            {
                piece = &piece[at + 1..];
                continue;
            }
            piece = rest;
            let last = std::mem::replace(&mut self.last, *byte);
            let Some(digit) = char::from(*byte).to_digit(16) else {
                self.run = if may_be_inside(last, *byte) { self.run } else { 0 };
                continue;
            };
            let [high, low] = self.window;
            self.window = [high << 4 | low >> 124, low << 4 | u128::from(digit)];
            self.run += 1;
            if self.run >= DIGITS {
                let mut hash = [0; 32];
                hash.copy_from_slice(self.window.map(u128::to_be_bytes).as_flattened());
                found(ObjectId::from_bytes(hash));
            }
        }
    }
}

/// Whether two bytes can be adjacent in an id. UTF-16 has a zero between digits.
fn may_be_inside(first: u8, second: u8) -> bool {
    let is_part = |byte: u8| byte == 0 || byte.is_ascii_hexdigit();
    is_part(first) && is_part(second) && first | second != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_at_any_offset_and_across_chunks() {
        let (mut random, id) = (fastrand::Rng::with_seed(1), ObjectId::of(b"x"));
        let text = id.to_string();
        let forms = [
            text.clone().into_bytes(),
            text.to_uppercase().into_bytes(),
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ];
        for _ in 0..2000 {
            let mut noise = || -> Vec<u8> {
                let alphabet = &b"0af\0 z"[random.usize(..4)..];
                (0..random.usize(..200)).map(|_| *random.choice(alphabet).unwrap()).collect()
            };
            let (before, after, form) = (noise(), noise(), random.choice(&forms).unwrap());
            let mut broken = form.clone();
            broken[form.len() / 2..][..2].fill(b'-');
            for (form, is_there) in [(form, true), (&broken, false)] {
                let (mut scanner, mut is_found) = (IdScanner::default(), false);
                for piece in [&before[..], form, &after].concat().chunks(random.usize(1..300)) {
                    scanner.find(piece, |link| is_found |= link == id);
                }
                assert_eq!(is_found, is_there);
            }
        }
    }
}
