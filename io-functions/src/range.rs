//! Single byte ranges (RFC 9110, 14), as in `Range` and `Content-Range`.

use std::fmt;
use std::ops::Range;

use http::HeaderMap;
use http::header::CONTENT_RANGE;

/// What `Range` asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteRange {
    /// A half-open range: the second offset is excluded.
    Between(u64, u64),
    From(u64),
    Last(u64),
}

/// What `Content-Range` states.
pub(crate) struct ContentRange {
    pub bytes: Range<u64>,
    /// The size of the whole representation, if the server knows it.
    pub size: Option<u64>,
}

impl ByteRange {
    pub const ALL: Self = Self::From(0);

    /// `None` unless `text` is one range of bytes.
    pub fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.trim().strip_prefix("bytes=")?.split_once('-')?;
        match (first.trim(), last.trim()) {
            ("", count) => count.parse().ok().filter(|&count| count > 0).map(Self::Last),
            (first, "") => first.parse().ok().map(Self::From),
            (first, last) => between(first, last).map(|it| Self::Between(it.start, it.end)),
        }
    }

    /// Resolves the range against `size` bytes. Returns `None` if it starts past the end.
    pub fn within(self, size: u64) -> Option<Range<u64>> {
        match self {
            Self::Between(start, end) => (start < size).then(|| start..end.min(size)),
            Self::From(start) => (start < size || start == 0).then_some(start..size),
            Self::Last(count) => Some(size.saturating_sub(count)..size),
        }
    }

    /// Resolves the range, if `part` contains all of it.
    pub fn in_part(self, ContentRange { bytes, size }: &ContentRange) -> Option<Range<u64>> {
        let wanted = self.within(size.unwrap_or(bytes.end))?;
        (bytes.start <= wanted.start && wanted.end <= bytes.end).then_some(wanted)
    }
}

impl fmt::Display for ByteRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between(start, end) => write!(f, "bytes={start}-{}", end - 1),
            Self::From(start) => write!(f, "bytes={start}-"),
            Self::Last(count) => write!(f, "bytes=-{count}"),
        }
    }
}

impl ContentRange {
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let text = headers.get(CONTENT_RANGE)?.to_str().ok()?;
        let (bytes, size) = text.strip_prefix("bytes ")?.split_once('/')?;
        let (first, last) = bytes.split_once('-')?;
        let size = if size == "*" { None } else { Some(size.parse().ok()?) };
        Some(Self { bytes: between(first, last)?, size })
    }

    pub fn is_whole(&self) -> bool {
        self.size.is_some_and(|size| self.bytes == (0..size))
    }
}

/// Parses a range whose ends are both inclusive.
fn between(first: &str, last: &str) -> Option<Range<u64>> {
    let range = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
    (!range.is_empty()).then_some(range)
}
