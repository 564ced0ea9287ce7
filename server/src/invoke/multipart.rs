//! `multipart/form-data` (RFC 7578), as it arrives. Each large part gets a buffer of its own.
//!
//! The crates for this hold bytes back where the budget would not see them, and `multer` does not
//! read `filename*`.

use std::mem;
use std::sync::Arc;

use dandelion_data::{Bytes, LARGE, Set};
use dandelion_dispatcher::Error;
use dandelion_dispatcher::io::disk::aside;
use dandelion_memory_domains::{Buffers, Draft};
use memchr::memmem::Finder;
use percent_encoding::percent_decode;

use super::parameters::{has_essence, parameter};
use crate::body::{Body, Charset, is_plain};
use crate::reply::Refusal;
use crate::share::Share;
use crate::tenant::Tenancy;
use crate::wire::{Gatherer, OBJECT_TYPE, SetId, named_object};
use crate::wording::invalid;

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

/// An item for each part of `body`, and `share` paying for the small ones.
pub(super) async fn read(
    tenant: &Tenancy,
    body: &mut Body,
    boundary: &[u8],
    mut share: Share,
) -> Result<(Vec<(String, Set)>, Share), Refusal> {
    let mut piece = body.begin(tenant, &mut share)?;
    let mut form = Form {
        delimiter: Finder::new(&[b"\r\n--", boundary].concat()).into_owned(),
        stage: Stage::Start,
        held: Bytes::new(),
        paid: piece.len(),
        parts: 0,
        sets: Gatherer::new(None),
        share,
        buffers: tenant.dispatcher.buffers().clone(),
    };
    let mut read = 0;
    loop {
        read += piece.len();
        let is_last = body.is_over();
        let may_block = form.may_block(piece.len());
        form = aside(may_block, move || form.take(piece, is_last).map(|()| form)).await?;
        match body.more(read, &tenant.options).await? {
            Some(more) => piece = more,
            None => return Ok((form.sets.finish(), form.share)),
        }
    }
}

struct Form {
    delimiter: Finder<'static>,
    stage: Stage,
    /// What cannot be judged until more has arrived.
    held: Bytes,
    /// The most that has been looked at in one go, which `share` pays for beside the items.
    paid: usize,
    parts: usize,
    sets: Gatherer<'static>,
    share: Share,
    buffers: Arc<Buffers>,
}

enum Stage {
    /// The first delimiter needs no line before it.
    Start,
    Preamble,
    Head,
    /// In a part that did not arrive at once: its set, its label and its data so far.
    Data(SetId, Label, Draft),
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
        let more = self.held.len() + more;
        match &self.stage {
            Stage::Data(_, _, draft) => draft.may_block(more),
            _ => more >= LARGE,
        }
    }

    fn take(&mut self, piece: Bytes, is_last: bool) -> Result<(), Error> {
        let text = if self.held.is_empty() { piece } else { [&*self.held, &piece].concat().into() };
        self.share.grow(text.len().saturating_sub(self.paid))?;
        self.paid = self.paid.max(text.len());
        let mut rest = &text[..];
        while self.step(&mut rest, is_last)? {}
        self.held = text.slice_ref(rest);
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

    /// Takes what it can off `text`, up to the next delimiter, and says whether to go on.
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
                let Part { field, file, data } =
                    Part::parse(text, end).map_err(|what| self.mistake(what))?;
                let set = self.sets.set(&field)?;
                self.add(set, file, Draft::new(&self.buffers, 0), data, is_whole)?;
            }
            Stage::Data(set, file, draft) => self.add(set, file, draft, &text[..end], is_whole)?,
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
        file: Label,
        mut draft: Draft,
        data: &[u8],
        is_whole: bool,
    ) -> Result<(), Error> {
        let readable = file.charset.iter().try_for_each(|charset| charset.check(data));
        readable.map_err(|what| self.mistake(&what))?;
        draft.append(data).map_err(|error| self.share.refuse(error))?;
        if !is_whole {
            self.stage = Stage::Data(set, file, draft);
            return Ok(());
        }
        if file.is_blank && draft.size() == 0 {
            return Ok(());
        }
        let mut item = draft.finish().map_err(|error| self.share.refuse(error))?;
        if file.is_object {
            if item.size() > MAX_PADDING {
                return Err(self.mistake("is too long to name an object; send only its id"));
            }
            item = named_object(&String::from_utf8_lossy(item.data()))
                .map_err(|why| self.mistake(&format!("names no object: {why}")))?;
        }
        let item = item.with_name(&file.name);
        self.share.grow(item.weight())?;
        self.sets.push(set, item)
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

struct Label {
    name: String,
    /// Whether the data is the id of an object, which the part stands for.
    is_object: bool,
    /// Whether it has `filename=""`. With no data, that is a browser's field in which no file was picked.
    is_blank: bool,
    charset: Option<Charset>,
}

struct Part<'a> {
    field: String,
    file: Label,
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
        // RFC 7578, 4.7 and 4.8, tells senders to use none of these.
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
        let (file, is_blank) = match ["filename*", "filename"].map(|it| parameter(disposition, it))
        {
            [Some(value), _] => (extended(&value), false),
            [None, name] => (plain(name.clone().unwrap_or_default()), name == Some(Vec::new())),
        };
        Ok(Self {
            field: String::from_utf8_lossy(&field).into(),
            file: Label {
                name: file.ok_or("has a file name that is not UTF-8; rename the file")?,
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
