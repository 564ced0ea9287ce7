//! Text from users, read however an editor saved it.

use std::borrow::Cow;

/// The bytes are in no encoding that can be recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not valid {encoding}; save the file as UTF-8")]
pub struct EncodingError {
    /// The first line that cannot be read, from 1.
    pub line: usize,
    encoding: &'static str,
}

/// Decodes UTF-8 or UTF-16, drops a byte-order mark and ends every line with `\n` alone.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    let text = match bytes {
        [0xEF, 0xBB, 0xBF, rest @ ..] => utf8(rest)?,
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        // Without a mark, UTF-16 shows in the zero half of a first ASCII character.
        [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

fn utf8(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    str::from_utf8(bytes)
        .map(Cow::from)
        .map_err(|error| after(&bytes[..error.valid_up_to()], "UTF-8"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, str>, EncodingError> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().map(|&pair| unit(pair))) {
        text.push(character.map_err(|_| after(text.as_bytes(), "UTF-16"))?);
    }
    if odd.is_empty() { Ok(text.into()) } else { Err(after(text.as_bytes(), "UTF-16")) }
}

fn after(valid: &[u8], encoding: &'static str) -> EncodingError {
    EncodingError { line: valid.split(|&byte| byte == b'\n').count(), encoding }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let wide = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(bytes).collect()
        };
        for saved in [
            "a\né\n".into(),
            "\u{feff}a\r\né\r\n".into(),
            "a\ré\r".into(),
            wide("\u{feff}a\r\né\r\n", u16::to_le_bytes),
            wide("\u{feff}a\né\n", u16::to_be_bytes),
            wide("a\né\n", u16::to_le_bytes),
        ] {
            assert_eq!(decode(&saved).unwrap(), "a\né\n", "{saved:?}");
        }
    }

    #[test]
    fn a_bad_byte_is_located() {
        assert_eq!(decode(b"a\nb\n\xE9").unwrap_err().line, 3);
    }
}
