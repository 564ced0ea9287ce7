//! The `charset` of a body, or of a part of a form.
//!
//! An item is bytes with no type, and both the worker and functions read text as UTF-8. No byte is
//! changed on the way, so text in another charset is taken only where it reads the same.

use dandelion_data::wording::tamed;
use encoding_rs::{Encoding, UTF_8};

use crate::request::headers::{essence, parameter};

/// A charset other than UTF-8.
pub(crate) struct Charset {
    name: Box<str>,
    extends_ascii: bool,
}

impl Charset {
    /// The charset that `content_type` names, if the type is text. XML is exempt, as it declares
    /// its own encoding and its parsers obey that.
    pub fn of(content_type: &[u8]) -> Option<Self> {
        let name = parameter(content_type, "charset")?;
        let (essence, encoding) =
            (essence(content_type).to_ascii_lowercase(), Encoding::for_label(&name));
        let is_text = essence.starts_with(b"text/") || essence.ends_with(b"json");
        // Clients label UTF-8 as `us-ascii` too, and true ASCII reads the same.
        let is_utf8 = encoding == Some(UTF_8) || name.eq_ignore_ascii_case(b"us-ascii");
        (is_text && !is_utf8 && !essence.ends_with(b"xml")).then(|| Self {
            name: tamed(&String::from_utf8_lossy(&name)).into(),
            extends_ascii: encoding.is_some_and(Encoding::is_ascii_compatible),
        })
    }

    /// Fails if `bytes` would be misread as UTF-8. The message lacks its subject, which is the body
    /// or the part.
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
