//! A streaming parser of `multipart/form-data` (RFC 7578). Each large part gets a buffer of its
//! own.
//!
//! The existing crates buffer bytes outside the data budget, and `multer` does not read
//! `filename*`.

use std::mem;
use std::sync::Arc;

use dandelion_buffers::{Buffers, Draft};
use dandelion_data::{Bytes, LARGE, Set};
use dandelion_dispatcher::Error;
use dandelion_io_functions::disk::unblock_if;
use dandelion_service::DispatcherExt;
use memchr::memmem::Finder;
use percent_encoding::percent_decode;

use crate::charge::Charge;
use crate::error::invalid;
use crate::reply::HttpError;
use crate::request::body::{Body, Charset, is_plain};
use crate::request::headers::{has_essence, parameter};
use crate::tenant::TenantState;
use crate::wire::{OBJECT_TYPE, SetId, SetsBuilder, named_object};

/// The most blanks after a delimiter.
const MAX_PADDING: usize = 1024;

/// The limits on the headers of one part.
const MAX_HEADERS: usize = 16;
const MAX_HEAD: usize = 16 << 10;

/// The boundary that a `Content-Type` names.
pub(super) fn boundary(content_type: &[u8]) -> Result<Vec<u8>, Error> {
    parameter(content_type, "boundary").filter(|boundary| !boundary.is_empty()).ok_or_else(|| {
        invalid("`multipart/form-data` needs a `boundary`; let the client set Content-Type itself")
    })
}

/// Reads each part of `body` as an item. The returned charge covers the small ones.
pub(super) async fn read(
    tenant: &TenantState,
    body: &mut Body,
    boundary: &[u8],
    mut charge: Charge,
) -> Result<(Vec<(String, Set)>, Charge), HttpError> {
    let mut piece = body.begin(tenant, &mut charge)?;
    let mut form = Form {
        delimiter: Finder::new(&[b"\r\n--", boundary].concat()).into_owned(),
        stage: Stage::Start,
        unparsed: Bytes::new(),
        charged: piece.len(),
        parts: 0,
        sets: SetsBuilder::default(),
        charge,
        buffers: tenant.dispatcher.executor().buffers.clone(),
    };
    let mut read = 0;
    loop {
        read += piece.len();
        let is_last = body.is_finished();
        let may_block = form.may_block(piece.len());
        form = unblock_if(may_block, move || form.take(piece, is_last).map(|()| form)).await?;
        match body.more(read, &tenant.options).await? {
            Some(more) => piece = more,
            None => return Ok((form.sets.finish(), form.charge)),
        }
    }
}

struct Form {
    delimiter: Finder<'static>,
    stage: Stage,
    /// The bytes that cannot be parsed until more have arrived.
    unparsed: Bytes,
    /// The largest piece so far, which `charge` covers in addition to the items.
    charged: usize,
    parts: usize,
    sets: SetsBuilder,
    charge: Charge,
    buffers: Arc<Buffers>,
}

enum Stage {
    /// At the start, where a delimiter needs no line break before it.
    Start,
    Preamble,
    Head,
    /// Within a part that did not arrive at once: its set, its headers and its data so far.
    Data(SetId, PartHeaders, Box<Draft>),
    End,
}

/// What follows bytes that look like a delimiter.
enum Next<'a> {
    Part(&'a [u8]),
    End,
    /// More must arrive to tell.
    Unknown,
}

impl Form {
    fn may_block(&self, more: usize) -> bool {
        let more = self.unparsed.len() + more;
        match &self.stage {
            Stage::Data(_, _, draft) => draft.may_block(more),
            _ => more >= LARGE,
        }
    }

    fn take(&mut self, piece: Bytes, is_last: bool) -> Result<(), Error> {
        let text = if self.unparsed.is_empty() {
            piece
        } else {
            [&*self.unparsed, &piece].concat().into()
        };
        self.charge.grow(text.len().saturating_sub(self.charged))?;
        self.charged = self.charged.max(text.len());
        let mut rest = &text[..];
        while self.step(&mut rest, is_last)? {}
        self.unparsed = text.slice_ref(rest);
        match self.stage {
            Stage::Start | Stage::Preamble if is_last => {
                Err(invalid("the body does not hold the boundary that its Content-Type names"))
            }
            Stage::Head | Stage::Data(..) if is_last => {
                Err(self.mistake("has no boundary after it; was the body cut short?"))
            }
            _ => Ok(()),
        }
    }

    /// Consumes `text` up to the next delimiter, and returns whether there is more to parse.
    fn step(&mut self, text: &mut &[u8], is_last: bool) -> Result<bool, Error> {
        let (end, next) = match self.stage {
            Stage::End => (text.len(), Next::Unknown),
            Stage::Start if text.len() < self.delimiter.needle().len() && !is_last => {
                (0, Next::Unknown)
            }
            Stage::Start => {
                let rest = text.strip_prefix(&self.delimiter.needle()[2..]);
                let Some(next) = rest.and_then(|rest| after_delimiter(rest, is_last)) else {
                    self.stage = Stage::Preamble;
                    return Ok(true);
                };
                (0, next)
            }
            _ => split(text, &self.delimiter, is_last),
        };
        let is_whole = !matches!(next, Next::Unknown);
        match mem::replace(&mut self.stage, Stage::Head) {
            Stage::Head if !is_whole && end < MAX_HEAD => return Ok(false),
            Stage::Head => {
                let Part { field, headers, data } =
                    Part::parse(text, end).map_err(|what| self.mistake(what))?;
                let set = self.sets.set(&field)?;
                self.add(set, headers, Draft::new(&self.buffers, 0), data, is_whole)?;
            }
            Stage::Data(set, headers, draft) => {
                self.add(set, headers, *draft, &text[..end], is_whole)?
            }
            outside => self.stage = outside,
        }
        match next {
            Next::Part(rest) => {
                (*text, self.stage, self.parts) = (rest, Stage::Head, self.parts + 1)
            }
            Next::End => (*text, self.stage) = (&[], Stage::End),
            Next::Unknown => *text = &text[end..],
        }
        Ok(is_whole)
    }

    fn add(
        &mut self,
        set: SetId,
        headers: PartHeaders,
        mut draft: Draft,
        data: &[u8],
        is_whole: bool,
    ) -> Result<(), Error> {
        let readable = headers.charset.iter().try_for_each(|charset| charset.check(data));
        readable.map_err(|what| self.mistake(&what))?;
        draft.append(data).map_err(|error| self.charge.no_room(error))?;
        if !is_whole {
            self.stage = Stage::Data(set, headers, Box::new(draft));
            return Ok(());
        }
        if headers.is_blank && draft.size() == 0 {
            return Ok(());
        }
        let mut item = draft.finish().map_err(|error| self.charge.no_room(error))?;
        if headers.is_object {
            if item.size() > MAX_PADDING {
                return Err(self.mistake("is too long to name an object; send only its id"));
            }
            item = named_object(&String::from_utf8_lossy(item.data()))
                .map_err(|why| self.mistake(&format!("names no object: {why}")))?;
        }
        let item = item.with_name(&headers.name);
        self.charge.grow(item.weight())?;
        self.sets.push(set, item);
        Ok(())
    }

    fn mistake(&self, what: &str) -> Error {
        invalid(format!("part {} of the form {what}", self.parts))
    }
}

/// Where the first delimiter in `text` starts, or may yet start, and what follows it.
fn split<'a>(text: &'a [u8], delimiter: &Finder<'_>, is_last: bool) -> (usize, Next<'a>) {
    let length = delimiter.needle().len();
    let next = |at| Some((at, after_delimiter(&text[at + length..], is_last)?));
    let found = delimiter.find_iter(text).find_map(next);
    found.unwrap_or((text.len().saturating_sub(length), Next::Unknown))
}

/// `None` if the line goes on, and so is data that only starts like a delimiter.
fn after_delimiter(text: &[u8], is_last: bool) -> Option<Next<'_>> {
    let (closes, line) = text.strip_prefix(b"--").map_or((false, text), |rest| (true, rest));
    let blanks = line.iter().take(MAX_PADDING).take_while(|byte| matches!(byte, b' ' | b'\t'));
    match (closes, &line[blanks.count()..]) {
        (_, [] | [_]) if !is_last => Some(Next::Unknown),
        (false, [b'\r', b'\n', rest @ ..]) => Some(Next::Part(rest)),
        (true, [] | [b'\r', b'\n', ..] | [b'\n']) => Some(Next::End),
        _ => None,
    }
}

struct PartHeaders {
    name: String,
    /// Whether the data is the id of a stored object, which is the real input.
    is_object: bool,
    /// Whether it has `filename=""`. With no data, that is a browser's field in which no file was picked.
    is_blank: bool,
    charset: Option<Charset>,
}

struct Part<'a> {
    field: String,
    headers: PartHeaders,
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
        let header = |name| {
            let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
            header.map_or(&[][..], |header| header.value)
        };
        // RFC 7578, sections 4.7 and 4.8, tells senders to use none of these headers.
        if !is_plain(header("content-transfer-encoding")) || !is_plain(header("content-encoding")) {
            return Err(
                "is encoded; send its bytes as they are, with no Content-Transfer-Encoding or \
                        Content-Encoding of its own",
            );
        } else if !header("content-range").is_empty() {
            return Err("has a Content-Range, and would be taken for the whole; send all of it");
        }
        let (disposition, content_type) = (header("content-disposition"), header("content-type"));
        let field = parameter(disposition, "name")
            .ok_or("names no input; give it `Content-Disposition: form-data; name=\"INPUT\"`")?;
        let (headers, is_blank) =
            match ["filename*", "filename"].map(|it| parameter(disposition, it)) {
                [Some(value), _] => (extended(&value), false),
                [None, name] => (plain(name.clone().unwrap_or_default()), name == Some(Vec::new())),
            };
        Ok(Self {
            field: String::from_utf8_lossy(&field).into(),
            headers: PartHeaders {
                name: headers.ok_or("has a file name that is not UTF-8; rename the file")?,
                is_object: has_essence(content_type, OBJECT_TYPE),
                is_blank,
                charset: Charset::of(content_type),
            },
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
