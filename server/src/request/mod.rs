//! Reads the parts of a request: its headers, query and body.

pub(crate) mod body;
pub(crate) mod headers;
pub(crate) mod idempotency;
pub(crate) mod query;
