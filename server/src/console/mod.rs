//! Serves the console's static files. They hold no tenant's data, so they need no token.

use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_FRAME_OPTIONS};
use http::{HeaderValue, StatusCode};

use crate::reply::{Content, Reply};

/// The Content Security Policy allows only this server's files and routes. With no trusted types,
/// the browser parses no string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";

macro_rules! files {
    ($($name:literal)*) => {
        &[$((concat!("/console/", $name), include_str!(concat!("static/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "apps.js" "base.css" "catalog.js" "chart.js" "cluster.js" "controls.js" "critical.js"
    "dom.js" "durable.js" "figures.css" "format.js" "graph.js" "icon.svg" "invoke.js" "layout.js"
    "live.js" "logs.js" "main.js" "metrics.js" "outputs.js" "overview.js" "parts.js" "run.js"
    "runs.js" "state.js" "target.js" "timeline.js" "token.js"
};

/// The file at `path`, if it is `/` or one under `/console/`.
pub(crate) fn asset(path: &str) -> Option<Reply> {
    let text = match path {
        "/" => include_str!("static/index.html"),
        _ if path.starts_with("/console/") => FILES.iter().find(|file| file.0 == path)?.1,
        _ => return None,
    };
    let content_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let mut reply = Content::uncharged(text).reply(StatusCode::OK, content_type);
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
        // The file names stay the same across releases, so a browser must revalidate.
        (CACHE_CONTROL, "no-cache"),
    ];
    reply.headers_mut().extend(headers.map(|(name, text)| (name, HeaderValue::from_static(text))));
    Some(reply)
}
