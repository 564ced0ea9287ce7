//! What flows through a composition: [`Item`]s in [`Set`]s, under one memory [`Budget`].
//!
//! Also what every other crate shares: the [`Error`] type and its [wording], how [sizes and durations](units) are
//! written, how a [file](mod@file) and its [text] are read, and what a [name](is_name) may be.

#![forbid(unsafe_code)]

pub mod archive;
mod budget;
mod cancel;
mod error;
pub mod file;
mod id;
mod item;
mod set;
mod source;
pub mod text;
pub mod units;
pub mod wording;

pub use budget::{Budget, Exhausted, Reservation};
pub use bytes::Bytes;
pub use cancel::Cancel;
pub use dandelion_abi::window::LARGE;
pub use error::{Code, Error};
pub use id::{InvalidId, ObjectId};
pub use item::Item;
pub use set::Set;
pub use source::{Buffer, NoRoom, Object, Place, Reference, Unloadable};

/// The longest name of a function, composition, app, set or variable, in bytes.
pub const MAX_NAME: usize = 128;

/// The rule that [`is_name`] applies, worded for error messages.
pub const NAME_RULE: &str = "a name starts with a letter or `_`, goes on with letters, digits, \
                             `_` and `-`, and has at most 128 characters";

/// Whether `text` can name a function, composition, app, set or variable.
///
/// Such a name is safe in a path, a URL, a header and a command line as it stands.
pub fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
}
