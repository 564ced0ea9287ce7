//! Pieces of messages.

pub use dandelion_server::wording::{choose_from, did_you_mean, listed};

/// "1 function", "3 functions".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
