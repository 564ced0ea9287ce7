//! The `traceparent` header of W3C Trace Context.

use std::fmt;

/// The caller's place in a distributed trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parent {
    /// The trace.
    pub trace_id: u128,
    /// The caller's span.
    pub span_id: u64,
    /// Whether the caller records the trace.
    pub is_sampled: bool,
}

impl Parent {
    /// `None` if it is malformed; the specification says to ignore such a header.
    pub fn parse(header: &str) -> Option<Self> {
        let mut fields = header.split('-');
        let mut number = |digits| {
            let is_hex = |field: &&str| {
                field.len() == digits
                    && field.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
            };
            u128::from_str_radix(fields.next().filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) =
            (number(2)?, number(32)?, number(16)?, number(2)?);
        // A later version may have more fields.
        let is_valid = version != 0xff
            && trace_id != 0
            && span_id != 0
            && (version > 0 || fields.next().is_none());
        is_valid.then_some(Self {
            trace_id,
            span_id: span_id.try_into().ok()?,
            is_sampled: flags & 1 == 1,
        })
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "00-{:032x}-{:016x}-{:02x}",
            self.trace_id,
            self.span_id,
            u8::from(self.is_sampled)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_well_formed_is_taken() {
        let good = Parent { trace_id: 0xab, span_id: 0xcd, is_sampled: true }.to_string();
        assert_eq!(Parent::parse(&good).unwrap().to_string(), good);
        assert_eq!(Parent::parse(&format!("01{}-more", &good[2..])), Parent::parse(&good));
        let changed = [
            ("ab", "00"),
            ("cd", "00"),
            ("ab", "AB"),
            ("ab", "+b"),
            ("-01", "-01-more"),
            ("-01", ""),
            ("00-0", "ff-0"),
        ];
        for (old, new) in changed {
            assert_eq!(Parent::parse(&good.replacen(old, new, 1)), None, "{new}");
        }
    }
}
