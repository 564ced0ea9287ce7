//! Finds the two instructions that can change the protection-key register.
//!
//! A function can jump into the middle of an instruction, so every byte offset counts.

/// With Intel APX, this prefix can stand in for 0x0F. `xrstor` is undefined after it.
const REX2: u8 = 0xD5;

/// An instruction with which a function could escape the isolation of `mpk`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hit {
    /// Where its opcode begins.
    pub offset: usize,
    /// `wrpkru` or `xrstor`.
    pub instruction: &'static str,
}

/// Every hit in `code`, in order.
pub fn key_changes(code: &[u8]) -> impl Iterator<Item = Hit> {
    memchr::memchr2_iter(0x0F, REX2, code).filter_map(|offset| {
        let instruction = match code[offset..] {
            [0x0F, 0x01, 0xEF, ..] | [REX2, 0x80..=0xFF, 0x01, 0xEF, ..] => "wrpkru",
            // Opcode extension 5 with a memory operand; with a register it is `lfence`.
            [0x0F, 0xAE, operand, ..] if operand >> 3 & 7 == 5 && operand >> 6 != 3 => "xrstor",
            _ => return None,
        };
        Some(Hit { offset, instruction })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_both_at_any_offset_and_nothing_else() {
        let hidden_in_mov = [0xB8, 0x0F, 0x01, 0xEF, 0x00];
        let (xrstor64, lfence, rdpkru) =
            ([0x48, 0x0F, 0xAE, 0x2F], [0x0F, 0xAE, 0xE8], [0x0F, 0x01, 0xEE]);
        let code = [
            &hidden_in_mov[..],
            &lfence,
            &rdpkru,
            &xrstor64,
            &[REX2, 0x80, 0x01, 0xEF, 0x0F, 0x01],
        ]
        .concat();
        let hits: Vec<_> = key_changes(&code).map(|hit| (hit.offset, hit.instruction)).collect();
        assert_eq!(hits, [(1, "wrpkru"), (12, "xrstor"), (15, "wrpkru")]);
    }
}
