//! The headers `traceparent` and `tracestate` of W3C Trace Context.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The longest `tracestate` that is passed on, which is the least that the specification asks for, and the most members.
const MAX_STATE: usize = 512;
const MAX_MEMBERS: usize = 32;

/// The caller's place in a distributed trace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parent {
    /// The trace.
    pub trace_id: u128,
    /// The caller's span.
    pub span_id: u64,
    /// Whether the caller records the trace.
    pub is_sampled: bool,
    /// The caller's `tracestate`.
    pub state: Option<Arc<str>>,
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
            state: None,
        })
    }

    /// Adds the `members` of `tracestate`. Of too many, the long ones are left out first, and then the last.
    #[must_use]
    pub fn with_state<'a>(self, members: impl Iterator<Item = &'a str>) -> Self {
        let is_member =
            |it: &&str| it.contains('=') && it.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let mut members = Vec::from_iter(members.filter(is_member).take(MAX_MEMBERS));
        while members.iter().map(|it| it.len() + 1).sum::<usize>() > MAX_STATE + 1 {
            members
                .remove(members.iter().rposition(|it| it.len() > 128).unwrap_or(members.len() - 1));
        }
        Self { state: (!members.is_empty()).then(|| members.join(",").into()), ..self }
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
    fn a_long_state_loses_its_long_members_first() {
        let (parent, long) =
            (Parent { trace_id: 1, span_id: 1, is_sampled: true, state: None }, "x=".repeat(260));
        let state = parent.with_state(["a=1", &long, "no pair", "b=2"].into_iter()).state;
        assert_eq!(state.as_deref(), Some("a=1,b=2"));
    }

    #[test]
    fn only_what_is_well_formed_is_taken() {
        let good =
            Parent { trace_id: 0xab, span_id: 0xcd, is_sampled: true, state: None }.to_string();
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
