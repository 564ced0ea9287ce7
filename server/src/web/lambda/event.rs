//! Makes an event of a request.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_data::Item;
use dandelion_data::units::Size;
use dandelion_dispatcher::{Code, Error, Target};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};

use super::MAX_BODY;
use crate::charge::Charge;
use crate::request::body::Body;
use crate::request::headers::essence;
use crate::web::inputs::refuse_placeholders;
use crate::web::refusal::Refusal;
use crate::web::{Visit, message};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    #[serde(flatten)]
    head: Value,
    #[serde(skip_serializing_if = "str::is_empty")]
    body: &'a str,
    is_base64_encoded: bool,
}

/// `charge` covers the event.
pub(in crate::web) async fn event(
    visit: &Visit<'_>,
    target: &Target,
    head: &Parts,
    body: &mut Body,
    hides_authorization: bool,
    charge: &mut Charge,
) -> Result<Item, Refusal> {
    let check = |size: usize| {
        let text = || format!("The body is over {}.", Size::of(MAX_BODY));
        let refusal = || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, text());
        (size <= MAX_BODY).then_some(size).ok_or_else(refusal)
    };
    check(body.exact_size().unwrap_or(0))?;
    let content = body.read_item(visit.tenant, charge).await?;
    let size = check(content.size())?;
    // In base64, a placeholder that is also escaped could not be found.
    refuse_placeholders(&[content.clone().into()], target, visit.tenant).await?;
    // The same headers as any other function gets.
    let mut text = message::begin(head, visit.origin, hides_authorization);
    message::finish(&mut text, head, size);
    let described = describe(visit, head, &String::from_utf8_lossy(&text));
    let is_text = head.headers.get(CONTENT_TYPE).is_some_and(|it| names_text(it.as_bytes()));

    // Escapes at most double a text, and base64 is made once before it is copied.
    charge.grow(3 * size)?;
    let write = move || {
        let is_plain =
            |it: &&str| it.bytes().all(|byte| byte >= b' ' || byte.is_ascii_whitespace());
        let body = match str::from_utf8(content.data()).ok().filter(|it| is_text && is_plain(it)) {
            Some(text) => Cow::from(text),
            None => BASE64_STANDARD.encode(content.data()).into(),
        };
        let is_base64_encoded = size > 0 && matches!(body, Cow::Owned(_));
        let mut json = Vec::with_capacity(body.len() + 2048);
        serde_json::to_writer(
            &mut json,
            &Event { head: described, body: &body, is_base64_encoded },
        )
        .map_err(|error| Error::new(Code::Internal, error.to_string()))?;
        json.shrink_to_fit();
        Ok(Item::new(json))
    };
    let event = visit.tenant.cpu_pool.run_sized(size, write).await?;
    charge.resize(event.size())?;
    Ok(event)
}

fn names_text(content_type: &[u8]) -> bool {
    let essence = essence(content_type).to_ascii_lowercase();
    essence.starts_with(b"text/")
        || ["json", "xml", "javascript", "yaml"].iter().any(|it| essence.ends_with(it.as_bytes()))
}

/// All of the event but its body. `text` is the head of the request.
fn describe(visit: &Visit<'_>, head: &Parts, text: &str) -> Value {
    let fields = || text.lines().skip(1).filter_map(|line| line.split_once(": "));
    let headers = joined(fields().filter(|(name, _)| *name != "cookie"));
    let cookies = fields().filter(|(name, _)| *name == "cookie").flat_map(|it| it.1.split(';'));
    let cookies = Vec::from_iter(cookies.map(str::trim).filter(|it| !it.is_empty()));
    let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
    let decoded = |(name, text)| (name, percent_decode_str(text).decode_utf8_lossy());

    let (origin, route) = (visit.origin, &visit.found.route.config);
    let method = if route.methods.is_empty() { "ANY" } else { head.method.as_str() };
    let key = format!("{method} {}", gateway_path(&route.path));
    let now = SystemTime::now();
    let mut event = json!({
        "version": "2.0",
        "routeKey": key,
        "rawPath": path,
        "rawQueryString": query,
        "requestContext": {
            "accountId": "anonymous",
            "apiId": visit.found.route.app,
            "domainName": origin.host,
            "domainPrefix": origin.host.split('.').next(),
            "http": {
                "method": head.method.as_str(),
                "path": path,
                "protocol": format!("{:?}", head.version),
                "sourceIp": origin.client.to_string(),
                "userAgent": headers.get("user-agent").map_or("", String::as_str),
            },
            "requestId": format!("{:032x}", fastrand::u128(..)),
            "routeKey": key,
            "stage": "$default",
            "time": log_time(now),
            "timeEpoch": now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
        },
        "headers": headers,
    });
    for (name, value) in [
        ("cookies", json!(cookies)),
        ("queryStringParameters", json!(joined(form_urlencoded::parse(query.as_bytes())))),
        ("pathParameters", json!(joined(visit.found.parameters().map(decoded)))),
    ] {
        // API Gateway leaves out what is empty.
        if value != json!([]) && value != json!({}) {
            event[name] = value;
        }
    }
    event
}

/// The values of each name, with commas between them.
fn joined(
    pairs: impl Iterator<Item = (impl Into<String>, impl AsRef<str>)>,
) -> BTreeMap<String, String> {
    let mut all = BTreeMap::<String, String>::new();
    for (name, value) in pairs {
        let value = value.as_ref();
        all.entry(name.into()).and_modify(|it| it.extend([",", value])).or_insert(value.into());
    }
    all
}

/// A route's path as API Gateway spells it, with `{rest+}` for `{*rest}`.
fn gateway_path(path: &str) -> String {
    match path.strip_suffix('}').and_then(|it| it.rsplit_once("{*")) {
        Some((start, name)) => format!("{start}{{{name}+}}"),
        None => path.into(),
    }
}

/// Such as `12/Mar/2020:19:03:58 +0000`.
fn log_time(time: SystemTime) -> String {
    let date = httpdate::fmt_http_date(time);
    let word = |index| date.split(' ').nth(index).unwrap_or_default();
    format!("{}/{}/{}:{} +0000", word(1), word(2), word(3), word(4))
}
