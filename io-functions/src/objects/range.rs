//! The ranges that `system_Slice` takes.

use std::ops::Range;

use dandelion_data::units::Size;

/// `START..END`, in bytes from 0 and without the one at `END`. Either may be left out.
#[derive(Clone, Copy)]
pub(super) struct ByteRange(Edge, Edge);

#[derive(Clone, Copy)]
enum Edge {
    FromStart(usize),
    /// Written with a `-`.
    FromEnd(usize),
}

impl ByteRange {
    pub const RULE: &str = "write `START..END`, which leaves out the byte at END, like `0..100`, \
                            `1MiB..` or, for the last 8 bytes, `-8..`";

    pub fn parse(text: &str) -> Option<Self> {
        let bytes = |text: &str| text.parse().ok().map(Size::bytes);
        let edge = |text: &str, default| match text.strip_prefix('-') {
            _ if text.is_empty() => Some(default),
            Some(text) => bytes(text).map(Edge::FromEnd),
            None => bytes(text).map(Edge::FromStart),
        };
        let (start, end) = text.split_once("..")?;
        match (edge(start.trim(), Edge::FromStart(0))?, edge(end.trim(), Edge::FromEnd(0))?) {
            (Edge::FromStart(start), Edge::FromStart(end)) if start > end => None,
            (Edge::FromEnd(start), Edge::FromEnd(end)) if start < end => None,
            (start, end) => Some(Self(start, end)),
        }
    }

    /// Where it lies in `size` bytes. What lies outside them is left off.
    pub fn within(self, size: usize) -> Range<usize> {
        let [start, end] = [self.0, self.1].map(|edge| match edge {
            Edge::FromStart(bytes) => bytes.min(size),
            Edge::FromEnd(bytes) => size.saturating_sub(bytes),
        });
        start.min(end)..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_counts_from_either_end_and_stays_inside() {
        let range = |text| ByteRange::parse(text).map(|range| range.within(2000));
        for (text, expected) in [
            ("0..100", 0..100),
            ("..", 0..2000),
            ("1KiB .. 1MiB", 1024..2000),
            ("-8..", 1992..2000),
            ("-9999..-1", 0..1999),
            ("5000..", 2000..2000),
            ("7..7", 7..7),
        ] {
            assert_eq!(range(text), Some(expected), "{text}");
        }
        for text in ["", "5", "0-99", "9..3", "-1..-2", "a..b", "1..2..3", "--1..", "1...2"] {
            assert_eq!(range(text), None, "{text}");
        }
    }
}
