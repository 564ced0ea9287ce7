//! `system_Random`: cryptographically secure bytes from the operating system.

use dandelion_data::units::Size;
use dandelion_data::{Item, Set, decode_text};

use crate::{IoCall, IoError, IoFunction, IoFuture};

/// This many bytes take a few milliseconds at most, so they are generated on the async thread.
const MAX_BYTES: usize = 1 << 20;

pub(crate) struct Random;

impl IoFunction for Random {
    fn name(&self) -> &str {
        "system_Random"
    }

    fn inputs(&self) -> &[&str] {
        &["count"]
    }

    fn outputs(&self) -> &[&str] {
        &["bytes"]
    }

    fn call(&self, call: IoCall) -> IoFuture<'_> {
        Box::pin(async move {
            let [item] = call.inputs.first().map_or(&[][..], |set| set) else {
                return Err(IoError::Invalid("`count` must be exactly one item".into()));
            };
            let count = parse_count(item.data())?;
            let mut held = call.budget.reservation();
            held.grow(count)?;
            let mut bytes = vec![0; count];
            getrandom::fill(&mut bytes).map_err(|error| {
                IoError::Failed(format!("the operating system gave no random bytes: {error}"))
            })?;
            Ok(vec![Set::from(Item::new(bytes).inheriting(item))])
        })
    }
}

fn parse_count(bytes: &[u8]) -> Result<usize, IoError> {
    let text = decode_text(bytes)
        .map_err(|error| IoError::Invalid(format!("`count` is not text: {error}")))?;
    let digits = text.trim();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(IoError::Invalid("`count` must be a number of bytes, like `32`".into()));
    }
    digits.parse().ok().filter(|&count| count <= MAX_BYTES).ok_or_else(|| {
        let limit = Size::of(MAX_BYTES);
        IoError::TooLarge(format!("`count` is over the limit of {MAX_BYTES} ({limit}) a call"))
    })
}
