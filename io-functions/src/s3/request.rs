//! Parses the requests of the S3 functions: a line `s3://BUCKET/KEY`, and optional lines
//! `Name: value`.
//!
//! Any line may be written as a JSON string, which is how a key with a line break is given. A key with
//! `..` needs that too, so that text which a function only appends to an address stays below it.

use std::borrow::Cow;
use std::fmt;

use dandelion_data::wording::tamed;
use dandelion_data::{Item, decode_lines};
use serde_json::Value;

use crate::range::ByteRange;

/// S3's own limit on a key, in bytes.
const MAX_KEY: usize = 1024;
/// Room for two keys and the rest, even if every byte is escaped.
const MAX_TEXT: usize = 16 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Request {
    pub bucket: String,
    /// For a listing, the prefix.
    pub key: String,
    /// Whether its first line is a JSON string.
    is_quoted: bool,
    pub range: Option<ByteRange>,
    pub if_match: Option<String>,
    pub limit: Option<usize>,
    pub after: Option<String>,
}

impl Request {
    /// Reads `item`, which may have lines with these `names`.
    pub fn parse(item: &Item, names: &[&str]) -> Result<Self, String> {
        const FORM: &str = "write s3://BUCKET/KEY";
        if item.size() > MAX_TEXT {
            return Err(format!("a request of {} bytes is over 16KiB; {FORM}", item.size()));
        }
        let text = decode_lines(item.data())
            .map_err(|error| format!("the request is not text: {error}"))?;
        let mut lines = text.trim_start().lines();
        let first = &*unquoted(lines.next().unwrap_or_default())?;
        let address = first.split_at_checked("s3://".len());
        let Some((_, address)) = address.filter(|it| it.0.eq_ignore_ascii_case("s3://")) else {
            return Err(format!("`{}` is no address; {FORM}", tamed(first)));
        };
        // Trailing spaces are part of the key.
        let (bucket, key) = address.split_once('/').unwrap_or((address.trim_end(), ""));
        let mut request = Self { bucket: bucket.into(), key: checked(key)?, ..Self::default() };
        request.is_quoted = text.trim_start().starts_with('"');
        for line in lines.filter(|line| !line.trim().is_empty()) {
            let line = &*unquoted(line)?;
            let (name, value) = line.split_once(':').unwrap_or_default();
            let known = names.iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
            let is_repeated = match known.copied() {
                Some("Range") => request.range.replace(range(value)?).is_some(),
                Some("If-Match") => request.if_match.replace(etag(value)?).is_some(),
                Some("Limit") => request.limit.replace(limit(value)?).is_some(),
                Some("After") => {
                    let key = value.strip_prefix(' ').unwrap_or(value);
                    request.after.replace(checked(key)?).is_some()
                }
                _ => {
                    let lines: String = names.iter().map(|name| format!(", `{name}:`")).collect();
                    let line = tamed(line);
                    return Err(format!(
                        "cannot read `{line}`; an item has one address{lines} and no more"
                    ));
                }
            };
            if is_repeated {
                return Err(format!("`{}` is given twice; keep one", name.trim()));
            }
        }
        Ok(request)
    }

    /// The request's address, as its first line.
    pub fn address(&self) -> String {
        address(&self.bucket, &self.key)
    }

    /// Appends `name` to the key, and checks that the result can name an object.
    ///
    /// S3 treats `..` literally, but a proxy or another server may resolve it, as SeaweedFS does.
    /// It must therefore lead neither out of the bucket, nor out of the folder that `name` is put
    /// in.
    pub fn complete(&mut self, name: &str) -> Result<(), String> {
        let is_unmeant = has_dots(&self.key) && !self.is_quoted;
        self.key = checked(&[&self.key, name].concat())?;
        let mistake = match () {
            () if self.key.is_empty() => "add its key",
            () if climbs(&self.key) => "its `..` would lead out of the bucket",
            () if climbs(name) => "the `..` in the body's name would lead out of the folder",
            () if is_unmeant => {
                "some servers resolve `..`; if the key has it, put the line in quotes"
            }
            () => return Ok(()),
        };
        Err(format!("`{self}` cannot name an object; {mistake}"))
    }
}

/// The first line of a request for `key`.
pub(super) fn address(bucket: &str, key: &str) -> String {
    let text = format!("s3://{bucket}/{key}");
    if has_dots(key) { Value::from(text).to_string() } else { line(text) }
}

/// Some servers treat a backslash as a slash.
const SEPARATORS: [char; 2] = ['/', '\\'];

fn has_dots(key: &str) -> bool {
    key.split(SEPARATORS).any(|part| part == "..")
}

/// Whether `path` would rise above its start if it were resolved, with either meaning of `\`.
fn climbs(path: &str) -> bool {
    let step = |depth: usize, part| match part {
        ".." => depth.checked_sub(1),
        "" | "." => Some(depth),
        _ => Some(depth + 1),
    };
    path.split('/').try_fold(0, step).and(path.split(SEPARATORS).try_fold(0, step)).is_none()
}

/// Shows the address, with control characters escaped.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address().chars().try_for_each(|character| match character.is_control() {
            true => write!(f, "{}", character.escape_default()),
            false => write!(f, "{character}"),
        })
    }
}

/// `text` as one line of a request: a JSON string if it has a line break or a NUL.
pub(super) fn line(text: String) -> String {
    if text.contains(['\r', '\n', '\0']) { Value::from(text).to_string() } else { text }
}

/// The inverse of [`line()`].
fn unquoted(line: &str) -> Result<Cow<'_, str>, String> {
    if !line.starts_with('"') {
        return Ok(line.into());
    }
    let text = serde_json::from_str::<String>(line).map(Cow::from);
    text.map_err(|error| format!("`{}` is not a JSON string: {error}", tamed(line)))
}

fn checked(key: &str) -> Result<String, String> {
    if key.len() > MAX_KEY {
        return Err(format!("`{}` cannot be a key, which has up to {MAX_KEY} bytes", tamed(key)));
    }
    Ok(key.into())
}

fn range(text: &str) -> Result<ByteRange, String> {
    ByteRange::parse(text).ok_or_else(|| {
        let text = tamed(text.trim());
        format!("`{text}` is not a range; write bytes=FIRST-LAST, bytes=FIRST- or bytes=-COUNT")
    })
}

fn etag(text: &str) -> Result<String, String> {
    let bare = text.trim().trim_matches('"');
    let is_etag = !bare.is_empty() && bare.bytes().all(|byte| byte.is_ascii_graphic());
    let etag = is_etag.then(|| format!("\"{bare}\""));
    etag.ok_or_else(|| "`If-Match` takes an etag, as a get, a put or a listing gave it".into())
}

fn limit(text: &str) -> Result<usize, String> {
    let limit = text.trim().parse().ok().filter(|&limit| limit > 0);
    limit.ok_or_else(|| {
        format!("`{}` is not a limit; write a whole number from 1 up", tamed(text.trim()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: impl Into<dandelion_data::Bytes>) -> Result<Request, String> {
        Request::parse(&Item::new(text.into()), &["Range", "Limit", "After"])
    }

    #[test]
    fn each_limit_may_be_reached_and_not_passed() {
        let key = |len| read(format!("s3://b/{}", "k".repeat(len))).err();
        let all = |len: usize| read(format!("s3://b/k{}", "\n".repeat(len - 8))).err();
        assert_eq!((key(1024), all(16384)), (None, None));
        assert!(key(1025).unwrap().contains("1024 bytes") && all(16385).unwrap().contains("16KiB"));
    }

    #[test]
    fn no_line_ending_becomes_part_of_a_key() {
        for end in ["\n", "\r\n", "\r"] {
            let request = read(format!("s3://b/k {end}After: a{end}")).unwrap();
            assert_eq!((&*request.key, request.after.as_deref()), ("k ", Some("a")), "{end:?}");
        }
    }

    #[test]
    fn the_address_of_any_key_reads_back() {
        for key in ["a b ", "a\nb", "a\rb", "a\0b", "a/../b"] {
            assert_eq!(read(address("b", key)).unwrap().key, key);
        }
    }

    #[test]
    fn fuzz_mutants_are_read_or_refused_in_printable_words() {
        let mut tally = dandelion_test_support::Tally::default();
        for mut round in dandelion_test_support::rounds(3000) {
            let sample = "s3://bucket/a/b c.txt\r\nRange: bytes=5-1023\nLimit: 10\nAfter: a/b";
            let error = read(round.mutant(sample)).err();
            tally.count(error.is_none());
            assert!(!error.unwrap_or_default().contains(char::is_control));
        }
        tally.assert_both_sides();
    }
}
