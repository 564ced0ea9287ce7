//! Places in the decoded text.

use crate::graph::Position;

/// A run of bytes that starts and ends between characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// The empty span before the byte at `offset`.
    pub fn at(offset: usize) -> Self {
        Self { start: offset, end: offset }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    pub fn of(self, text: &str) -> &str {
        &text[self.start..self.end]
    }
}

/// Finds lines and columns in constant time, however long a line is.
pub struct Locator<'a> {
    text: &'a [u8],
    /// The position of every `STRIDE`-th byte.
    marks: Vec<Position>,
}

const STRIDE: usize = 64;

impl<'a> Locator<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut position = Position { line: 1, column: 1 };
        let mut marks = vec![position];
        for chunk in text.as_bytes().chunks_exact(STRIDE) {
            position = advance(position, chunk);
            marks.push(position);
        }
        Self { text: text.as_bytes(), marks }
    }

    /// Where `span` starts.
    pub fn position(&self, span: Span) -> Position {
        let mark = span.start / STRIDE;
        advance(self.marks[mark], &self.text[mark * STRIDE..span.start])
    }
}

fn advance(mut position: Position, bytes: &[u8]) -> Position {
    for byte in bytes {
        match byte {
            b'\n' => position = Position { line: position.line + 1, column: 1 },
            // The later bytes of a character.
            0x80..=0xBF => {}
            _ => position.column += 1,
        }
    }
    position
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_counting_from_the_start() {
        let text = "aé漢\n🌼\n\n".repeat(STRIDE) + &"漢".repeat(STRIDE);
        let locator = Locator::new(&text);
        for offset in (0..=text.len()).filter(|&offset| text.is_char_boundary(offset)) {
            let lines: Vec<_> = text[..offset].split('\n').collect();
            let column = lines.last().unwrap().chars().count() + 1;
            assert_eq!(locator.position(Span::at(offset)), Position { line: lines.len(), column });
        }
    }
}
