//! Real JavaScript on this machine's Node, through the public interface.
#![cfg(test)]

mod failures;
mod handlers;
mod implicit;
mod support;
