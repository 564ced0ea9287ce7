//! Keeps `{{secret:NAME}}` out of a route's inputs.
//!
//! A target may put a caller's text into a request of its own, and the worker would then fill in the secret
//! as if the app's author had asked for it. The text cannot be changed, since it may be signed, so the
//! request is refused. It is searched as the target and the HTTP client might decode it.

use dandelion_data::{Item, Set};
use http::StatusCode;
use memchr::memmem;

use super::refusal::Refusal;
use crate::tenant::TenantState;

/// The start of a placeholder, and its three forms within base64, as in Basic credentials.
const NEEDLES: [&str; 4] = ["{{secret:", "e3tzZWNyZXQ6", "t7c2VjcmV0O", "7e3NlY3JldD"];

/// How much is decoded at a time, and how much of that is kept for what spans two pieces.
const PIECE: usize = 64 << 10;
const OVERLAP: usize = 1 << 10;

pub(super) async fn refuse_in(sets: &[Set], tenant: &TenantState) -> Result<(), Refusal> {
    let items: Vec<Item> = sets.iter().flatten().cloned().collect();
    let size = items.iter().map(Item::size).sum();
    let search = move || Ok(items.iter().any(|item| has_placeholder(item.data())));
    if tenant.cpu_pool.run_sized(size, search).await? {
        let text = "The request must not contain the text `{{secret:`, plain or encoded.";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, text));
    }
    Ok(())
}

fn has_placeholder(bytes: &[u8]) -> bool {
    let mut decoded = Vec::with_capacity(bytes.len().min(PIECE + OVERLAP));
    bytes.chunks(PIECE).any(|piece| {
        decoded.drain(..decoded.len().saturating_sub(OVERLAP));
        piece.iter().for_each(|&byte| push(&mut decoded, byte));
        NEEDLES.iter().any(|needle| memmem::find(&decoded, needle.as_bytes()).is_some())
    })
}

/// Adds `byte`, and undoes any escape of URLs or JSON that it completes, however deeply they nest.
fn push(decoded: &mut Vec<u8>, mut byte: u8) {
    let digit = |byte: u8| char::from(byte).to_digit(16).and_then(|it| u8::try_from(it).ok());
    loop {
        let (length, high) = match decoded[..] {
            // A URL parser drops tabs and line breaks.
            _ if matches!(byte, b'\t' | b'\n' | b'\r') => return,
            [.., b'\\'] if matches!(byte, b't' | b'n' | b'r') => {
                decoded.pop();
                return;
            }
            // An escaped backslash may begin an escape of the next level.
            [.., b'\\'] if byte == b'\\' => return,
            [.., b'%', high] => (2, high),
            [.., b'\\', b'u', b'0', b'0', high] => (5, high),
            _ => break,
        };
        let Some((high, low)) = digit(high).zip(digit(byte)) else { break };
        decoded.truncate(decoded.len() - length);
        byte = high << 4 | low;
    }
    decoded.push(byte);
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    #[test]
    fn a_placeholder_is_found_however_it_is_encoded() {
        let basic =
            ["", "a", "ab"].map(|user| BASE64_STANDARD.encode(format!("{user}{{{{secret:k}}}}")));
        let at_the_seam = " ".repeat(PIECE - 5) + "%7B%7Bsecret:k";
        let texts = [
            "x{{secret:k}}",
            "%7b%7Bsecret%3Ak",
            "%257B%25%37%42secret:",
            "{{sec%09ret:",
            r"\u007b{sec\nret\\u003A",
            "%{{secret:",
            &at_the_seam,
        ];
        for text in texts.into_iter().chain(basic.iter().map(String::as_str)) {
            assert!(has_placeholder(text.as_bytes()), "{}", text.trim());
        }
        for text in ["", "{{ secrets.TOKEN }}", r#"{"secret": 1}"#, "100% \\u00 %7"] {
            assert!(!has_placeholder(text.as_bytes()), "{text}");
        }
    }
}
