//! Connections: accepting them, speaking HTTP on them, and ending those that stand still.

mod activity;
mod connections;
mod listener;
mod socket;

pub(crate) use connections::Connections;
pub(crate) use listener::Listener;
