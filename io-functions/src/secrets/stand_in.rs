//! Stand-ins: the tokens that a function gets instead of a secret whose value it may not see.
//!
//! A stand-in has the form `dandelion.secret.NAME.TAG`, which needs no escaping in a URL or a
//! header. In a request it means the same as `{{secret:NAME}}`. Its tag is unguessable, so a caller
//! cannot forge one, and a function that uses its stand-in as a signing key accepts no forged
//! signature.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use dandelion_data::is_name;
use memchr::memmem::find;

use super::Secret;
use super::substitute::{CLOSE, OPEN};

const PREFIX: &str = "dandelion.secret.";
const TAG_DIGITS: usize = 32;

impl Secret {
    /// The stand-in with this `tag` for the secret called `name`.
    pub fn stand_in(name: &str, tag: u128) -> String {
        format!("{PREFIX}{name}.{tag:0TAG_DIGITS$x}")
    }

    /// Replaces each `{{secret:NAME}}` in `text` with what `replace` returns for the name.
    pub fn replace_names(
        mut text: &str,
        mut replace: impl FnMut(&str) -> Result<String, String>,
    ) -> Result<String, String> {
        let mut replaced = String::new();
        while let Some((before, named)) = text.split_once(OPEN) {
            let (name, rest) = named
                .split_once(CLOSE)
                .filter(|(name, _)| is_name(name))
                .ok_or_else(|| format!("`{OPEN}` must be followed by a name and `{CLOSE}`"))?;
            replaced.extend([before, &replace(name)?]);
            text = rest;
        }
        Ok(replaced + text)
    }
}

/// Replaces each of the `given` stand-ins in `text` with its `{{secret:NAME}}` placeholder.
pub(super) fn to_placeholders<'a>(
    text: &'a [u8],
    given: &[Arc<BTreeSet<String>>],
) -> Cow<'a, [u8]> {
    let (mut named, mut rest) = (Vec::new(), text);
    while let Some(start) = find(rest, PREFIX.as_bytes()) {
        let (before, after) = rest.split_at(start + PREFIX.len());
        let name = after.split(|&byte| byte == b'.').next().unwrap_or_default();
        let whole = rest[start..].split_at_checked(PREFIX.len() + name.len() + 1 + TAG_DIGITS);
        let is_given =
            |it: &[u8]| str::from_utf8(it).is_ok_and(|it| given.iter().any(|all| all.contains(it)));
        rest = match whole.filter(|(stand_in, _)| is_given(stand_in)) {
            Some((_, rest)) => {
                named.extend([&before[..start], OPEN.as_bytes(), name, CLOSE.as_bytes()].concat());
                rest
            }
            None => {
                named.extend(before);
                after
            }
        };
    }
    if named.is_empty() { text.into() } else { [&named, rest].concat().into() }
}
