//! Restores whole pages to their contents in the image.
//!
//! A call leaves most of its open pages unchanged, and reading is two to four times as fast as writing.
//! So only the blocks that differ are written.

use dandelion_abi::PAGE;

const BLOCK: usize = 256;

/// A page has as many lines as a word has bits.
pub(crate) const LINE: usize = PAGE / usize::BITS as usize;

/// Zeros are cleared in pieces of this size. One whose last page is dirty has most likely been filled, and is
/// cleared with one `memset`.
const PIECE: usize = 256 << 10;

/// Makes the pages of `memory` equal to `contents`, and returns the bytes of those that were dirty.
#[inline(always)]
pub(crate) fn restore(memory: &mut [u8], contents: &[u8]) -> usize {
    let pages = memory.as_chunks_mut::<PAGE>().0.iter_mut().zip(contents.as_chunks::<PAGE>().0);
    let mut dirty = 0;
    for (page, wanted) in pages {
        dirty += usize::from(restore_blocks(page, wanted.as_chunks().0.iter())) * PAGE;
    }
    dirty
}

/// Makes the pages of `memory` zeros, and returns the bytes of the pieces that were dirty.
pub(crate) fn clear(memory: &mut [u8]) -> usize {
    let clear = |piece: &mut [u8]| {
        if piece.len() == PIECE && !is_zero(&piece[PIECE - PAGE..]) {
            piece.fill(0);
        } else if !restore_blocks(piece, core::iter::repeat(&[0; BLOCK])) {
            return 0;
        }
        piece.len()
    };
    memory.chunks_mut(PIECE).map(clear).sum()
}

/// A bit for each line in which `page` differs from `original`.
#[inline(always)]
pub(crate) fn changed_lines(page: &[u8; PAGE], original: &[u8; PAGE]) -> usize {
    let mut mask = 0;
    for (block, (a, b)) in
        page.as_chunks::<BLOCK>().0.iter().zip(original.as_chunks().0).enumerate()
    {
        if !differs(a, b) {
            continue;
        }
        for (line, (a, b)) in a.as_chunks::<LINE>().0.iter().zip(b.as_chunks().0).enumerate() {
            mask |= usize::from(differs(a, b)) << (block * (BLOCK / LINE) + line);
        }
    }
    mask
}

pub(crate) fn is_zero(memory: &[u8]) -> bool {
    !memory.as_chunks().0.iter().any(|block| differs(block, &[0; BLOCK]))
}

#[inline(always)]
fn restore_blocks<'a>(memory: &mut [u8], wanted: impl Iterator<Item = &'a [u8; BLOCK]>) -> bool {
    let mut has_changed = false;
    for (block, wanted) in memory.as_chunks_mut().0.iter_mut().zip(wanted) {
        if differs(block, wanted) {
            (*block, has_changed) = (*wanted, true);
        }
    }
    has_changed
}

/// It has no early exit, so that it is vectorised.
#[inline(always)]
fn differs<const N: usize>(a: &[u8; N], b: &[u8; N]) -> bool {
    let words = a.as_chunks().0.iter().zip(b.as_chunks().0);
    words.fold(0, |all, (a, b)| all | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b))) != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_changed_byte_anywhere_is_found_and_undone() {
        let contents: Vec<u8> = (0..=u8::MAX).cycle().take(PAGE).collect();
        for image in [contents, vec![0; PAGE], vec![0; 2 * PIECE]] {
            let mut memory = image.clone();
            let reset = |memory: &mut [u8]| {
                if image[1] == 0 { clear(memory) } else { restore(memory, &image) }
            };
            assert_eq!(reset(&mut memory), 0);
            for at in (0..BLOCK + 1).chain([image.len() - 1]) {
                memory[at] ^= 0x80;
                assert!(reset(&mut memory) == image.len().min(PIECE) && memory == image, "{at}");
            }
        }
    }
}
