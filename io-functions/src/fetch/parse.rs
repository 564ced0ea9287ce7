//! Parses a request as functions write it: a URL alone, or a request line, headers and a body.
//!
//! The syntax is looser than HTTP's, which rules out a parser for the wire format: the method, the
//! version and the final empty line are optional, lines may be indented, and a URL may have spaces.
//! Only the request line is decoded as text. Header values and the body stay bytes.
//!
//! Errors quote no header and no user-info, because those may hold secrets.

use std::borrow::Cow;

use dandelion_data::units::Size;
use dandelion_data::wording::tamed;
use dandelion_data::{Bytes, decode_text};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::Url;

use crate::IoError;
use crate::request::{MAX_HEAD, MAX_HEADERS, Request};

/// Accepted and ignored: the connection decides the version.
const VERSIONS: [&str; 6] = ["HTTP/0.9", "HTTP/1.0", "HTTP/1.1", "HTTP/2", "HTTP/2.0", "HTTP/3.0"];
const FORMS: &str = "write a URL, or `METHOD URL [HTTP/1.1]`";
const SEVERAL: &str = "a URL alone must be all of its item; give each URL an item of its own, \
                       or start with `GET ` to add headers";

pub(crate) fn parse(item: &Bytes) -> Result<Request, IoError> {
    let mut lines = Lines { rest: item.trim_ascii_start(), read: 0 };
    let first = request_line(&mut lines)?;
    let (method, url) = match split_request_line(first) {
        _ if first.is_empty() => return Err(invalid(format!("the request is empty; {FORMS}"))),
        None => return Err(unreadable(first)),
        Some((None, _)) if !lines.rest.trim_ascii().is_empty() => return Err(invalid(SEVERAL)),
        Some((method, url)) => (method.unwrap_or(Method::GET), url),
    };
    let url = Url::parse(url).map_err(|error| {
        let url = quote(url);
        invalid(format!("{url} is not a URL like `https://example.com/path`: {error}"))
    })?;
    let headers = headers(&mut lines)?;

    // Trailing blank lines are not a body if the method is not expected to have one.
    let blank = method.is_safe() && lines.rest.trim_ascii().is_empty();
    let body = if blank { Bytes::new() } else { item.slice_ref(lines.rest) };
    Request::new(method, url, headers, body).map_err(IoError::Invalid)
}

/// The first line that is not blank, or an empty one if there is none.
fn request_line<'a>(lines: &mut Lines<'a>) -> Result<&'a str, IoError> {
    loop {
        let mut line = lines.next()?;
        // A C function may write a URL with its terminator, which the URL Standard ignores.
        while let [rest @ .., 0] = line {
            line = rest;
        }
        // The headers and the body are sent as they are, so text that had to be transcoded is of no use.
        let Ok(Cow::Borrowed(line)) = decode_text(line) else {
            return Err(invalid("the first line of the request is not text; write it as UTF-8"));
        };
        if !line.trim_ascii().is_empty() || lines.rest.is_empty() {
            return Ok(line.trim_ascii());
        }
    }
}

/// Splits the first line of an HTTP request item into its method, if it names one, and its URL. The
/// URL is everything else except a trailing version, since it may contain spaces. Returns `None`
/// for a malformed line.
pub fn split_request_line(line: &str) -> Option<(Option<Method>, &str)> {
    const BLANKS: [char; 2] = [' ', '\t'];
    // The URL parser drops a CR, which would join lines that end in CR alone.
    if line.contains('\r') {
        return None;
    }
    let line = match line.rsplit_once(BLANKS) {
        Some((rest, version)) if VERSIONS.contains(&version) => rest,
        Some((_, version)) if version.starts_with("HTTP/") => return None,
        _ => line,
    };
    // A method cannot contain a colon, so a URL's scheme is never mistaken for one.
    let named = line.split_once(BLANKS).and_then(|(method, url)| {
        Some((Some(method.to_ascii_uppercase().parse().ok()?), url.trim_ascii()))
    });
    Some(named.unwrap_or((None, line.trim_ascii())))
}

fn headers(lines: &mut Lines<'_>) -> Result<HeaderMap, IoError> {
    let mut headers = HeaderMap::new();
    loop {
        let line = lines.next()?;
        if line.is_empty() {
            return Ok(headers);
        }
        if headers.len() == MAX_HEADERS {
            return Err(IoError::TooLarge(format!("the request has over {MAX_HEADERS} headers")));
        }
        let (name, value) = header(line).ok_or_else(|| {
            invalid(format!(
                "header {} of the request is not `name: value`; an empty line goes before a body",
                headers.len() + 1
            ))
        })?;
        headers.append(name, value);
    }
}

fn header(line: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
    // A second URL would otherwise pass for a header called `http`.
    if value.starts_with(b"://") {
        return None;
    }
    HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
}

/// The lines of a head, which end with LF or CRLF.
struct Lines<'a> {
    rest: &'a [u8],
    read: usize,
}

impl<'a> Lines<'a> {
    /// The next line, trimmed; empty at the end of the text.
    fn next(&mut self) -> Result<&'a [u8], IoError> {
        let newline = self.rest.iter().take(MAX_HEAD).position(|&byte| byte == b'\n');
        let (line, rest) = self.rest.split_at(newline.map_or(self.rest.len(), |at| at + 1));
        self.rest = rest;
        self.read += line.len();
        if self.read > MAX_HEAD {
            let limit = Size::of(MAX_HEAD);
            return Err(IoError::TooLarge(format!("the head of the request is over {limit}")));
        }
        Ok(line.trim_ascii())
    }
}

fn invalid(text: impl Into<String>) -> IoError {
    IoError::Invalid(text.into())
}

fn unreadable(line: &str) -> IoError {
    invalid(format!("{} is not a request line; {FORMS}", quote(line)))
}

/// Quotes text for an error. Anything before an `@` is omitted, since it may be a password.
fn quote(text: &str) -> String {
    match text.rsplit_once('@') {
        Some((_, rest)) => format!("`…@{}`", tamed(rest)),
        None => format!("`{}`", tamed(text)),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use http_body_util::BodyExt;

    use super::*;

    fn read(text: &str) -> Result<Request, IoError> {
        parse(&Bytes::copy_from_slice(text.as_bytes()))
    }

    #[test]
    fn fuzz_mutants_are_read_or_refused_in_printable_words() {
        let samples = [
            "https://a.test:8443/x?y=1#z",
            "POST http://u:p@[::1]:80/x HTTP/1.1\r\nA: 1\r\nContent-Length: 4\r\n\r\nbody",
        ];
        let mut tally = dandelion_test_support::Tally::default();
        for mut round in dandelion_test_support::rounds(5000) {
            let sample = round.pick(&samples);
            let request = parse(&round.mutant(sample).into());
            tally.count(request.is_ok());
            let shown = request.map_or_else(|error| error.to_string(), |it| it.to_string());
            assert!(!shown.contains(char::is_control), "{shown:?}");
        }
        tally.assert_both_sides();
    }

    #[test]
    fn a_head_may_reach_its_limits_and_not_pass_them() {
        const LINE: &str = "GET http://a.test/\n";
        let many = |count| read(&(LINE.to_owned() + &"a: 1\n".repeat(count))).is_ok();
        let long = |len| read(&format!("{LINE}a:{}", "1".repeat(len - LINE.len() - 2))).is_ok();
        assert_eq!([many(256), many(257), long(65536), long(65537)], [true, false, true, false]);
    }

    #[test]
    fn untidy_text_reads_like_tidy_text() {
        for text in [
            "http://a.test/x",
            "\u{feff} \r\n\thttp://a.test/x#part \r\n\r\n\n",
            "http://a.test/x\0",
            "get  HTTP://A.test:80/x",
            "GET http://a.test/x HTTP/1.1\r\nHost: b.test\r\n\r\n \r\n",
        ] {
            let request = read(text).unwrap();
            assert_eq!(request.to_string(), "GET http://a.test/x", "{text:?}");
            assert!(!request.has_body(), "{text:?}");
        }
    }

    #[test]
    fn only_the_request_line_is_decoded() {
        let item = b"\xEF\xBB\xBFPOST http://a.test/\r\nA: \xE9\r\n\r\n\xEF\xBB\xBF\xFF\xFE\r\n\0";
        let request = parse(&Bytes::from_static(item)).unwrap();
        assert_eq!(request.headers()["a"].as_bytes(), b"\xE9");
        let body = request.message().into_body().collect().now_or_never().unwrap().unwrap();
        assert_eq!(body.to_bytes(), &b"\xEF\xBB\xBF\xFF\xFE\r\n\0"[..]);
    }

    #[test]
    fn a_request_in_utf_16_is_refused() {
        for text in ["\u{feff}http://a.test/", "\u{feff}POST http://a.test/\r\n\r\nbody"] {
            for unit in [u16::to_le_bytes, u16::to_be_bytes] {
                let item = Bytes::from_iter(text.encode_utf16().flat_map(unit));
                let Err(IoError::Invalid(error)) = parse(&item) else { panic!("{text:?}") };
                assert!(error.contains("write it as UTF-8"), "{error}");
            }
        }
    }

    #[test]
    fn a_url_is_read_as_a_browser_reads_it() {
        for (typed, sent) in [
            ("http://a.test/my file.txt?q=two words", "http://a.test/my%20file.txt?q=two%20words"),
            (
                "http://a.test/é/\"<`{}>\"?é\"<`{}>'",
                "http://a.test/%C3%A9/%22%3C%60%7B%7D%3E%22?%C3%A9%22%3C`{}%3E%27",
            ),
            ("http://a.test/[1]|100%?[a]=|^\\%", "http://a.test/[1]|100%?[a]=|^\\%"),
            ("http://a.test/a\tb/../c/%2e/%41#d e", "http://a.test/c/%41"),
            ("HTTP:\\\\Bücher.test:80\\a", "http://xn--bcher-kva.test/a"),
            ("http://a.test\\@b.test/", "http://a.test/@b.test/"),
            ("http://a.test @b.test/", "http://b.test/"),
            ("http://0x7f.1/", "http://127.0.0.1/"),
        ] {
            for text in [typed.into(), format!("GET {typed}"), format!("get\t{typed}  HTTP/1.1")] {
                assert_eq!(read(&text).unwrap().to_string(), format!("GET {sent}"), "{text}");
            }
        }
    }

    #[test]
    fn no_character_of_a_path_query_or_fragment_is_refused() {
        for character in ('\u{1}'..='\u{17f}').filter(|it| !['\r', '\n'].contains(it)) {
            let url = format!("http://a.test/a{character}b?a{character}b#a{character}b");
            assert!(read(&url).is_ok(), "{url:?}");
        }
    }

    /// The allow-list and the secrets are checked against the destination, but hyper connects to
    /// the URI.
    #[test]
    fn fuzz_the_destination_is_that_of_the_url_that_is_sent() {
        let samples = ["http://u:p@a.test:81/x y?@b.test", "GET https://[::1]\\@0x7f.1 #@b"];
        let mut tally = dandelion_test_support::Tally::default();
        for mut round in dandelion_test_support::rounds(5000) {
            let sample = round.pick(&samples);
            let request = parse(&round.mutant(sample).into());
            tally.count(request.is_ok());
            let Ok(request) = request else { continue };
            let (uri, usual) = (request.uri(), if request.is_secure() { 443 } else { 80 });
            let host = url::Host::parse(uri.host().unwrap()).unwrap();
            assert_eq!(request.destination(), &(host, uri.port_u16().unwrap_or(usual)));
        }
        tally.assert_both_sides();
    }

    #[test]
    fn each_mistake_is_named_and_no_secret_is_quoted() {
        for (text, expected) in [
            (" \n", "is empty"),
            ("h\0t\0t\0p\0", "write it as UTF-8"),
            ("a.test/x", "`a.test/x` is not a URL"),
            ("GET /x HTTP/1.1", "`/x` is not a URL"),
            ("http://me:secret@a.test:port/", "invalid port"),
            ("me:secret@a.test", "http:// or https://"),
            ("file:///x", "http:// or https://"),
            ("http://me:secret@a.test b/", "is not a URL"),
            ("GET http://me:secret@a.test/\ra: b", "not a request line"),
            ("GET http://a.test/\nDandelion-Redirects: 11", "from 0 to 10"),
            ("GET http://a.test/ HTTP/9", "not a request line"),
            ("http://a.test/\nhttp://b.test/", "an item of its own"),
            ("GET http://a.test/\nhttp://b.test/", "header 1"),
            ("POST http://a.test/\na: b\nsecret", "header 2"),
            ("GET http://a.test/\na: secret\rb: c", "header 1"),
            ("connect http://a.test/", "CONNECT"),
            ("POST http://a.test/\nTransfer-Encoding: chunked\n\n0\r\n\r\n", "Transfer-Encoding"),
            ("POST http://a.test/\nContent-Length: 1\n\nab", "has 2 bytes"),
            ("POST http://a.test/\nContent-Length: 2\nContent-Length: 3\n\nab", "has 2 bytes"),
        ] {
            let Err(IoError::Invalid(error)) = read(text) else { panic!("{text:?}") };
            assert!(error.contains(expected) && !error.contains("secret"), "{text:?}: {error}");
        }
    }

    #[test]
    fn the_head_is_limited() {
        for headers in ["a: b\n".repeat(MAX_HEADERS + 1), format!("a: {}", "b".repeat(MAX_HEAD))] {
            let result = read(&format!("GET http://a.test/\n{headers}"));
            assert!(matches!(result, Err(IoError::TooLarge(_))));
        }
    }
}
