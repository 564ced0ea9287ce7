//! Sizes (`64MiB`) and durations (`500ms`) as users write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A size or duration that could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not a {what}; write a number and a unit, like {examples}")]
pub struct UnitError {
    text: String,
    what: &'static str,
    examples: &'static str,
}

/// A number of bytes that reads and prints as `64MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// A duration that reads and prints as `500ms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

type Units = [(&'static str, u64)];

const BINARY: &Units =
    &[("TiB", 1 << 40), ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)];
const OTHER_SIZES: &Units = &[
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1_000),
    ("T", 1 << 40),
    ("G", 1 << 30),
    ("M", 1 << 20),
    ("K", 1 << 10),
    ("", 1),
];
const SECOND: u64 = 1_000_000_000;
const NANOSECONDS: &Units = &[
    ("d", 86_400 * SECOND),
    ("h", 3_600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];
const OTHER_SPANS: &Units = &[("min", 60 * SECOND), ("sec", SECOND), ("µs", 1_000)];

impl Size {
    /// The size of something in memory.
    pub fn of(bytes: usize) -> Self {
        Self(bytes as u64)
    }

    /// The size as a length in memory, saturating at `usize::MAX`.
    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for Size {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let (what, examples) = ("size", "512KiB, 64MiB or 2GiB");
        parse(text, [BINARY, OTHER_SIZES]).map(Self).ok_or_else(|| UnitError {
            text: text.into(),
            what,
            examples,
        })
    }
}

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let (what, examples) = ("duration", "500ms, 10s or 5m");
        parse(text, [NANOSECONDS, OTHER_SPANS])
            .map(|nanoseconds| Self(Duration::from_nanos(nanoseconds)))
            .ok_or_else(|| UnitError { text: text.into(), what, examples })
    }
}

/// Exact, so that what is printed reads back as the same value.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(f, self.0, BINARY, "0B")
    }
}

/// Exact, so that what is printed reads back as the same value.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(f, u64::try_from(self.0.as_nanos()).unwrap_or(u64::MAX), NANOSECONDS, "0s")
    }
}

fn parse(text: &str, units: [&Units; 2]) -> Option<u64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let &(_, scale) =
        units.into_iter().flatten().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits.checked_mul(scale.into())? / divisor).try_into().ok()
}

fn print(f: &mut fmt::Formatter<'_>, value: u64, units: &Units, zero: &str) -> fmt::Result {
    match units.iter().find(|&&(_, scale)| value > 0 && value.is_multiple_of(scale)) {
        Some((unit, scale)) => f.pad(&format!("{}{unit}", value / scale)),
        None => f.pad(zero),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for (text, bytes) in
            [("64MiB", 64 << 20), (" 1.5 gib ", 3 << 29), ("2MB", 2_000_000), ("17", 17)]
        {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
            assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
        }
        for text in ["", "MiB", "-1MiB", "1.2.3K", "99999999999TiB", "1 parsec"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!("1.5s".parse::<Span>().unwrap().to_string(), "1500ms");
        assert_eq!("2min".parse(), Ok(Span(Duration::from_secs(120))));
        assert!("5".parse::<Span>().unwrap_err().to_string().contains("500ms"));
    }
}
