//! Makes a response of a handler's result.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_data::units::Size;
use dandelion_data::wording::quoted;
use dandelion_data::{Item, Set};
use dandelion_dispatcher::Error;
use http::header::{CONTENT_TYPE, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::MAX_BODY;
use crate::charge::Charge;
use crate::reply::Reply;
use crate::tenant::TenantState;
use crate::web::message::is_for_the_worker;
use crate::web::response::{MAX_HEAD, MAX_HEADERS, plain};

/// Its members stay text until their sizes have been checked.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Members<'a> {
    #[serde(borrow)]
    status_code: Option<&'a RawValue>,
    headers: Option<&'a RawValue>,
    multi_value_headers: Option<&'a RawValue>,
    cookies: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    is_base64_encoded: Option<&'a RawValue>,
}

/// The head and the body, or else why the result is no response.
type Outcome = Result<(Reply, Item), String>;

pub(in crate::web) async fn response(
    tenant: &TenantState,
    results: &Set,
    charge: &mut Charge,
) -> Result<Outcome, Error> {
    let [result] = &results[..] else {
        return Ok(Err("it has ended without a result; return one from the handler".into()));
    };
    let (result, size) = (result.clone(), result.size());
    if size > 2 * MAX_BODY {
        return Ok(Err(format!("its result is over {}; send less", Size::of(2 * MAX_BODY))));
    }
    // For the body as text, and then decoded.
    charge.resize(2 * size)?;
    tenant.cpu_pool.run_sized(size, move || Ok(convert(&result))).await
}

fn convert(result: &Item) -> Outcome {
    let json = &result.data()[..];
    let members = json.starts_with(b"{").then(|| serde_json::from_slice::<Members<'_>>(json));
    let Some(Ok(members @ Members { status_code: Some(status), .. })) = members else {
        let body = serde_json::from_slice::<String>(json).map_or(result.clone(), Item::new);
        return Ok((plain(Some("application/json"), &[]), body));
    };
    let status = status.get().trim_matches('"');
    let status = (StatusCode::from_bytes(status.as_bytes()).ok())
        .filter(|it| (200..600).contains(&it.as_u16()))
        .ok_or_else(|| {
            format!("its `statusCode` is {}; use one from 200 to 599", quoted(status))
        })?;
    let text: String = member(members.body, "`body` is not a string; encode it first")?;
    let body = match member(members.is_base64_encoded, "`isBase64Encoded` is not a boolean")? {
        false => text.into_bytes(),
        true => BASE64_STANDARD.decode(text).map_err(|error| {
            format!("its `body` is not base64 ({error}); encode it, or clear `isBase64Encoded`")
        })?,
    };
    let headers = headers(&members)?;
    let has_type = body.is_empty() || headers.contains_key(CONTENT_TYPE);
    let mut reply = if has_type { Reply::default() } else { plain(None, &body) };
    reply.headers_mut().extend(headers);
    *reply.status_mut() = status;
    Ok((reply, Item::new(body)))
}

fn member<'a, T: Deserialize<'a> + Default>(
    text: Option<&'a RawValue>,
    problem: &str,
) -> Result<T, String> {
    let value = text.map(|it| serde_json::from_str(it.get())).transpose();
    value.map(Option::unwrap_or_default).map_err(|_| format!("its {problem}"))
}

fn headers(members: &Members<'_>) -> Result<HeaderMap, String> {
    let Members { headers, multi_value_headers, cookies, .. } = *members;
    let texts = [headers, multi_value_headers, cookies].into_iter().flatten();
    if texts.map(|it| it.get().len()).sum::<usize>() > MAX_HEAD {
        return Err(format!("its headers and cookies are over {}; send fewer", Size::of(MAX_HEAD)));
    }
    let single: BTreeMap<String, Value> = member(headers, "`headers` is not an object")?;
    let multiple: BTreeMap<String, Vec<Value>> =
        member(multi_value_headers, "`multiValueHeaders` is not an object of arrays")?;
    let cookies: Vec<Value> = member(cookies, "`cookies` is not an array")?;

    let is_single = |name: &str| !multiple.keys().any(|it| it.eq_ignore_ascii_case(name));
    let single = single.iter().map(|(name, it)| (&**name, it)).filter(|(name, _)| is_single(name));
    let multiple = multiple.iter().flat_map(|(name, all)| all.iter().map(|it| (&**name, it)));
    let cookie = SET_COOKIE;
    let cookies = cookies.iter().map(|it| (cookie.as_str(), it));
    let mut all = HeaderMap::new();
    for (count, (name, value)) in single.chain(multiple).chain(cookies).enumerate() {
        if count == MAX_HEADERS {
            return Err(format!("it has over {MAX_HEADERS} headers and cookies; send fewer"));
        }
        let value = match value {
            Value::Null => continue,
            Value::String(text) => HeaderValue::from_bytes(text.trim_ascii().as_bytes()).ok(),
            Value::Number(_) | Value::Bool(_) => value.to_string().parse().ok(),
            Value::Array(_) | Value::Object(_) => None,
        };
        let (name, value) = name.parse::<HeaderName>().ok().zip(value).ok_or_else(|| {
            format!("its header {} is not valid; give it one line of text", quoted(name))
        })?;
        if !is_for_the_worker(&name) {
            all.append(name, value);
        }
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_any_bytes_are_a_valid_response_or_an_error() {
        let samples = [
            r#"{"statusCode":201,"headers":{"a":"1\t","b":2},"cookies":["c=3"],"body":"text"}"#,
            r#"{"statusCode":"200","multiValueHeaders":{"a":["1"]},"body":"AP8=","isBase64Encoded":true}"#,
        ];
        let mut tally = dandelion_test_support::Tally::default();
        for mut round in dandelion_test_support::rounds(5000) {
            let sample = round.pick(&samples);
            let converted = convert(&Item::new(round.mutant(sample)));
            tally.count(converted.is_ok());
            let Ok((reply, _)) = converted else { continue };
            let mut bytes = reply.headers().values().flat_map(HeaderValue::as_bytes);
            assert!(!reply.status().is_informational());
            assert!(!bytes.any(|byte| b"\r\n\0".contains(byte)));
        }
        tally.assert_both_sides();
    }
}
