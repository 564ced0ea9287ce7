//! Cross-origin resource sharing, for routes with `cors`. On other routes it is left to the target.

use dandelion_dispatcher::RouteConfig;
use dandelion_registry::routes::RouteTable;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN, SET_COOKIE, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use super::refusal::Refusal;
use crate::reply::{Reply, empty};

/// How many seconds a browser may keep the answer to a preflight.
const MAX_AGE: &str = "600";

/// The answer to a preflight for a route with `cors`. A browser sends no token with one.
#[inline]
pub(super) fn preflight(head: &Parts, table: &RouteTable, host: &str, path: &str) -> Option<Reply> {
    if head.method != Method::OPTIONS || !head.headers.contains_key(ORIGIN) {
        return None;
    }
    let method = head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?;
    let config = &table.find(host, method.to_str().ok()?, path)?.route.config;
    if config.cors.is_empty() {
        return None;
    }
    let mut reply = empty(StatusCode::NO_CONTENT);
    let headers = reply.headers_mut();
    if !allow(headers, head, config) {
        return Some(Refusal::new(StatusCode::FORBIDDEN, "This origin is not allowed.").reply());
    }
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    for asked in head.headers.get_all(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
    }
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static(MAX_AGE));
    let asked = "Access-Control-Request-Method, Access-Control-Request-Headers";
    headers.append(VARY, HeaderValue::from_static(asked));
    Some(reply)
}

/// Lets the page that sent a request read `reply`, if the route allows its origin.
#[inline]
pub(super) fn add_headers(reply: &mut Reply, head: &Parts, config: &RouteConfig) {
    if config.cors.is_empty() {
        return;
    }
    let headers = reply.headers_mut();
    headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
    headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
    // With credentials, `*` would be taken for a header's name.
    let exposed = match config.cors_credentials {
        true => {
            let names = headers.keys().filter(|name| *name != SET_COOKIE).map(|name| name.as_str());
            HeaderValue::try_from(Vec::from_iter(names).join(", ")).ok()
        }
        false => Some(HeaderValue::from_static("*")),
    };
    if let (true, Some(exposed)) = (allow(headers, head, config), exposed) {
        headers.entry(ACCESS_CONTROL_EXPOSE_HEADERS).or_insert(exposed);
    }
}

/// Returns whether the request's origin is allowed.
fn allow(headers: &mut HeaderMap, head: &Parts, config: &RouteConfig) -> bool {
    if config.allows_any_origin() {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
        return true;
    }
    headers.append(VARY, HeaderValue::from_static("Origin"));
    let origin = head.headers.get(ORIGIN).filter(|it| config.cors.iter().any(|own| *it == own));
    let Some(origin) = origin else { return false };
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
    if config.cors_credentials {
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    true
}
