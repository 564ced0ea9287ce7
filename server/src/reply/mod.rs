//! Builds replies, whose memory is charged to the data budget until they have been sent.

mod error;
mod stream;

use bytes::Bytes;
use dandelion_dispatcher::Error;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde::Serialize;

use crate::charge::Charge;
use crate::wire::headers::TRACE;
pub(crate) use error::HttpError;
pub(crate) use stream::BodyStream;

pub(crate) type Reply = Response<Content>;

/// A reply's body, with the charge that covers it.
#[derive(Default)]
pub(crate) struct Content {
    pub bytes: Bytes,
    /// Further pieces, if the body is not contiguous.
    pub more: Vec<Bytes>,
    /// Or else a stream that follows `bytes`.
    pub stream: Option<Box<BodyStream>>,
    _charge: Option<Charge>,
}

impl Content {
    pub fn charged(bytes: Bytes, charge: Charge) -> Self {
        Self { bytes, _charge: Some(charge), ..Self::default() }
    }

    /// For a small body that must get out even when the budget is exhausted.
    pub fn uncharged(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    /// A body that is `pieces` end to end.
    pub fn joined(pieces: Vec<Bytes>, charge: Charge) -> Self {
        Self { more: pieces, ..Self::charged(Bytes::new(), charge) }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
            + self.more.iter().map(Bytes::len).sum::<usize>()
            + self.stream.as_ref().map_or(0, |stream| stream.size)
    }

    pub fn reply(self, status: StatusCode, content_type: &'static str) -> Reply {
        let mut reply = Reply::new(self);
        *reply.status_mut() = status;
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        reply
    }
}

/// The request's header map, emptied. hyper parses the next request into the reply's map, so one
/// allocation serves a whole connection.
pub(crate) fn recycled_headers(head: &mut Parts) -> HeaderMap {
    let mut headers = std::mem::take(&mut head.headers);
    headers.clear();
    headers
}

pub(crate) fn json(
    status: StatusCode,
    value: &impl Serialize,
    mut charge: Charge,
) -> Result<Reply, Error> {
    let bytes = charge.collect(|out| Ok(serde_json::to_writer(out, value)?))?;
    Ok(Content::charged(bytes, charge).reply(status, "application/json"))
}

/// A JSON reply that is not charged, so that a change is confirmed even when the budget is
/// exhausted. `view` must be small, and must always serialize.
pub(crate) fn small_json(status: StatusCode, view: &impl Serialize) -> Reply {
    Content::uncharged(serde_json::to_vec(view).unwrap_or_default())
        .reply(status, "application/json")
}

pub(crate) fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply
}

/// Adds the id of the run's trace, if it has one.
pub(crate) fn add_trace(headers: &mut HeaderMap, id: Option<u64>) {
    if let Some(Ok(id)) = id.map(|id| HeaderValue::try_from(format!("{id:016x}"))) {
        headers.insert(TRACE, id);
    }
}
