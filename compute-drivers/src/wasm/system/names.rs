//! Converts between item names and file names, exactly as the library OS does.

use std::cmp::Ordering;
use std::fmt::Write;

pub const MAX_NAME: usize = 255;

/// Of a name that is too long for a file, this much is kept, which leaves room for `~position`.
const KEPT: usize = 200;

fn needs_escape(byte: u8) -> bool {
    byte < b' ' || byte == b'/'
}

/// The byte that the first two characters of `text` spell.
fn hex_pair(text: &[u8]) -> Option<u8> {
    let digit = |byte: &u8| (0..16).find(|&value| b"0123456789ABCDEF"[usize::from(value)] == *byte);
    Some(digit(text.first()?)? * 16 + digit(text.get(1)?)?)
}

fn push_escaped(text: &mut String, byte: u8) {
    let _ = write!(text, "%{byte:02X}");
}

pub fn escape(name: &str) -> String {
    let (is_dots, mut escaped) = (matches!(name, "." | ".."), String::new());
    for (at, character) in name.char_indices() {
        let (byte, rest) = (name.as_bytes()[at], &name.as_bytes()[at + 1..]);
        // A percent sign is left alone unless it would read as an escape.
        if is_dots || needs_escape(byte) || byte == b'%' && hex_pair(rest).is_some() {
            push_escaped(&mut escaped, byte);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// The file name of the item at `position`, whose name is `escaped`.
pub fn file_name(escaped: &str, position: usize, is_taken: impl Fn(&str) -> bool) -> String {
    let first = if escaped.is_empty() { position.to_string() } else { escaped.into() };
    let (stem, mut name) = (&first[..first.floor_char_boundary(KEPT)], first.clone());
    // Another item may even be called what this one would be renamed to.
    for attempt in 0usize.. {
        name = match attempt {
            _ if name.len() <= MAX_NAME && !is_taken(&name) => break,
            0 => format!("{stem}~{position}"),
            _ => format!("{stem}~{position}~{attempt}"),
        };
    }
    name
}

/// Undoes [`escape`], and escapes what is not UTF-8.
pub fn item_name(path: &[u8]) -> String {
    let (is_dots, mut name) = (matches!(path, b"%2E" | b"%2E%2E"), String::new());
    for chunk in path.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((before, after)) = rest.split_once('%') {
            let is_escape = |&byte: &u8| {
                let precedes_pair = || hex_pair(&after.as_bytes()[2..]).is_some();
                is_dots || needs_escape(byte) || byte == b'%' && precedes_pair()
            };
            let byte = hex_pair(after.as_bytes()).filter(is_escape);
            name.push_str(before);
            name.push(byte.map_or('%', char::from));
            rest = if byte.is_some() { &after[2..] } else { after };
        }
        name.push_str(rest);
        chunk.invalid().iter().for_each(|&byte| push_escaped(&mut name, byte));
    }
    name
}

/// Runs of digits compare as numbers.
pub fn natural_order(mut a: &[u8], mut b: &[u8]) -> Ordering {
    /// Takes a run of digits off `text`: how many zeros lead it, and the others.
    fn number<'a>(text: &mut &'a [u8]) -> (usize, &'a [u8]) {
        let digits;
        (digits, *text) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit()).count());
        let zeros = digits.iter().take_while(|&&digit| digit == b'0').count();
        (zeros, &digits[zeros..])
    }
    let mut by_zeros = Ordering::Equal;
    while let (Some(x), Some(y)) = (a.first(), b.first()) {
        let order = if x.is_ascii_digit() && y.is_ascii_digit() {
            let ((x_zeros, x), (y_zeros, y)) = (number(&mut a), number(&mut b));
            by_zeros = by_zeros.then(y_zeros.cmp(&x_zeros));
            (x.len(), x).cmp(&(y.len(), y))
        } else {
            (a, b) = (&a[1..], &b[1..]);
            x.cmp(y)
        };
        if order.is_ne() {
            return order;
        }
    }
    a.len().cmp(&b.len()).then(by_zeros)
}
