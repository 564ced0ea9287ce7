//! The bytes that a literal stands for.

use dandelion_data::Bytes;
use dandelion_data::wording::quoted;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_while_m_n};
use nom::character::complete::char;
use nom::combinator::value;
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::{Parsed, fail};
use crate::span::Span;

/// An integer is its own digits.
pub fn number(text: &str, span: Span) -> Parsed<Bytes> {
    let written = span.of(text);
    if written.strip_prefix('-').unwrap_or(written).bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(Bytes::copy_from_slice(written.as_bytes()));
    }
    let message = format!("{} is neither an integer nor a name", quoted(written));
    fail(span, message, "put it in double quotes to pass it as text")
}

/// `span` includes both quotes.
pub fn text(text: &str, span: Span) -> Parsed<Bytes> {
    let end = span.end - 1;
    let mut rest = &text[span.start + 1..end];
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((plain, escaped)) = rest.split_once('\\') {
        bytes.extend_from_slice(plain.as_bytes());
        let Ok((after, meaning)) = escape(escaped) else {
            return bad_escape(escaped, end - escaped.len());
        };
        match meaning {
            Escape::Byte(byte) => bytes.push(byte),
            Escape::Character(c) => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
        rest = after;
    }
    bytes.extend_from_slice(rest.as_bytes());
    Ok(bytes.into())
}

enum Escape {
    Byte(u8),
    Character(char),
}

/// What follows a backslash.
fn escape(input: &str) -> IResult<&str, Escape, ()> {
    let hex = |least, most| take_while_m_n(least, most, |c: char| c.is_ascii_hexdigit());
    let byte = alt((
        value(b'\n', char('n')),
        value(b'\t', char('t')),
        value(b'\r', char('r')),
        value(b'\0', char('0')),
        value(b'\\', char('\\')),
        value(b'"', char('"')),
        preceded(char('x'), hex(2, 2)).map_res(|digits| u8::from_str_radix(digits, 16)),
    ));
    let character = delimited(tag("u{"), hex(1, 6), char('}'))
        .map_opt(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?));
    alt((byte.map(Escape::Byte), character.map(Escape::Character))).parse(input)
}

/// `escaped` follows the backslash, and starts at `offset`.
fn bad_escape<T>(escaped: &str, offset: usize) -> Parsed<T> {
    let letter = escaped.chars().next().unwrap_or_default();
    let help = match letter {
        'x' => r"`\x` takes two hexadecimal digits, as in `\x7f`",
        'u' => r"`\u` takes a character's hexadecimal code in braces, as in `\u{e9}`",
        _ => r#"write `\\` for a backslash; the other escapes are \n \t \r \0 \" \xNN and \u{N}"#,
    };
    let span = Span { start: offset - 1, end: offset + letter.len_utf8() };
    fail(span, format!("invalid escape `\\{letter}`"), help)
}
