//! Reads a function's settings, the same in `dandelion.toml` and on the command line.
//!
//! Each error is worded `cause; fix`.

use std::ffi::OsStr;
use std::time::Duration;

use dandelion_abi::layout::MAX_MEMORY;
use dandelion_compute_drivers::BACKENDS;
use dandelion_data::units::{Size, Span};
use dandelion_data::wording::choose_from;
use dandelion_data::{MAX_NAME, NAME_RULE, is_name};
use dandelion_dispatcher::io::AllowedHost;
use dandelion_dispatcher::limits::MAX_TIMEOUT;
use dandelion_dispatcher::{Join, Runtime};
use dandelion_server::wire::{JOINS, RUNTIMES};
use hyper::header::HeaderValue;

/// `auto`, and each backend of this build.
pub fn backends() -> Vec<&'static str> {
    ["auto"].into_iter().chain(BACKENDS).collect()
}

pub fn backend(text: &str) -> Result<String, String> {
    if backends().contains(&text) {
        return Ok(text.into());
    }
    Err(format!("there is no backend `{text}`; {}", choose_from(text, &backends())))
}

pub fn join(text: &str) -> Result<Join, String> {
    one_of("way to join called", text, &JOINS)
}

pub fn runtime(text: &str) -> Result<Runtime, String> {
    one_of("runtime", text, &RUNTIMES)
}

fn one_of<T: Copy>(noun: &str, text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
    let chosen = choices.iter().find(|&&(word, _)| word == text).map(|&(_, meaning)| meaning);
    chosen.ok_or_else(|| format!("there is no {noun} `{text}`; {}", choose_from(text, &words)))
}

/// An argument, or the value of a variable.
pub fn text(text: &str) -> Result<String, String> {
    if text.contains('\0') {
        return Err("a program cannot be given a NUL here; pass binary data as an input".into());
    }
    Ok(text.into())
}

pub fn variable_name(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(['=', '\0']) {
        return Err(format!("`{text}` cannot name a variable; write a name like LANG"));
    }
    Ok(text.into())
}

pub fn name(text: &str) -> Result<String, String> {
    if is_name(text) {
        Ok(text.into())
    } else {
        Err(format!("`{text}` is not a name; {NAME_RULE}"))
    }
}

/// The name of a function or composition of one's own.
pub fn own_name(text: &str) -> Result<String, String> {
    if text.starts_with("system_") {
        return Err(format!("`system_` starts the names of I/O functions only; rename `{text}`"));
    }
    name(text)
}

/// The nearest thing to a file's name that is a name, for what nothing needs to call.
pub fn name_after(file: &OsStr) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' };
    let text: String = file.to_string_lossy().chars().map(keep).take(MAX_NAME - 1).collect();
    own_name(&text).unwrap_or_else(|_| format!("_{text}"))
}

pub fn memory(text: &str) -> Result<usize, String> {
    let size = text.parse::<Size>().map_err(|error| error.to_string())?;
    let (least, most) = (Size(64 << 10), Size::of(MAX_MEMORY));
    if (least..=most).contains(&size) {
        return Ok(size.bytes());
    }
    Err(format!("a function cannot have {size} of memory; give it between {least} and {most}"))
}

pub fn timeout(text: &str) -> Result<Duration, String> {
    let span = text.parse::<Span>().map_err(|error| error.to_string())?;
    let (least, most) = (Span(Duration::from_millis(1)), Span(MAX_TIMEOUT));
    if (least..=most).contains(&span) {
        return Ok(span.0);
    }
    Err(format!("a function cannot have a timeout of {span}; give it between {least} and {most}"))
}

pub fn exit_code(text: &str) -> Result<u8, String> {
    text.parse().map_err(|_| format!("`{text}` is not an exit code; write a number from 0 to 255"))
}

pub fn content_type(text: &str) -> Result<String, String> {
    if text.len() > 256 {
        return Err("this media type has over 256 bytes; shorten it".into());
    } else if text.contains('/') && text.is_ascii() && HeaderValue::from_str(text).is_ok() {
        return Ok(text.into());
    }
    Err(format!("`{text}` is not a media type; write one like `text/html; charset=utf-8`"))
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| format!("`{text}` is not a count; write a whole number from 1 up"))
}

pub fn host(text: &str) -> Result<AllowedHost, String> {
    text.trim().parse().map_err(|error| format!("`{text}` cannot be allowed: {error}"))
}
