//! The other end of a function's sockets. No socket enters a sandbox, so the library OS plays the name server and the
//! web server itself, and turns each request into a call of `system_HTTP`. For a function that listens, it plays the client.
//!
//! All of this runs inside the context, and is as untrusted as the program. It takes bytes and gives bytes.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod client;
mod dns;
mod http;
mod server;
mod tls;

use alloc::string::String;

pub use client::{Client, REHEARSAL_HOST};
pub use dns::Names;
pub use server::{ENDLESS, Request, Response};
pub use tls::Authority;

/// Why a connection has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// Linux's number for it.
    pub errno: u16,
    /// The cause and the fix.
    pub reason: String,
}

impl Failure {
    /// `EPROTONOSUPPORT`.
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self { errno: 93, reason: reason.into() }
    }
}
