//! The spellings of a path. A program decodes a path before it routes it, so the worker must too, or a
//! private route could be passed by spelling its path in another way.

use std::borrow::Cow;

use dandelion_registry::routes::{Route, RouteTable};
use http::StatusCode;
use http::request::Parts;
use percent_encoding::{AsciiSet, percent_decode_str, percent_encode};

use super::origin::Origin;
use super::refusal::Refusal;

/// The path as routes spell it: decoded, except for `%2F`, `%25` and what is not UTF-8. So its segments are
/// the client's, and decoding a parameter once more gives its bytes.
pub(super) fn normalize(path: &str) -> Result<Cow<'_, str>, Refusal> {
    let path = match path.contains('%') {
        true => Vec::from_iter(path.split('/').map(normalize_segment)).join("/").into(),
        false => Cow::Borrowed(path),
    };
    if path.contains("/.") && path.split('/').any(|segment| matches!(segment, "." | "..")) {
        let text = "The path has a `.` or `..` segment; resolve it before sending the request.";
        return Err(Refusal::new(StatusCode::BAD_REQUEST, text));
    }
    Ok(path)
}

fn normalize_segment(segment: &str) -> String {
    let (bytes, mut text) = (Cow::from(percent_decode_str(segment)), String::new());
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('%', "%25").replace('/', "%2F");
        text.extend(percent_encode(chunk.invalid(), &AsciiSet::EMPTY));
    }
    text
}

/// Whether the target of the public `route` also has a private one, whose path it might take this for.
/// Frameworks variously ignore case, repeated and final slashes, and the escaping of slashes.
pub(super) fn may_be_private(
    table: &RouteTable,
    route: &Route,
    origin: &Origin<'_>,
    head: &Parts,
    path: &str,
) -> bool {
    let Some(private) = table.private_beside(route).filter(|_| !route.pattern.is_literal()) else {
        return false;
    };
    let (unescaped, mut plain) = (path.replace("%2F", "/").to_lowercase(), String::new());
    for segment in unescaped.split(['/', '\\']) {
        match segment {
            "" | "." => {}
            // Some programs resolve it and some do not, so it could lead anywhere. No static file has it.
            ".." => return route.config.to.is_some(),
            _ => plain.extend(["/", segment]),
        }
    }
    plain.push('/');
    // A wider private route, as for all other paths, is what this one is an exception to.
    [&*plain, &plain[..plain.len() - 1]].into_iter().any(|path| {
        let other = private.find(&origin.host, head.method.as_str(), path);
        other.is_some_and(|other| other.route.is_before(route))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_decoded_once_and_keeps_its_segments() {
        for (sent, normal) in [
            ("/%61/caf%C3%A9/a%20b", "/a/café/a b"),
            ("/a%2fb/%2541/100%/%%32F", "/a%2Fb/%2541/100%25/%252F"),
            ("/%ff%41/.a/...", "/%FFA/.a/..."),
        ] {
            assert_eq!(normalize(sent).ok().unwrap(), normal);
        }
        assert!(["/..", "/a/./b", "/a/%2e%2E/b"].iter().all(|path| normalize(path).is_err()));
    }
}
