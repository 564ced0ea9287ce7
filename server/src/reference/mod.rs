//! The reference implementation's routes and preload file, over the same dispatcher.
//!
//! `docs/guides/migrating.md` describes them. A body is one BSON document, whatever the method and the
//! content type say.

mod function;
mod invoke;
mod local;
mod preload;
mod register;
mod reply;
mod value;

pub(crate) use invoke::invoke;
pub use preload::preload;
pub(crate) use register::{Registration, register};
