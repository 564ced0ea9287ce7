//! Finds secrets in what a server sends back, and puts their names in their place.

use std::ops::Range;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::Secret;
use crate::client::Request;

/// The longest spelling of one byte.
const LONGEST_SPELLING: usize = r"\u0000".len();

/// One way to write a secret, before any escaping.
pub(super) struct Form {
    bytes: Vec<u8>,
    /// In base64, whether the characters before and after these hold a few of its bits too.
    spills: [bool; 2],
}

/// The secrets that a request's servers may know: all that are meant for one of them, named or not,
/// since a server can keep one from an earlier request. Looking for the others would only let any
/// server test guesses at them.
#[derive(Default)]
pub(crate) struct Echoes<'a>(Vec<&'a Secret>);

/// Puts names in the place of secrets in a text that arrives in pieces.
pub(crate) struct Scrubber<'a> {
    echoes: &'a Echoes<'a>,
    /// The bytes that a secret can start with.
    starts: [bool; 256],
    /// How far a secret can stretch from its start.
    reach: usize,
    /// What is held back, since a secret may yet turn out to cover it.
    held: Vec<u8>,
    /// How much of that is known to start none.
    searched: usize,
    pub(crate) has_found: bool,
}

impl Form {
    /// The value itself, and its base64 at each of the three offsets that it can have in a text.
    pub(super) fn all(value: &str) -> Arc<[Self]> {
        let base64 = |offset: usize| {
            let text =
                BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], value.as_bytes()].concat());
            let (start, end) = (offset * 8, (offset + value.len()) * 8);
            let bytes = text[start.div_ceil(6)..end / 6].into();
            Self { bytes, spills: [start % 6 != 0, end % 6 != 0] }
        };
        [Self { bytes: value.into(), spills: [false; 2] }, base64(0), base64(1), base64(2)].into()
    }

    /// Where it lies in `text`, if it starts at `at`. Case is ignored, as host and header names
    /// lose it.
    fn at(&self, text: &[u8], at: usize) -> Option<Range<usize>> {
        let plain = text.get(at..at + self.bytes.len())?.eq_ignore_ascii_case(&self.bytes);
        let escaped = |twice| {
            let next = |at, &byte| Some(at + spelling(byte, text.get(at..)?, twice)?);
            self.bytes.iter().try_fold(at, next)
        };
        // If it has a `%` of its own, `%2525` can be read in either way.
        let end = escaped(true).or_else(|| escaped(false));
        let end = end.or(plain.then_some(at + self.bytes.len()))?;
        let [before, after] = self.spills.map(usize::from);
        Some(at.saturating_sub(before)..text.len().min(end + after))
    }
}

/// The length of `byte` at the start of `text`: as itself, or escaped as in a URL (perhaps `twice`)
/// or in JSON. Encoders differ in which bytes they escape, so each byte is judged alone.
fn spelling(byte: u8, text: &[u8], twice: bool) -> Option<usize> {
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

impl<'a> Echoes<'a> {
    /// Adds those of `secrets` that are meant for the server of `request`.
    pub(crate) fn visit(&mut self, secrets: &'a [Secret], request: &Request) {
        for secret in secrets.iter().filter(|secret| secret.hosts_of(request).next().is_some()) {
            if !self.0.iter().any(|known| std::ptr::eq(*known, secret)) {
                self.0.push(secret);
            }
        }
    }

    /// Fails if `text`, which a server chose for `next` to carry, holds a secret that may not go there.
    pub(crate) fn check_passed_on(&self, text: &[u8], next: &Request) -> Result<(), String> {
        let is_in_text = |secret: &&&Secret| {
            (0..text.len()).any(|at| secret.forms.iter().any(|form| form.at(text, at).is_some()))
        };
        self.0.iter().filter(is_in_text).try_for_each(|secret| secret.check(next))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|secret| secret.name())
    }

    /// `None` if there is nothing to look for.
    pub(crate) fn scrubber(&self) -> Option<Scrubber<'_>> {
        let forms = self.0.iter().flat_map(|secret| &*secret.forms);
        let reach = forms.map(|form| form.bytes.len() * LONGEST_SPELLING + 1).max()?;
        let (starts, held) = (self.starts(), Vec::new());
        Some(Scrubber { echoes: self, starts, reach, held, searched: 0, has_found: false })
    }

    /// A short `text`, with names in the place of secrets.
    pub(crate) fn hide(&self, text: Vec<u8>) -> Vec<u8> {
        match self.scrubber() {
            Some(mut scrubber) => scrubber.pass(&text, true),
            None => text,
        }
    }

    /// The same for a message.
    pub(crate) fn hide_text(&self, text: String) -> String {
        String::from_utf8_lossy(&self.hide(text.into())).into()
    }

    fn starts(&self) -> [bool; 256] {
        let mut starts = [false; 256];
        let firsts = self.0.iter().flat_map(|secret| &*secret.forms).map(|form| form.bytes[0]);
        for byte in firsts.chain(*b"%\\+") {
            starts[usize::from(byte.to_ascii_lowercase())] = true;
            starts[usize::from(byte.to_ascii_uppercase())] = true;
        }
        starts
    }

    /// One secret may begin with another.
    fn longest(&self, text: &[u8], at: usize) -> Option<(Range<usize>, &'a Secret)> {
        let found = self.0.iter().flat_map(|&secret| {
            secret.forms.iter().filter_map(move |form| Some((form.at(text, at)?, secret)))
        });
        found.max_by_key(|(place, _)| place.end)
    }
}

impl Scrubber<'_> {
    /// Takes the next `piece`, and gives as much of the text as is settled.
    pub(crate) fn pass(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        self.held.extend_from_slice(piece);
        let (text, mut hidden, mut done) = (&self.held, Vec::new(), 0);
        let end = match is_last {
            true => text.len(),
            // Or tiny pieces would each move all that is held back.
            false if text.len() <= 2 * self.reach => return hidden,
            false => text.len() - self.reach,
        };
        for at in self.searched..end {
            if at >= done
                && self.starts[usize::from(text[at])]
                && let Some((place, secret)) = self.echoes.longest(text, at)
            {
                hidden.extend_from_slice(&text[done..place.start.max(done)]);
                hidden.extend_from_slice(secret.placeholder().as_bytes());
                (done, self.has_found) = (place.end, true);
            }
        }
        // In base64, a secret that starts at `end` has bits in the byte before.
        let settled = done.max(if is_last { end } else { end - 1 });
        hidden.extend_from_slice(&text[done..settled]);
        self.held.drain(..settled);
        self.searched = end.saturating_sub(settled);
        hidden
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Also checks that it makes no difference where the text is cut.
    fn hidden(values: &[&str], text: &str) -> String {
        let secret = |value: &&str| Secret::new("s", value, vec!["*".parse().unwrap()]).unwrap();
        let secrets: Vec<_> = values.iter().map(secret).collect();
        let echoes = Echoes(secrets.iter().collect());
        let long = format!("{text} ").repeat(40).into_bytes();
        for size in 1..200 {
            let mut scrubber = echoes.scrubber().unwrap();
            let mut all: Vec<_> =
                long.chunks(size).flat_map(|it| scrubber.pass(it, false)).collect();
            all.extend(scrubber.pass(b"", true));
            assert_eq!(all, echoes.hide(long.clone()), "in pieces of {size}");
        }
        echoes.hide_text(text.into()).replace("{{secret:s}}", "#")
    }

    #[test]
    fn each_spelling_is_found() {
        for (value, text, expected) in [
            ("a/b c+d", "a/b c+d, A%2fb+c%2Bd, a%252Fb%2520c%252Bd", "#, #, #"),
            ("a/b\"c<d", r#"["a\/b\"c\u003cd"]"#, r##"["#"]"##),
            ("100%25\\\\", "100%25\\\\ 100%2525%5C%5C", "# #"),
            ("hidden", "hiddehiddenhidden hidde", "hidde## hidde"),
        ] {
            assert_eq!(hidden(&[value], text), expected);
        }
        assert_eq!(hidden(&["hidden", "hidden too"], "hidden too"), "#");
    }

    #[test]
    fn no_bit_is_left_in_base64() {
        for user in ["", "a", "ab", "abc"] {
            let mut seen = Vec::new();
            for value in ["0123456", "zyxwvut"] {
                let text = BASE64_STANDARD_NO_PAD.encode(format!("{user}:{value}:x"));
                seen.push(hidden(&[value], &text));
            }
            assert!(seen[0] == seen[1] && seen[0].contains('#'), "{seen:?}");
        }
    }
}
