//! Restores whole pages to their contents in the image.
//!
//! A call leaves most of its open chunks unchanged, and reading is two to four times as fast as writing.
//! So only the blocks that differ are written.

const BLOCK: usize = 256;

/// A dirty range of zeros that is longer than this is cleared with one `memset`, which spares the caches.
const BULK_CLEAR: usize = 128 << 10;

/// Makes `memory` equal to `contents`, or else to zeros, and returns whether it was dirty.
#[inline]
pub(crate) fn restore(memory: &mut [u8], contents: Option<&[u8]>) -> bool {
    match contents {
        None if memory.len() > BULK_CLEAR => (!is_zero(memory)).then(|| memory.fill(0)).is_some(),
        None => restore_blocks(memory, core::iter::repeat(&[0; BLOCK])),
        Some(contents) => restore_blocks(memory, contents.as_chunks().0.iter()),
    }
}

#[inline]
pub(crate) fn is_zero(memory: &[u8]) -> bool {
    !memory.as_chunks().0.iter().any(|block| differs(block, &[0; BLOCK]))
}

#[inline]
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
fn differs(a: &[u8; BLOCK], b: &[u8; BLOCK]) -> bool {
    let words = a.as_chunks().0.iter().zip(b.as_chunks().0);
    words.fold(0, |all, (a, b)| all | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b))) != 0
}

#[cfg(test)]
mod tests {
    use dandelion_abi::PAGE;

    use super::*;

    #[test]
    fn one_changed_byte_anywhere_is_found_and_undone() {
        let contents: Vec<u8> = (0..=u8::MAX).cycle().take(PAGE).collect();
        for (image, has_contents) in
            [(contents, true), (vec![0; PAGE], false), (vec![0; 2 * BULK_CLEAR], false)]
        {
            let (mut memory, contents) = (image.clone(), has_contents.then_some(&image[..]));
            assert!(!restore(&mut memory, contents));
            for at in (0..BLOCK + 1).chain([image.len() - 1]) {
                memory[at] ^= 0x80;
                assert!(restore(&mut memory, contents) && memory == image, "{at}");
            }
        }
    }
}
