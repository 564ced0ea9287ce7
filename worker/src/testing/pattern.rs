//! Patterns in which `*` matches anything, and the spellings of a request that they are tried on.

use dandelion_io_functions::split_request_line;
use encoding_rs::UTF_8;

pub fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    let after = |text, part| Some(str::split_once(text, part)?.1);
    between.and_then(|text| middle.split('*').try_fold(text, after)).is_some()
}

/// The text, trimmed and with LF line ends. A call may hold binary data, which only `*` matches.
pub fn normalize(bytes: &[u8]) -> String {
    UTF_8.decode(bytes).0.trim().replace("\r\n", "\n")
}

/// The ways to name an HTTP request, shortest first: a `GET`'s URL, the method and URL, and all of it.
pub fn spellings_of_request(text: String) -> Vec<String> {
    let first = text.lines().next().unwrap_or_default().trim_ascii();
    let (method, url) = split_request_line(first).unwrap_or((None, first));
    let method = method.unwrap_or_default();
    let bare = (method == "GET").then(|| url.to_owned());
    bare.into_iter().chain([format!("{method} {url}"), text.clone()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_spaces_is_whole_in_each_form() {
        let text = "get http://a.test/b c HTTP/1.1\nx: y";
        assert_eq!(
            spellings_of_request(text.into()),
            ["http://a.test/b c", "GET http://a.test/b c", text]
        );
    }

    #[test]
    fn a_star_stands_for_anything_and_nothing_else_does() {
        for (pattern, text) in
            [("", ""), ("*", ""), ("a*", "a\nb"), ("*é*c*", "aébc"), ("a**b", "ab")]
        {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("", "a"), ("a?", "ab"), ("ab*ba", "aba"), ("*b*a*", "ab")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
