//! The former path of [`decode_lines`](crate::decode_lines).

pub use crate::decode_lines as decode;
