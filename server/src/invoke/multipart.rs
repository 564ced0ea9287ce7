//! `multipart/form-data` (RFC 7578), in one pass over a body that is all there.
//!
//! The crates for this parse streams, which costs another copy of the body that the budget would
//! not see, and `multer` does not read `filename*`.

use dandelion_data::{Bytes, Item};
use dandelion_dispatcher::Error;
use memchr::memmem::Finder;
use percent_encoding::percent_decode;

use super::parameters::parameter;
use crate::wire::Gatherer;
use crate::wording::invalid;

/// The limits on the headers of one part.
const MAX_HEADERS: usize = 16;
const MAX_HEAD: usize = 16 << 10;

/// The boundary that a `Content-Type` names.
pub(super) fn boundary(content_type: &[u8]) -> Result<Vec<u8>, Error> {
    parameter(content_type, "boundary").filter(|boundary| !boundary.is_empty()).ok_or_else(|| {
        invalid("`multipart/form-data` needs a `boundary`; let the client set Content-Type itself")
    })
}

/// Adds an item to `sets` for each part.
pub(super) fn gather(body: &Bytes, boundary: &[u8], sets: &mut Gatherer<'_>) -> Result<(), Error> {
    let delimiter = [b"\r\n--", boundary].concat();
    let finder = Finder::new(&delimiter);
    // The first delimiter needs no line before it.
    let first = body.strip_prefix(&delimiter[2..]).and_then(after_delimiter);
    let mut next = first.or_else(|| Some(split(body, &finder)?.1)).ok_or_else(|| {
        invalid("the body does not hold the boundary that its Content-Type names")
    })?;
    let mut number = 0;
    while let Next::Part(rest) = next {
        number += 1;
        let mistake = |what| invalid(format!("part {number} of the form {what}"));
        let end;
        (end, next) = split(rest, &finder)
            .ok_or_else(|| mistake("has no boundary after it; was the body cut short?"))?;
        let Part { field, file, data } = Part::parse(rest, end).map_err(mistake)?;
        // A slice keeps the whole body alive, while a run pays only for the item.
        let is_nearly_all = data.len() >= body.len() - body.len() / 16;
        let set = sets.set(&field)?;
        if is_nearly_all {
            sets.push_paid(set, Item::new(body.slice_ref(data)).with_name(&file));
        } else {
            sets.push(set, Item::new(Bytes::copy_from_slice(data)).with_name(&file))?;
        }
    }
    Ok(())
}

/// What follows a delimiter.
enum Next<'a> {
    Part(&'a [u8]),
    End,
}

/// Where the first delimiter in `text` starts, and what follows it.
fn split<'a>(text: &'a [u8], delimiter: &Finder<'_>) -> Option<(usize, Next<'a>)> {
    delimiter
        .find_iter(text)
        .find_map(|at| Some((at, after_delimiter(&text[at + delimiter.needle().len()..])?)))
}

/// `None` if the line goes on, and so is data that only starts like a delimiter.
fn after_delimiter(text: &[u8]) -> Option<Next<'_>> {
    let (is_last, text) = text.strip_prefix(b"--").map_or((false, text), |rest| (true, rest));
    let padding = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    match (is_last, &text[padding..]) {
        (false, [b'\r', b'\n', rest @ ..]) => Some(Next::Part(rest)),
        (true, [] | [b'\r', b'\n', ..] | [b'\n']) => Some(Next::End),
        _ => None,
    }
}

struct Part<'a> {
    field: String,
    file: String,
    data: &'a [u8],
}

impl<'a> Part<'a> {
    /// The part at the start of `text`, whose delimiter starts at `end`.
    fn parse(text: &'a [u8], end: usize) -> Result<Self, &'static str> {
        // In a part with no data, the delimiter's own line break may be what ends the headers.
        let head = &text[..MAX_HEAD.min(end + 2)];
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let Ok(httparse::Status::Complete((start, headers))) =
            httparse::parse_headers(head, &mut headers)
        else {
            return Err("has headers that are malformed, too many or too long");
        };
        let disposition = headers
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case("content-disposition"))
            .map_or(&[][..], |header| header.value);
        let field = parameter(disposition, "name")
            .ok_or("names no input; give it `Content-Disposition: form-data; name=\"INPUT\"`")?;
        let file = match parameter(disposition, "filename*") {
            Some(value) => extended(&value),
            None => plain(parameter(disposition, "filename").unwrap_or_default()),
        };
        Ok(Self {
            field: String::from_utf8_lossy(&field).into(),
            file: file.ok_or("has a file name that is not UTF-8; rename the file")?,
            data: &text[start.min(end)..end],
        })
    }
}

/// Undoes the only three escapes that browsers and curl make.
fn plain(name: Vec<u8>) -> Option<String> {
    let name = String::from_utf8(name).ok()?;
    Some(name.replace("%22", "\"").replace("%0D", "\r").replace("%0A", "\n"))
}

/// Decodes `UTF-8'language'percent-escaped` (RFC 8187).
fn extended(value: &[u8]) -> Option<String> {
    let mut pieces = value.splitn(3, |&byte| byte == b'\'');
    let (charset, name) = (pieces.next()?, pieces.nth(1)?);
    let name = percent_decode(name).decode_utf8().ok()?;
    (charset.eq_ignore_ascii_case(b"utf-8") || name.is_ascii()).then(|| name.into())
}
