//! What flows through a composition: [`Item`]s in [`Set`]s, under one memory [`Budget`].
//!
//! It also has what every other crate shares: the [`Error`] type and its [wording], the spelling of
//! [sizes and durations](units), the reading of a [file](mod@file) and of its [text](decode_text), the
//! rule for [names](is_name), and the [archive] of a function's files.

#![forbid(unsafe_code)]

pub mod archive;
mod budget;
mod bundle;
mod cancel;
mod encoding;
mod error;
pub mod file;
mod id;
mod item;
pub mod limits;
mod set;
pub mod units;
pub mod wording;

pub use budget::{Budget, Exhausted, Reservation};
pub use bundle::{Blob, Bundle, Source as BlobSource};
pub use bytes::Bytes;
pub use cancel::Cancel;
pub use dandelion_abi::window::LARGE;
pub use encoding::{InvalidText, decode_lines, decode_text};
pub use error::{Code, Error};
pub use id::{InvalidId, ObjectId};
pub use item::{Buffer, Item, NoRoom, Object, Place, Reference, Unloadable};
pub use set::{Outputs, Set};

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
