//! Splits text into tokens. It never fails: what does not belong is a token for the grammar to refuse.

use nom::branch::alt;
use nom::bytes::complete::{is_not, take_till, take_while};
use nom::character::complete::{anychar, char, multispace1, none_of};
use nom::combinator::{opt, recognize, success, value};
use nom::multi::many0_count;
use nom::sequence::preceded;
use nom::{IResult, Parser};

use crate::span::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A name or a keyword, or a near miss such as `café`.
    Word,
    /// An integer, or a near miss such as `1.5` or `10ms`.
    Number,
    /// Text with its double quotes.
    Text,
    /// A double quote and the rest of a line that has no other.
    UnclosedText,
    Open,
    Close,
    Comma,
    Colon,
    Equals,
    /// The end of a line, with all the comments and empty lines around it.
    Break,
    /// A character that starts no token.
    Stray,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: Kind,
    pub span: Span,
}

/// The first token at or after `offset`.
pub fn token(text: &str, offset: usize) -> Token {
    let input = text[offset..].trim_start_matches([' ', '\t']);
    let (rest, kind) = scan(input).unwrap_or(("", Kind::End));
    Token { kind, span: Span { start: text.len() - input.len(), end: text.len() - rest.len() } }
}

type Scanned<'a> = IResult<&'a str, Kind, ()>;

/// The first character decides the kind. Fails only if there is none.
fn scan(input: &str) -> Scanned<'_> {
    let (rest, first) = anychar(input)?;
    match first {
        '(' => Ok((rest, Kind::Open)),
        ')' => Ok((rest, Kind::Close)),
        ',' => Ok((rest, Kind::Comma)),
        ':' => Ok((rest, Kind::Colon)),
        '=' => Ok((rest, Kind::Equals)),
        '\n' | '#' => line_break(input),
        '"' => text(rest),
        '0'..='9' => number(rest),
        '-' if rest.starts_with(|c: char| c.is_ascii_digit()) => number(rest),
        _ if first == '_' || first.is_alphabetic() => {
            value(Kind::Word, take_while(continues_word)).parse(rest)
        }
        _ => Ok((rest, Kind::Stray)),
    }
}

fn continues_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '-'
}

fn number(input: &str) -> Scanned<'_> {
    value(Kind::Number, take_while(|c| continues_word(c) || c == '.')).parse(input)
}

fn line_break(input: &str) -> Scanned<'_> {
    let comment = preceded(char('#'), take_till(|c| c == '\n'));
    value(Kind::Break, many0_count(alt((multispace1, comment)))).parse(input)
}

fn text(input: &str) -> Scanned<'_> {
    let escape = recognize((char('\\'), opt(none_of("\n"))));
    let content = many0_count(alt((is_not("\"\\\n"), escape)));
    preceded(content, alt((value(Kind::Text, char('"')), success(Kind::UnclosedText)))).parse(input)
}

/// What to write in place of a [`Kind::Stray`] character.
pub fn advice(stray: char) -> &'static str {
    match stray {
        '“' | '”' | '„' | '‘' | '’' | '«' | '»' => {
            "an editor may have curled this quote; text goes in straight ones, as in \"text\""
        }
        '\'' | '`' => "text goes in double quotes, as in \"text\"",
        ';' => "remove it; a statement ends with its line",
        '/' => "a comment starts with `#`, and a path or a URL goes in double quotes",
        '\\' => "remove it; a statement goes on after `:`, `,` and `=`, and inside parentheses",
        '{' | '}' => "there are no braces; a loop is written `for each x in xs : f(x)`",
        '[' | ']' => "there are no lists or indices; go through a set with `for each`",
        '.' => "a name has no dots; take several results with `a, b = f(x)`",
        '+' | '-' | '*' | '%' | '<' | '>' | '|' | '&' | '!' => {
            "there are no operators; call a function, as in `y = g(f(x))`"
        }
        _ if stray.is_whitespace() => "replace it with a plain space",
        _ => "remove it, or put it in double quotes if it is text",
    }
}
