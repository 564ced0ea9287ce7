//! The `charset` of a body, or of a part of a form.
//!
//! An item is bytes with no type, and both the worker and functions read text as UTF-8. No byte is
//! changed on the way, so text in another charset is taken only where it reads the same.

use encoding_rs::{Encoding, UTF_8};

use crate::invoke::{essence, parameter};
use crate::wording::tamed;

/// One other than UTF-8.
pub(crate) struct Charset {
    name: Box<str>,
    extends_ascii: bool,
}

impl Charset {
    /// The one that `content_type` names, if that is text. XML names its own, which its reader obeys.
    pub fn of(content_type: &[u8]) -> Option<Self> {
        let name = parameter(content_type, "charset")?;
        let (essence, encoding) =
            (essence(content_type).to_ascii_lowercase(), Encoding::for_label(&name));
        let is_text = essence.starts_with(b"text/") || essence.ends_with(b"json");
        // Clients give this label to UTF-8 too, and no other charset could be meant.
        let is_utf8 = encoding == Some(UTF_8) || name.eq_ignore_ascii_case(b"us-ascii");
        (is_text && !is_utf8 && !essence.ends_with(b"xml")).then(|| Self {
            name: tamed(&String::from_utf8_lossy(&name)).into(),
            extends_ascii: encoding.is_some_and(Encoding::is_ascii_compatible),
        })
    }

    /// Fails, with what follows the name of the body or part, if `bytes` would be misread.
    pub fn check(&self, bytes: &[u8]) -> Result<(), String> {
        if bytes.is_empty() || self.extends_ascii && bytes.is_ascii() {
            return Ok(());
        }
        Err(format!(
            "is text in `{}`, and would be read as UTF-8; send UTF-8, or leave `charset` out to pass \
             the bytes as they are",
            self.name
        ))
    }
}
