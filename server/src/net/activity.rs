//! What a connection is doing, in counters that cost a request no clock, timer or lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::{Buf, Bytes};

use crate::connection_slot::ConnectionSlot;
use crate::reply::Content;
use crate::router::Router;
use crate::web::Web;

/// The state that a connection's requests, its socket and the watchdog share.
pub(super) struct Connection {
    pub router: Arc<Router>,
    pub slot: ConnectionSlot,
    /// The peer's address, if the connection is to the web listener.
    visitor: Option<IpAddr>,
    /// Whether the client may still be sending when the connection ends.
    pub should_linger: AtomicBool,
    open: AtomicUsize,
    sending: AtomicUsize,
    progress: AtomicUsize,
}

/// A snapshot of a connection's counters. If two are equal, nothing happened between them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Activity {
    /// Requests whose replies have not yet been sent in full.
    pub open: usize,
    /// The open requests whose replies are ready, and are being sent.
    pub sending: usize,
    /// Changes whenever a part of a reply is sent, or a request ends.
    progress: usize,
}

impl Connection {
    pub fn new(router: Arc<Router>, visitor: Option<IpAddr>, is_over_limit: bool) -> Self {
        let [open, sending, progress] = Default::default();
        Self {
            router,
            visitor,
            slot: ConnectionSlot::new(is_over_limit),
            should_linger: false.into(),
            open,
            sending,
            progress,
        }
    }

    /// What serves it, and its peer's address, if it is to the web listener.
    pub fn web(&self) -> Option<(&Web, IpAddr)> {
        self.router.web.as_ref().zip(self.visitor)
    }

    pub fn activity(&self) -> Activity {
        Activity {
            open: self.open.load(Relaxed),
            sending: self.sending.load(Relaxed),
            progress: self.progress.load(Relaxed),
        }
    }
}

/// One request, from its headers to the last byte of its reply.
pub(super) struct Exchange(Arc<Connection>);

impl Exchange {
    pub fn begin(connection: &Arc<Connection>) -> Self {
        connection.open.fetch_add(1, Relaxed);
        Self(connection.clone())
    }

    pub fn connection(&self) -> &Connection {
        &self.0
    }

    pub fn send(self, content: Content) -> Outgoing {
        self.0.sending.fetch_add(1, Relaxed);
        Outgoing { content, exchange: self }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.0.progress.fetch_add(1, Relaxed);
        self.0.open.fetch_sub(1, Relaxed);
    }
}

/// A reply's bytes on their way out.
///
/// hyper drops a body as soon as it has taken the buffer out of it, but keeps the buffer until it
/// is written. So it is the buffer that holds the charge and ends the exchange.
pub(super) struct Outgoing {
    pub content: Content,
    exchange: Exchange,
}

impl Outgoing {
    /// Counts as progress while the reply waits for the worker, so that the client is not taken to
    /// have stalled.
    pub fn note_waiting(&self) {
        self.exchange.0.progress.fetch_add(1, Relaxed);
    }

    /// A piece of the same reply that is sent before this one.
    pub fn earlier(&self, bytes: Bytes) -> Self {
        Exchange::begin(&self.exchange.0).send(Content::uncharged(bytes))
    }
}

impl Buf for Outgoing {
    fn remaining(&self) -> usize {
        self.content.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.content.bytes
    }

    fn advance(&mut self, count: usize) {
        self.content.bytes.advance(count);
        self.exchange.0.progress.fetch_add(count, Relaxed);
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        self.exchange.0.sending.fetch_sub(1, Relaxed);
    }
}
