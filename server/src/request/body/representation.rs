//! The headers that change the meaning of a body, such as `Content-Encoding`. Each is obeyed or
//! refused, and never ignored.

use dandelion_data::units::Size;
use dandelion_dispatcher::{Code, Error};
use dandelion_io_functions::coding::{CodingError, Codings, Content, Decoder};
use http::header::{CONTENT_ENCODING, CONTENT_RANGE, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, StatusCode};

use super::Charset;
use crate::charge::Charge;
use crate::error::invalid;
use crate::options::Options;
use crate::reply::HttpError;
use crate::tenant::TenantState;

/// The state of reading a body that is compressed or has a charset, both of which are rare.
pub(super) struct Representation {
    /// The content codings that have yet to be decoded.
    pub codings: Codings,
    pub decoder: Decoder,
    /// Covers the compressed body, which stays in memory until it has been decoded.
    pub charge: Charge,
    pub content: Option<Content>,
    pub charset: Option<Charset>,
    pub has_ended: bool,
}

impl Representation {
    pub fn of(headers: &HeaderMap, tenant: &TenantState) -> Result<Option<Box<Self>>, HttpError> {
        let (mut may_be_coded, mut charset) = (false, None);
        // One pass costs less than a look-up of each.
        for (name, value) in headers {
            match *name {
                CONTENT_TYPE => charset = Charset::of(value.as_bytes()),
                CONTENT_ENCODING => may_be_coded = true,
                TRANSFER_ENCODING => may_be_coded |= value != "chunked",
                // RFC 9110, 14.5.
                CONTENT_RANGE => {
                    let detail = "a part of a body would be taken for the whole; send all of it at \
                                  once, without Content-Range";
                    return Err(invalid(detail).into());
                }
                _ if name == "content-transfer-encoding" && !is_plain(value.as_bytes()) => {
                    return Err(unsupported(
                        "has a Content-Transfer-Encoding, which HTTP does not use; send its bytes as \
                         they are",
                    ));
                }
                _ => {}
            }
        }
        let codings = may_be_coded.then(|| Codings::of(headers)).transpose();
        let codings =
            codings.map_err(|error| coding_error(error, &tenant.options))?.unwrap_or_default();
        Ok((!codings.is_empty() || charset.is_some()).then(|| {
            let (decoder, charge) = (tenant.decoder.clone(), tenant.charge());
            Box::new(Self { codings, decoder, charge, content: None, charset, has_ended: false })
        }))
    }
}

/// Whether this `Content-Transfer-Encoding` or `Content-Encoding` leaves the bytes as they are.
pub(crate) fn is_plain(encoding: &[u8]) -> bool {
    let is = |plain: &&str| encoding.trim_ascii().eq_ignore_ascii_case(plain.as_bytes());
    ["", "7bit", "8bit", "binary", "identity"].iter().any(is)
}

pub(super) fn coding_error(error: CodingError, options: &Options) -> HttpError {
    match error {
        CodingError::Unknown(_) | CodingError::TooMany => {
            unsupported(&format!("{error}; send it uncompressed"))
        }
        CodingError::Damaged(_) => invalid(format!("the body {error}; send it again")).into(),
        CodingError::TooLarge => {
            let limit = Size::of(options.max_body);
            let detail = format!(
                "the body is over the limit of {limit} once decompressed; send less, or raise --max-body"
            );
            Error::new(Code::TooLarge, detail).into()
        }
    }
}

pub(super) fn unsupported(what: &str) -> HttpError {
    HttpError::new(
        StatusCode::UNSUPPORTED_MEDIA_TYPE,
        Code::InvalidRequest,
        format!("the body {what}"),
    )
}
