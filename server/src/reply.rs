//! Replies, and the errors that become them.

use bytes::Bytes;
use dandelion_dispatcher::{Code, Error};
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use serde::Serialize;

use crate::objects::Download;
use crate::share::Share;
use crate::tenant::Role;
use crate::wire::{Problem, status_of};

pub(crate) type Reply = Response<Content>;

/// A reply's bytes, with what pays for them.
#[derive(Default)]
pub(crate) struct Content {
    pub bytes: Bytes,
    /// What follows them, if the reply is not in one piece.
    pub more: Vec<Bytes>,
    /// Or what follows them from the disk.
    pub download: Option<Box<Download>>,
    _share: Option<Share>,
}

impl Content {
    pub fn paid(bytes: Bytes, share: Share) -> Self {
        Self { bytes, _share: Some(share), ..Self::default() }
    }

    /// For what is small, and must get out even when the budget is spent.
    pub fn free(bytes: impl Into<Bytes>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    /// One that is `pieces` end to end.
    pub fn joined(pieces: Vec<Bytes>, share: Share) -> Self {
        Self { more: pieces, ..Self::paid(Bytes::new(), share) }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
            + self.more.iter().map(Bytes::len).sum::<usize>()
            + self.download.as_ref().map_or(0, |download| download.size)
    }

    pub fn reply(self, status: StatusCode, content_type: &'static str) -> Reply {
        let mut reply = Reply::new(self);
        *reply.status_mut() = status;
        reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        reply
    }
}

/// The request's map, emptied. hyper parses the next request into the reply's, so one map serves a
/// whole connection.
pub(crate) fn recycled_headers(head: &mut Parts) -> HeaderMap {
    let mut headers = std::mem::take(&mut head.headers);
    headers.clear();
    headers
}

pub(crate) fn json(
    status: StatusCode,
    value: &impl Serialize,
    mut share: Share,
) -> Result<Reply, Error> {
    let bytes = share.collect(|out| Ok(serde_json::to_writer(out, value)?))?;
    Ok(Content::paid(bytes, share).reply(status, "application/json"))
}

/// Says what has been done, even when the budget is spent. It always serializes.
pub(crate) fn receipt(status: StatusCode, view: &impl Serialize) -> Reply {
    Content::free(serde_json::to_vec(view).unwrap_or_default()).reply(status, "application/json")
}

pub(crate) fn empty(status: StatusCode) -> Reply {
    let mut reply = Reply::default();
    *reply.status_mut() = status;
    reply
}

/// Names the trace that a run has left, if it has.
pub(crate) fn add_trace(headers: &mut HeaderMap, id: Option<u64>) {
    if let Some(Ok(id)) = id.map(|id| HeaderValue::try_from(format!("{id:016x}"))) {
        headers.insert(const { HeaderName::from_static("dandelion-trace") }, id);
    }
}

/// An error, with what HTTP says about it beyond its code.
pub(crate) struct Refusal {
    error: Error,
    status: StatusCode,
    allow: Option<&'static str>,
    /// That of whoever is to read it.
    role: Role,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        // Only the guard asks for a token. Past it, a caller is known, and lacks the right.
        let is_forbidden = error.code() == Code::Unauthorized;
        let status = if is_forbidden { StatusCode::FORBIDDEN } else { status_of(error.code()) };
        Self { status, error, allow: None, role: Role::Deploy }
    }
}

impl Refusal {
    /// One whose status is not the usual one for its code.
    pub fn new(status: StatusCode, code: Code, detail: impl Into<String>) -> Self {
        Self { error: Error::new(code, detail), status, allow: None, role: Role::Deploy }
    }

    pub fn wrong_method(allow: &'static str) -> Self {
        let detail = format!("this route does not take that method; use {allow}");
        let refusal = Self::new(StatusCode::METHOD_NOT_ALLOWED, Code::InvalidRequest, detail);
        Self { allow: Some(allow), ..refusal }
    }

    pub fn shown_to(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn reply(self) -> Reply {
        let Self { error, status, allow, role } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(function = error.function(), "a request failed: {error}");
        }
        let error = role.redact(error);
        let problem = Problem { status: status.as_u16(), ..Problem::from(&error) };
        // Strings and numbers always serialize.
        let bytes = serde_json::to_vec(&problem).unwrap_or_default();
        let mut reply = Content::free(bytes).reply(status, "application/problem+json");
        add_trace(reply.headers_mut(), error.trace());
        let header = match status {
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer realm=\"dandelion\"")),
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            _ => allow.map(|methods| (ALLOW, methods)),
        };
        if let Some((name, value)) = header {
            reply.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        reply
    }
}
