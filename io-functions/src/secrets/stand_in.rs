//! Stand-ins: what a function has in the place of a secret whose value it may not see.
//!
//! One reads `dandelion.secret.NAME.TAG`, which needs no escaping in a URL or a header. In a request it
//! means what `{{secret:NAME}}` does, whatever its tag. The tag is there to be unguessable, so that a
//! function which takes its stand-in for the key of a signature accepts no forgery.

use std::borrow::Cow;

use dandelion_data::is_name;
use memchr::memmem::find;

use super::Secret;
use super::fill::{CLOSE, OPEN};

const PREFIX: &str = "dandelion.secret.";
const TAG_DIGITS: usize = 32;

#[doc(hidden)]
impl Secret {
    /// The stand-in with this `tag` for the secret called `name`.
    pub fn stand_in(name: &str, tag: u128) -> String {
        format!("{PREFIX}{name}.{tag:0TAG_DIGITS$x}")
    }

    /// `text` with what `replace` gives for the name in each `{{secret:NAME}}`.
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

/// `text` with `{{secret:NAME}}` for each stand-in.
pub(super) fn as_names(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut named, mut rest) = (Vec::new(), text);
    while let Some(start) = find(rest, PREFIX.as_bytes()) {
        let (before, after) = rest.split_at(start + PREFIX.len());
        let name = after.split(|&byte| byte == b'.').next().unwrap_or_default();
        let tag = after.get(name.len() + 1..).and_then(|it| it.split_at_checked(TAG_DIGITS));
        rest = match tag.filter(|(tag, _)| tag.iter().all(u8::is_ascii_hexdigit)) {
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
