//! Substitutes secrets for their placeholders in header values, Basic credentials and the query.

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_data::units::Size;
use dandelion_data::wording::tamed;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use memchr::memmem::find;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::Secret;
use super::stand_in::to_placeholders;
use crate::request::{MAX_HEAD, Request};

pub(super) const OPEN: &str = "{{secret:";
pub(super) const CLOSE: &str = "}}";

/// All but what RFC 3986 leaves unreserved.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Why the secrets that a request names cannot be filled in. No text quotes a secret's value.
#[derive(Debug)]
pub(crate) enum SubstitutionError {
    Invalid(String),
    NotAllowed(String),
    TooLarge(String),
}

/// `request` as it is sent, or `None` if it names no secret.
pub(crate) fn substitute(
    secrets: &[Secret],
    request: &Request,
) -> Result<Option<Request>, SubstitutionError> {
    if secrets.is_empty() {
        return Ok(None);
    }
    let mut substitution = Substitution { secrets, request, added: 0 };
    let mut url = request.url().clone();
    let path: Vec<u8> = percent_decode_str(url.path()).collect();
    if find(&to_placeholders(&path, &request.stand_ins), OPEN.as_bytes()).is_some() {
        let why = "a secret cannot go in the path; name it in a header or in the query";
        return Err(substitution.error(SubstitutionError::Invalid, why));
    }
    let encoded = |value: &str| utf8_percent_encode(value, RESERVED).collect();
    if let Some(query) = substitution.text(url.query().unwrap_or_default().as_bytes(), encoded)? {
        url.set_query(Some(&String::from_utf8_lossy(&query)));
    }
    let mut headers = request.headers().clone();
    for (name, value) in &mut headers {
        if let Some(filled) = substitution.header(name, value)? {
            let invalid = |error| {
                substitution.error(SubstitutionError::Invalid, format_args!("{name}: {error}"))
            };
            *value = HeaderValue::from_bytes(&filled).map_err(invalid)?;
            value.set_sensitive(true);
        }
    }
    if substitution.added == 0 {
        return Ok(None);
    }
    request
        .with_secrets(url, headers)
        .map(Some)
        .map_err(|why| substitution.error(SubstitutionError::Invalid, why))
}

struct Substitution<'a> {
    secrets: &'a [Secret],
    request: &'a Request,
    /// The bytes of secrets substituted so far.
    added: usize,
}

impl<'a> Substitution<'a> {
    /// Basic credentials are already in base64 here, so they are decoded to find placeholders.
    fn header(
        &mut self,
        name: &HeaderName,
        value: &HeaderValue,
    ) -> Result<Option<Vec<u8>>, SubstitutionError> {
        let basic = (value.as_bytes().split_at_checked("Basic ".len()))
            .filter(|(scheme, _)| name == AUTHORIZATION && scheme.eq_ignore_ascii_case(b"Basic "))
            .and_then(|(_, pair)| BASE64_STANDARD.decode(pair.trim_ascii()).ok());
        let Some(pair) = basic else { return self.text(value.as_bytes(), str::to_owned) };
        Ok(self.text(&pair, str::to_owned)?.map(|mut pair| {
            // In `https://{{secret:key}}@host`, the only colon was the placeholder's own.
            if !pair.contains(&b':') {
                pair.push(b':');
            }
            format!("Basic {}", BASE64_STANDARD.encode(pair)).into()
        }))
    }

    fn text(
        &mut self,
        text: &[u8],
        encode: impl Fn(&str) -> String,
    ) -> Result<Option<Vec<u8>>, SubstitutionError> {
        let text = to_placeholders(text, &self.request.stand_ins);
        let (mut filled, mut rest) = (Vec::new(), &text[..]);
        while let Some(start) = find(rest, OPEN.as_bytes()) {
            let (before, named) = (&rest[..start], &rest[start + OPEN.len()..]);
            let end = find(named, CLOSE.as_bytes()).ok_or_else(|| {
                self.error(
                    SubstitutionError::Invalid,
                    format_args!("`{OPEN}` has no `{CLOSE}` to end it"),
                )
            })?;
            let value = encode(&self.secret(&String::from_utf8_lossy(&named[..end]))?.value);
            self.added += value.len();
            if self.added > MAX_HEAD {
                let why = format!("its secrets come to over {}", Size::of(MAX_HEAD));
                return Err(self.error(SubstitutionError::TooLarge, why));
            }
            filled.extend(before.iter().chain(value.as_bytes()));
            rest = &named[end + CLOSE.len()..];
        }
        Ok((!filled.is_empty()).then(|| [&filled, rest].concat()))
    }

    fn secret(&self, name: &str) -> Result<&'a Secret, SubstitutionError> {
        let secret = self.secrets.iter().find(|secret| secret.name == name).ok_or_else(|| {
            let names: Vec<_> = self.secrets.iter().map(Secret::name).collect();
            let (name, names) = (tamed(name), tamed(&names.join(", ")));
            let why = format!("there is no {OPEN}{name}{CLOSE}; the secrets are: {names}");
            self.error(SubstitutionError::Invalid, why)
        })?;
        secret.check(self.request).map_err(|why| self.error(SubstitutionError::NotAllowed, why))?;
        Ok(secret)
    }

    fn error(
        &self,
        kind: fn(String) -> SubstitutionError,
        why: impl std::fmt::Display,
    ) -> SubstitutionError {
        kind(format!("{}: {why}", self.request))
    }
}
