//! Connections: accepting them, serving HTTP on them, and closing those that are idle or stalled.
//!
//! `listener` accepts a connection, `connections` spawns its task on one of the `threads`, and
//! there `socket` passes each request to the router and sends the `reply_body`.

mod activity;
mod connections;
mod handshake;
mod listener;
mod reply_body;
mod socket;
mod threads;

pub(crate) use connections::Connections;
pub(crate) use listener::Listener;
pub(crate) use threads::Threads;
