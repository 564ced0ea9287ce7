//! One line of the text, made safe and short enough to print, and where to underline it.
//!
//! A line may be megabytes long and hold characters that a terminal would obey. The renderer gets only
//! these excerpts, so that its time and its output are bounded.

use std::ops::Range;

use unicode_width::UnicodeWidthChar;

use crate::span::Span;

/// How many characters of a long line are shown before the span's start, and from it on.
const CONTEXT: usize = 80;
const ELLIPSIS: &str = "...";

/// A printable line, with its number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    pub line: usize,
    pub text: String,
    /// The bytes of `text` to underline.
    pub marked: Range<usize>,
}

impl Excerpt {
    /// Quotes the line on which `span` starts.
    pub fn new(text: &str, span: Span, line: usize) -> Self {
        let (before, after) = text.split_at(span.start);
        let before = before.rsplit_once('\n').map_or(before, |(_, last)| last);
        let after = after.split_once('\n').map_or(after, |(first, _)| first);

        let (opening, before) = match before.char_indices().nth_back(CONTEXT) {
            Some((cut, dropped)) => (ELLIPSIS, &before[cut + dropped.len_utf8()..]),
            None => ("", before),
        };
        let (after, closing) = clip(after, CONTEXT);
        let marked = &after[..after.len().min(span.end - span.start)];

        let lead = format!("{opening}{}", printable(before));
        Self {
            line,
            text: format!("{lead}{}{closing}", printable(after)),
            marked: lead.len()..lead.len() + printable(marked).len(),
        }
    }
}

/// The first `most` characters of `text`, and an ellipsis if there were more.
fn clip(text: &str, most: usize) -> (&str, &'static str) {
    text.char_indices().nth(most).map_or((text, ""), |(cut, _)| (&text[..cut], ELLIPSIS))
}

/// Escapes whatever a terminal would hide or obey, and turns tabs into spaces.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => shown.push_str("    "),
            _ if is_hidden(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

/// Control characters, line separators, and marks of no width such as those that reverse text.
fn is_hidden(character: char) -> bool {
    matches!(character, '\u{2028}' | '\u{2029}') || character.width().unwrap_or(0) == 0
}
