//! Redacts secrets that a server echoes, by replacing each with its `{{secret:NAME}}` placeholder.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::Secret;
use crate::request::Request;

/// The longest escape sequence for one byte.
const LONGEST_ESCAPE: usize = r"\u0000".len();

/// One encoding of a secret, before any escaping.
pub(super) struct Encoding {
    bytes: Vec<u8>,
    /// For base64, whether the characters before and after these also hold some of the secret's
    /// bits.
    shares_bits: [bool; 2],
}

/// Redacts every secret that is meant for one of a request's servers, whether or not the request
/// names it, since a server can remember it from an earlier request. Other secrets are not
/// redacted, because that would give any server an oracle for guessing them.
#[derive(Default)]
pub(crate) struct Redactor<'a>(Vec<&'a Secret>);

/// Redacts a text that arrives in chunks.
pub(crate) struct StreamRedactor<'a> {
    redactor: &'a Redactor<'a>,
    /// The bytes that a secret can start with.
    starts: [bool; 256],
    /// The most bytes that an escaped secret can span.
    reach: usize,
    /// Input that is held back, because it may turn out to be part of a secret.
    held: Vec<u8>,
    /// How many of the held bytes are known not to start a secret.
    searched: usize,
    pub(crate) has_found: bool,
}

impl Encoding {
    /// The value itself, and its base64 at each of the three offsets that it can have in a text.
    pub(super) fn all(value: &str) -> Arc<[Self]> {
        let base64 = |offset: usize| {
            let text =
                BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], value.as_bytes()].concat());
            let (start, end) = (offset * 8, (offset + value.len()) * 8);
            let bytes = text[start.div_ceil(6)..end / 6].into();
            Self { bytes, shares_bits: [start % 6 != 0, end % 6 != 0] }
        };
        [Self { bytes: value.into(), shares_bits: [false; 2] }, base64(0), base64(1), base64(2)]
            .into()
    }

    /// The range that this encoding covers, if it starts at `at` in `text`. Case is ignored,
    /// because host and header names do not preserve it.
    fn at(&self, text: &[u8], at: usize) -> Option<Range<usize>> {
        let plain = text.get(at..at + self.bytes.len())?.eq_ignore_ascii_case(&self.bytes);
        let escaped = |twice| {
            let next = |at, &byte| Some(at + escaped_len(byte, text.get(at..)?, twice)?);
            self.bytes.iter().try_fold(at, next)
        };
        // If the secret itself contains `%`, then `%2525` is ambiguous, so both readings are tried.
        let end = escaped(true).or_else(|| escaped(false));
        let end = end.or(plain.then_some(at + self.bytes.len()))?;
        let [before, after] = self.shares_bits.map(usize::from);
        Some(at.saturating_sub(before)..text.len().min(end + after))
    }
}

/// The length of `byte` at the start of `text`: as itself, or escaped as in a URL (perhaps `twice`)
/// or in JSON. Encoders differ in which bytes they escape, so each byte is judged alone.
fn escaped_len(byte: u8, text: &[u8], twice: bool) -> Option<usize> {
    let is_hex = |digits: [&u8; 2]| {
        digits.map(|&digit| char::from(digit).to_digit(16))
            == [byte >> 4, byte & 15].map(|digit| Some(digit.into()))
    };
    match text {
        [b'%', b'2', b'5', high, low, ..] if twice && is_hex([high, low]) => Some(5),
        [b'%', high, low, ..] if is_hex([high, low]) => Some(3),
        [b'\\', b'u', b'0', b'0', high, low, ..] if is_hex([high, low]) => Some(6),
        [b'\\', next, ..] if *next == byte && byte.is_ascii_punctuation() => Some(2),
        [b'+', ..] if byte == b' ' => Some(1),
        [first, ..] if first.eq_ignore_ascii_case(&byte) => Some(1),
        _ => None,
    }
}

impl<'a> Redactor<'a> {
    /// Adds the `secrets` that are meant for the server of `request`.
    pub(crate) fn add_secrets_for(&mut self, secrets: &'a [Secret], request: &Request) {
        for secret in secrets.iter().filter(|secret| secret.hosts_of(request).next().is_some()) {
            if !self.0.iter().any(|known| std::ptr::eq(*known, secret)) {
                self.0.push(secret);
            }
        }
    }

    /// Fails if `text`, which a server chose for `next` to carry, holds a secret that may not go there.
    pub(crate) fn check_forwarding(&self, text: &[u8], next: &Request) -> Result<(), String> {
        let is_in_text = |secret: &&&Secret| {
            (0..text.len())
                .any(|at| secret.encodings.iter().any(|encoding| encoding.at(text, at).is_some()))
        };
        self.0.iter().filter(is_in_text).try_for_each(|secret| secret.check(next))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|secret| secret.name())
    }

    /// `None` if there is nothing to look for.
    pub(crate) fn stream(&self) -> Option<StreamRedactor<'_>> {
        let encodings = self.0.iter().flat_map(|secret| &*secret.encodings);
        let reach = encodings.map(|encoding| encoding.bytes.len() * LONGEST_ESCAPE + 1).max()?;
        let (starts, held) = (self.starts(), Vec::new());
        Some(StreamRedactor { redactor: self, starts, reach, held, searched: 0, has_found: false })
    }

    /// Redacts a short text in one step.
    pub(crate) fn redact(&self, text: Vec<u8>) -> Vec<u8> {
        match self.stream() {
            Some(mut stream) => stream.push(&text, true),
            None => text,
        }
    }

    /// Redacts an error message.
    pub(crate) fn redact_text(&self, text: String) -> String {
        String::from_utf8_lossy(&self.redact(text.into())).into()
    }

    fn starts(&self) -> [bool; 256] {
        let mut starts = [false; 256];
        let firsts =
            self.0.iter().flat_map(|secret| &*secret.encodings).map(|encoding| encoding.bytes[0]);
        for byte in firsts.chain(*b"%\\+") {
            starts[usize::from(byte.to_ascii_lowercase())] = true;
            starts[usize::from(byte.to_ascii_uppercase())] = true;
        }
        starts
    }

    /// The longest match at `at`, since one secret may be a prefix of another.
    fn longest(&self, text: &[u8], at: usize) -> Option<(Range<usize>, &'a Secret)> {
        let found = self.0.iter().flat_map(|&secret| {
            secret
                .encodings
                .iter()
                .filter_map(move |encoding| Some((encoding.at(text, at)?, secret)))
        });
        found.max_by_key(|(place, _)| place.end)
    }
}

impl StreamRedactor<'_> {
    /// Takes the next chunk, and returns the redacted output that is final so far.
    pub(crate) fn push(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        self.held.extend_from_slice(piece);
        let (text, mut redacted, mut done) = (&self.held, Vec::new(), 0);
        let end = match is_last {
            true => text.len(),
            // Wait for more input, or every tiny chunk would move all the held bytes.
            false if text.len() <= 2 * self.reach => return redacted,
            false => text.len() - self.reach,
        };
        for at in self.searched..end {
            if at >= done
                && self.starts[usize::from(text[at])]
                && let Some((place, secret)) = self.redactor.longest(text, at)
            {
                redacted.extend_from_slice(&text[done..place.start.max(done)]);
                redacted.extend_from_slice(secret.placeholder().as_bytes());
                (done, self.has_found) = (place.end, true);
            }
        }
        // In base64, a secret that starts at `end` has bits in the byte before.
        let settled = done.max(if is_last { end } else { end - 1 });
        redacted.extend_from_slice(&text[done..settled]);
        self.held.drain(..settled);
        self.searched = end.saturating_sub(settled);
        redacted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Redacts `text`, and checks that the result does not depend on chunk boundaries.
    fn redacted(values: &[&str], text: &str) -> String {
        let secret = |value: &&str| Secret::new("s", value, vec!["*".parse().unwrap()]).unwrap();
        let secrets: Vec<_> = values.iter().map(secret).collect();
        let redactor = Redactor(secrets.iter().collect());
        let long = format!("{text} ").repeat(40).into_bytes();
        for size in 1..200 {
            let mut stream = redactor.stream().unwrap();
            let mut all: Vec<_> = long.chunks(size).flat_map(|it| stream.push(it, false)).collect();
            all.extend(stream.push(b"", true));
            assert_eq!(all, redactor.redact(long.clone()), "in pieces of {size}");
        }
        redactor.redact_text(text.into()).replace("{{secret:s}}", "#")
    }

    #[test]
    fn each_escaped_form_is_redacted() {
        for (value, text, expected) in [
            ("a/b c+d", "a/b c+d, A%2fb+c%2Bd, a%252Fb%2520c%252Bd", "#, #, #"),
            ("a/b\"c<d", r#"["a\/b\"c\u003cd"]"#, r##"["#"]"##),
            ("100%25\\\\", "100%25\\\\ 100%2525%5C%5C", "# #"),
            ("hidden", "hiddehiddenhidden hidde", "hidde## hidde"),
        ] {
            assert_eq!(redacted(&[value], text), expected);
        }
        assert_eq!(redacted(&["hidden", "hidden too"], "hidden too"), "#");
    }

    #[test]
    fn no_bit_is_left_in_base64() {
        for user in ["", "a", "ab", "abc"] {
            let mut seen = Vec::new();
            for value in ["0123456", "zyxwvut"] {
                let text = BASE64_STANDARD_NO_PAD.encode(format!("{user}:{value}:x"));
                seen.push(redacted(&[value], &text));
            }
            assert!(seen[0] == seen[1] && seen[0].contains('#'), "{seen:?}");
        }
    }
}
