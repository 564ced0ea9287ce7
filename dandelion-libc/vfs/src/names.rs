//! Converts between item names and file names.

use alloc::vec::Vec;
use core::cmp::Ordering;

use crate::MAX_NAME;

/// Of a name that is too long for a file, this much is kept, which leaves room for `~position`.
const KEPT: usize = 200;
const HEX: &[u8; 16] = b"0123456789ABCDEF";

fn needs_escape(byte: u8) -> bool {
    byte < b' ' || byte == b'/'
}

/// The byte that the first two characters of `text` spell.
fn hex_pair(text: &[u8]) -> Option<u8> {
    let digit = |byte: &u8| (0..16).find(|&value| HEX[usize::from(value)] == *byte);
    Some(digit(text.first()?)? * 16 + digit(text.get(1)?)?)
}

fn escaped(byte: u8) -> [u8; 3] {
    [b'%', HEX[usize::from(byte / 16)], HEX[usize::from(byte % 16)]]
}

pub fn push_number(text: &mut Vec<u8>, mut number: usize) {
    let start = text.len();
    while number > 0 || text.len() == start {
        text.push(HEX[number % 10]);
        number /= 10;
    }
    text[start..].reverse();
}

/// The bytes of `name`, with escapes for those that a file name cannot have.
pub fn escape(name: &[u8]) -> impl Iterator<Item = u8> {
    let is_dots = matches!(name, b"." | b"..");
    name.iter().enumerate().flat_map(move |(at, &byte)| {
        // A percent sign is left alone unless it would read as an escape.
        if is_dots || needs_escape(byte) || byte == b'%' && hex_pair(&name[at + 1..]).is_some() {
            escaped(byte).into_iter().take(3)
        } else {
            [byte; 3].into_iter().take(1)
        }
    })
}

/// The file name of the item at `position`.
pub fn file_name(item: &[u8], position: usize, is_taken: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let mut name: Vec<u8> = escape(item).take(MAX_NAME + 1).collect();
    if name.is_empty() {
        push_number(&mut name, position);
    }
    let is_boundary = |&at: &usize| name.get(at).is_none_or(|byte| byte & 0xC0 != 0x80);
    let stem = (0..=KEPT.min(name.len())).rfind(is_boundary).unwrap_or(0);
    // Another item may even be called what this one would be renamed to.
    let mut attempt = 0;
    while name.len() > MAX_NAME || is_taken(&name) {
        name.truncate(stem);
        name.push(b'~');
        push_number(&mut name, position);
        if attempt > 0 {
            name.push(b'~');
            push_number(&mut name, attempt);
        }
        attempt += 1;
    }
    name
}

/// Undoes [`escape`], and escapes what is not UTF-8.
pub fn item_name(path: &[u8]) -> Vec<u8> {
    let (is_dots, mut name) = (matches!(path, b"%2E" | b"%2E%2E"), Vec::with_capacity(path.len()));
    for chunk in path.utf8_chunks() {
        let mut rest = chunk.valid().as_bytes();
        while let [first, after @ ..] = rest {
            let is_escape = |&byte: &u8| {
                is_dots || needs_escape(byte) || byte == b'%' && hex_pair(&after[2..]).is_some()
            };
            let byte = if *first == b'%' { hex_pair(after).filter(is_escape) } else { None };
            name.push(byte.unwrap_or(*first));
            rest = if byte.is_some() { &after[2..] } else { after };
        }
        name.extend(chunk.invalid().iter().copied().flat_map(escaped));
    }
    name
}

/// Splits the name of a folder in `/out`, which is `set` or `set@key`.
pub fn set_and_key(name: &[u8]) -> Option<(&[u8], u32)> {
    let Some(at) = name.iter().position(|&byte| byte == b'@') else { return Some((name, 0)) };
    let digits = Some(&name[at + 1..]).filter(|digits| !digits.is_empty())?;
    let add = |key: u32, &digit| key.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?);
    Some((&name[..at], digits.iter().try_fold(0, add)?))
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
