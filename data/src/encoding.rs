//! Turns bytes from users into text.

use std::borrow::Cow;

use encoding_rs::UTF_8;

/// Bytes that are neither UTF-8 nor UTF-16 with a byte-order mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} {problem}; save the file as UTF-8")]
pub struct InvalidText {
    /// The first line that cannot be read, from 1.
    pub line: usize,
    problem: &'static str,
}

/// Decodes UTF-8, or UTF-16 that starts with a byte-order mark. The mark is dropped.
///
/// A NUL is an error too, because UTF-16 without a mark would otherwise pass for UTF-8.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, InvalidText> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let (culprit, problem) = match is_malformed {
        true if encoding == UTF_8 => (char::REPLACEMENT_CHARACTER, "is not valid UTF-8"),
        true => (char::REPLACEMENT_CHARACTER, "is not valid UTF-16"),
        false => ('\0', "holds a NUL, as UTF-16 without a byte-order mark does"),
    };
    match text.find(culprit) {
        Some(offset) => Err(InvalidText { line: text[..offset].split('\n').count(), problem }),
        None => Ok(text),
    }
}

/// Decodes as [`decode_text`] does, and turns every line ending into `\n`.
pub fn decode_lines(bytes: &[u8]) -> Result<Cow<'_, str>, InvalidText> {
    let text = decode_text(bytes)?;
    Ok(if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_way_of_saving_reads_the_same() {
        for saved in [
            "a\né\u{fffd}\n".into(),
            "\u{feff}a\r\né\u{fffd}\r\n".into(),
            "a\ré\u{fffd}\r".into(),
            utf16("\u{feff}a\r\né\u{fffd}\r\n", u16::to_le_bytes),
            utf16("\u{feff}a\né\u{fffd}\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode_lines(&saved).unwrap(), "a\né\u{fffd}\n", "{saved:?}");
        }
    }

    #[test]
    fn utf8_is_borrowed_with_its_line_endings() {
        assert!(matches!(decode_text("\u{feff}é\r\n".as_bytes()), Ok(Cow::Borrowed("é\r\n"))));
    }

    #[test]
    fn any_other_encoding_is_refused_with_its_line_and_the_fix() {
        for (bytes, cause) in [
            (b"a\nb\ncaf\xE9".into(), "line 3 is not valid UTF-8"),
            (b"\xFF\xFEa\0\n\0b".into(), "line 2 is not valid UTF-16"),
            (utf16("a\n", u16::to_le_bytes), "line 1 holds a NUL"),
            (utf16("a\n", u16::to_be_bytes), "line 1 holds a NUL"),
        ] {
            let error = decode_text(&bytes).unwrap_err().to_string();
            assert!(
                error.starts_with(cause) && error.ends_with("save the file as UTF-8"),
                "{error}"
            );
        }
    }
}
