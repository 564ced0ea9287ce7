//! Finds where x86-64 instructions begin. Go keeps no data among its code, so decoding from a function's start is exact.

use alloc::vec::Vec;

/// It bounds the memory that a forged function can take.
const MAX_INSTRUCTIONS: usize = 1 << 20;

/// The offset and bytes of each instruction of `code` that begins no later than `last`. `None` if one is unknown.
pub fn instructions(code: &[u8], last: usize) -> Option<Vec<(usize, &[u8])>> {
    let (mut all, mut offset) = (Vec::new(), 0);
    while offset <= last {
        let rest = code.get(offset..).filter(|_| all.len() < MAX_INSTRUCTIONS)?;
        let instruction = rest.get(..length(rest)?)?;
        all.push((offset, instruction));
        offset += instruction.len();
    }
    Some(all)
}

/// The length of the first instruction, by the opcode maps of Intel's manual, volume 2, appendix A.
fn length(code: &[u8]) -> Option<usize> {
    let is_prefix = |byte: &&u8| matches!(byte, 0x2E | 0x3E | 0x64..=0x66 | 0xF0 | 0xF2 | 0xF3);
    let prefixes = code.iter().take(14).take_while(is_prefix).count();
    let rex = code.get(prefixes).filter(|&&byte| byte >> 4 == 4);
    let is_wide = rex.is_some_and(|rex| rex & 8 != 0);
    let full = if code[..prefixes].contains(&0x66) && !is_wide { 2 } else { 4 };
    let start = prefixes + usize::from(rex.is_some());
    // The escapes, and the prefixes of AVX and AVX-512, choose the map.
    let (map, escape) = match code[start..] {
        [0x0F, 0x38, ..] => (2, 2),
        [0x0F, 0x3A, ..] => (3, 2),
        [0x0F, ..] => (1, 1),
        [0xC5, ..] => (1, 2),
        [0xC4, bits @ 1..=0xFF, ..] => (bits & 31, 3),
        [0x62, bits @ 1..=0xFF, ..] => (bits & 7, 4),
        _ => (0, 0),
    };
    let (&opcode, rest) = code.get(start + escape..)?.split_first()?;
    let is_test = rest.first().is_some_and(|byte| byte >> 3 & 7 < 2);
    let (has_operand, immediate) = match (map, opcode) {
        (0, ..0x40) => *[(true, 0), (true, 0), (true, 0), (true, 0), (false, 1), (false, full)]
            .get(usize::from(opcode & 7))?,
        (0, 0x50..=0x5F | 0x90..=0x99 | 0x9B..=0x9F | 0xA4..=0xA7 | 0xAA..=0xAF) => (false, 0),
        (0, 0xC3 | 0xC9 | 0xCC | 0xF4 | 0xF5 | 0xF8..=0xFD) => (false, 0),
        (0, 0x6A | 0x70..=0x7F | 0xA8 | 0xB0..=0xB7 | 0xCD | 0xE0..=0xE3 | 0xEB) => (false, 1),
        (0, 0xB8..=0xBF) if is_wide => (false, 8),
        (0, 0x68 | 0xA9 | 0xB8..=0xBF) => (false, full),
        (0, 0xE8 | 0xE9) | (1, 0x80..=0x8F) => (false, 4),
        (0, 0x6B | 0x80 | 0x83 | 0xC0 | 0xC1 | 0xC6) => (true, 1),
        (0, 0x69 | 0x81 | 0xC7) => (true, full),
        (0, 0xF6) if is_test => (true, 1),
        (0, 0xF7) if is_test => (true, full),
        (0, 0x63 | 0x84..=0x8F | 0xD0..=0xD3 | 0xD8..=0xDF | 0xF6 | 0xF7 | 0xFE | 0xFF) => {
            (true, 0)
        }
        (1, 0x05 | 0x0B | 0x31 | 0x77 | 0xA2 | 0xC8..=0xCF) => (false, 0),
        (1, 0x70..=0x73 | 0xA4 | 0xAC | 0xBA | 0xC2 | 0xC4..=0xC6) | (3, _) => (true, 1),
        (
            1,
            0x01
            | 0x0D
            | 0x10..=0x1F
            | 0x28..=0x2F
            | 0x40..=0x7F
            | 0x90..=0x9F
            | 0xA3
            | 0xA5
            | 0xAB..,
        )
        | (2, _) => (true, 0),
        _ => return None,
    };
    Some(start + escape + 1 + if has_operand { operand_length(rest)? } else { 0 } + immediate)
}

/// The length of a ModR/M byte, with its SIB byte and displacement.
fn operand_length(bytes: &[u8]) -> Option<usize> {
    let (mode, register) = (bytes.first()? >> 6, bytes[0] & 7);
    let has_sib = mode != 3 && register == 4;
    let base = if has_sib { bytes.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_sib) + displacement)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_opcode_of_a_call_inside_another_instruction_begins_none() {
        let expected: [&[u8]; 9] = [
            b"\x48\xC1\xE8\x03",
            b"\x48\x8D\x84\x24\xE8\x00\x00\x00",
            b"\x48\xB8\xE8\x01\x02\x03\x04\x05\x06\x07",
            b"\x66\xC7\x40\xE8\x01\x00",
            b"\x0F\x84\xE8\xFE\xFF\xFF",
            b"\xF6\x05\xE8\x00\x00\x00\x01",
            b"\xC4\xE3\x7D\x38\xE8\x01",
            b"\x62\xF1\xFE\x48\x6F\xE8",
            b"\xE8\x00\x00\x00\x00",
        ];
        let code = expected.concat();
        let found = instructions(&code, code.len() - 1).unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.1)), expected);
        assert_eq!(instructions(&code[..code.len() - 1], code.len() - 2), None);
    }
}
