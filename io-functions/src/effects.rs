//! Which I/O calls may change something, so that making them twice does harm.

const READS: [&str; 15] = [
    "system_HTTPGet",
    "system_S3Get",
    "system_S3List",
    "system_JSONGet",
    "system_JSONList",
    "system_LogRead",
    "system_LogNext",
    "system_LogPrevious",
    "system_LogTail",
    "system_Store",
    "system_Load",
    "system_Slice",
    "system_Time",
    "system_Random",
    "system_Sleep",
];

/// Whether a call of `function` on these `items` may change something. One of an embedder's function is
/// taken to, and so is a request whose bytes are not at hand.
pub fn is_effect<'a>(function: &str, mut items: impl Iterator<Item = &'a [u8]>) -> bool {
    match function {
        "system_HTTP" | "system_HTTPEach" => !items.all(is_safe_request),
        _ => !READS.contains(&function),
    }
}

/// Whether it is a URL alone, or has a method that changes nothing.
fn is_safe_request(request: &[u8]) -> bool {
    let is_safe =
        |word: &str| ["GET", "HEAD", "OPTIONS"].iter().any(|it| it.eq_ignore_ascii_case(word));
    word(request, 0).is_some_and(|first| is_safe(first) || first.contains("://"))
}

/// The word at `index` of a request or a response.
pub fn word(message: &[u8], index: usize) -> Option<&str> {
    let mut words = message.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    str::from_utf8(words.nth(index)?).ok()
}
