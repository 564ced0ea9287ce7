//! The settings of one route, and their checks. Each error is worded `cause; fix`.

use std::net::Ipv6Addr;
use std::str::FromStr;

use dandelion_data::wording::{listed, quoted};
use serde::{Deserialize, Serialize};

use super::{Pattern, RESPONSE, Rate};

const MAX_METHOD: usize = 32;
const MAX_ORIGINS: usize = 100;
const MAX_TEXT: usize = 1024;

/// One route of an app. Start from [`RouteConfig::new`] and change what differs.
// This is also its JSON in the API and in the stored record, so a new field must have a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RouteConfig {
    /// The paths that it answers, like `/links/{id}` or `/assets/{*rest}`.
    pub path: String,
    /// The methods that it answers, or all if there are none. `GET` includes `HEAD`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub methods: Vec<String>,
    /// The host that it answers for, or `*.domain`. By default, any of its tenant's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The function or composition of the app that it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// In place of `to`: the hash of the archive of static files that it serves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// The one of those files that is sent for a path that has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    /// Whether anyone may use it. Otherwise it needs a token of its tenant.
    #[serde(default)]
    pub public: bool,
    /// Whether it starts a durable run and answers 202.
    #[serde(rename = "async", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_async: bool,
    /// The origins whose pages may call it, or `*`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cors: Vec<String>,
    /// Whether those pages may send cookies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cors_credentials: bool,
    /// How many requests it takes from all clients together, like `100/s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<String>,
    /// How many it takes from each client's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_rate_limit: Option<String>,
    /// Whether its responses may be compressed.
    #[serde(default = "yes", skip_serializing_if = "bool::clone")]
    pub compress: bool,
    /// The `Cache-Control` of its successful responses that have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache_control: Option<String>,
}

/// A host's name in lower case, or `*.domain` for all the names below a domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPattern(String);

fn yes() -> bool {
    true
}

impl RouteConfig {
    /// A private route for `path`, which leads nowhere yet.
    pub fn new(path: &str) -> Self {
        Self {
            path: path.into(),
            methods: Vec::new(),
            host: None,
            to: None,
            files: None,
            fallback: None,
            public: false,
            is_async: false,
            cors: Vec::new(),
            cors_credentials: false,
            rate_limit: None,
            client_rate_limit: None,
            compress: true,
            cache_control: None,
        }
    }

    /// Its methods, host and path, like `GET,POST a.example/links/{id}`.
    pub fn label(&self) -> String {
        let place = [self.host.as_deref().unwrap_or_default(), &self.path].concat();
        if self.methods.is_empty() { place } else { format!("{} {place}", self.methods.join(",")) }
    }

    /// Checks its settings, and returns them in their usual spelling. An error has the key that is
    /// at fault.
    pub fn checked(&self) -> Result<Self, (&'static str, String)> {
        fn at<T>(key: &'static str, it: Result<T, String>) -> Result<T, (&'static str, String)> {
            it.map_err(|problem| (key, problem))
        }
        let refuse = |key, problem: &str| Err((key, problem.into()));
        let mut it = self.clone();
        at("path", it.path.parse::<Pattern>())?;
        it.methods = at("methods", self.methods.iter().map(|it| method(it)).collect())?;
        it.methods.sort_unstable();
        it.methods.dedup();
        let host = at("host", self.host.as_deref().map(HostPattern::from_str).transpose())?;
        it.host = host.map(|host| host.0);
        it.cors = at("cors", self.cors.iter().map(|it| origin(it)).collect())?;
        for (key, rate) in
            [("rate_limit", &it.rate_limit), ("client_rate_limit", &it.client_rate_limit)]
        {
            at(key, rate.as_deref().map(Rate::from_str).transpose())?;
        }
        let is_header = |text: &String| {
            text.len() <= MAX_TEXT && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        };
        let is_read = |method: &String| method == "GET" || method == "HEAD";
        match (&it.to, &it.files) {
            (None, None) => refuse(
                "path",
                "the route leads nowhere; name a function or composition with `to`, or a folder with `files`",
            ),
            (Some(_), Some(_)) => refuse("files", "the route has both `to` and `files`; keep one"),
            (Some(_), _) if it.fallback.is_some() => {
                refuse("fallback", "`fallback` is one of a route's `files`; remove it")
            }
            (_, Some(_)) if it.is_async => {
                refuse("async", "static files start no run; remove `async`")
            }
            (_, Some(_)) if !it.methods.iter().all(is_read) => {
                refuse("methods", "static files answer only GET and HEAD; remove `methods`")
            }
            _ if it.cors.len() > MAX_ORIGINS => {
                Err(("cors", format!("the route has over {MAX_ORIGINS} origins; list fewer")))
            }
            _ if it.cors_credentials && (it.cors.is_empty() || it.allows_any_origin()) => refuse(
                "cors_credentials",
                "cookies may be sent only from origins that are named; list each one in `cors`, without `*`",
            ),
            _ if !it.cache_control.iter().all(is_header) => refuse(
                "cache_control",
                "this cannot be a header; write one line of ASCII, like `max-age=3600`",
            ),
            (_, Some(_)) if it.methods.is_empty() => Ok(Self { methods: vec!["GET".into()], ..it }),
            _ => Ok(it),
        }
    }

    /// Whether `cors` has `*`.
    pub fn allows_any_origin(&self) -> bool {
        self.cors.iter().any(|origin| origin == "*")
    }

    /// Checks that a response can be made of the `outputs` of its target.
    pub fn check_outputs(&self, outputs: &[impl AsRef<str>]) -> Result<(), String> {
        if self.is_async || outputs.len() <= 1 || outputs.iter().any(|it| it.as_ref() == RESPONSE) {
            return Ok(());
        }
        Err(format!(
            "`{}` has the outputs {}, and a route can send only one; call that one `{RESPONSE}` and \
             make it a whole HTTP response, or remove the others",
            self.to.as_deref().unwrap_or_default(),
            listed(outputs)
        ))
    }
}

fn method(text: &str) -> Result<String, String> {
    let is_letter = |byte: u8| byte.is_ascii_alphabetic() || byte == b'-';
    if text.eq_ignore_ascii_case("CONNECT") {
        Err("a route cannot be a tunnel; remove CONNECT".into())
    } else if ["*", "ANY", "ALL"].iter().any(|all| all.eq_ignore_ascii_case(text)) {
        Err(format!("`{text}` is not a method; leave `methods` out to answer all of them"))
    } else if (1..=MAX_METHOD).contains(&text.len()) && text.bytes().all(is_letter) {
        Ok(text.to_ascii_uppercase())
    } else {
        Err(format!("{} is not a method; write each like `\"GET\"`", quoted(text)))
    }
}

/// An origin as a browser sends it: in lower case, with no path and no default port.
fn origin(text: &str) -> Result<String, String> {
    let lower = text.strip_suffix('/').unwrap_or(text).to_ascii_lowercase();
    let usual = lower.split_once("://").and_then(|(scheme, authority)| {
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse::<u16>().ok()?)),
            None => (authority, None),
        };
        let is_scheme = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        let is_valid = (1..=MAX_METHOD).contains(&scheme.len()) && scheme.bytes().all(is_scheme);
        (is_valid && is_host(host)).then(|| match (scheme, port) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        })
    });
    usual.or_else(|| (text == "*").then(|| text.into())).ok_or_else(|| {
        format!("{} is not an origin; write one like `https://example.com`, or `*`", quoted(text))
    })
}

fn is_host(text: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        !label.is_empty() && label.bytes().all(is_allowed)
    };
    match text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => text.len() <= 253 && text.split('.').all(is_label),
    }
}

impl HostPattern {
    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Its key in a map of hosts: the name, or `.domain`.
    pub fn key(&self) -> &str {
        self.0.trim_start_matches('*')
    }

    /// The keys of all the patterns that `host` matches, the closest first. A key is a host too.
    pub fn keys_of(host: &str) -> impl Iterator<Item = &str> {
        let domains = host.match_indices('.').filter(|&(at, _)| at > 0).map(|(at, _)| &host[at..]);
        [host].into_iter().chain(domains)
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if is_host(lower.strip_prefix("*.").unwrap_or(&lower)) {
            return Ok(Self(lower));
        }
        let fix = match text.is_ascii() {
            true => "write one like `shop.example.com` or `*.example.com`, with no scheme or port",
            false => "write it in its ASCII form, which starts with `xn--`",
        };
        Err(format!("{} is not a host; {fix}", quoted(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origins_and_hosts_are_spelt_as_browsers_send_them() {
        for (text, usual) in [
            ("HTTPS://Example.com:443/", Some("https://example.com")),
            ("http://[::1]:3000", Some("http://[::1]:3000")),
            ("http://[::1]", Some("http://[::1]")),
            ("*", Some("*")),
            ("example.com", None),
            ("null", None),
            ("https://example.com/path", None),
            ("https://*.example.com", None),
        ] {
            assert_eq!(origin(text).ok().as_deref(), usual, "{text}");
        }
        assert_eq!("*.Example.com.".parse::<HostPattern>().unwrap().key(), ".example.com");
        for text in ["", "*", "a.*.b", "a.test:80", "http://a.test", "a..b", "bücher.test"] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
        assert!(HostPattern::keys_of("a.b.c").eq(["a.b.c", ".b.c", ".c"]));
    }
}
