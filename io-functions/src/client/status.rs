//! Classifies statuses outside 200–299 as transient or permanent.

use std::time::{Duration, SystemTime};

use dandelion_data::units::Span;
use http::header::{DATE, RETRY_AFTER};
use http::response::Parts;
use http::{HeaderMap, HeaderName};

use super::Failure;

/// The failure for the response with `head`, with `text` as its message.
pub(crate) fn refusal(head: &Parts, text: &str) -> Failure {
    let status = head.status.as_u16();
    let may_pass = matches!(status, 408 | 425 | 429 | 500 | 502..=504 | 506..);
    // With a `Retry-After`, 403 and 413 are transient too: the first is then a rate limit, and for
    // the second see RFC 9110, 15.5.14.
    match retry_after(&head.headers).filter(|_| may_pass || matches!(status, 403 | 413)) {
        Some(wait) if !wait.is_zero() => {
            Failure::busy(format!("{text}, and asks for a wait of {}", Span(wait)), wait)
        }
        None if !may_pass => Failure::permanent(text),
        _ => Failure::failed(text),
    }
}

/// The wait that `Retry-After` asks for, in seconds or as a date (RFC 9110, 10.2.3).
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: HeaderName| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds = match date(RETRY_AFTER) {
        // The date is compared with the server's clock, which may differ from ours.
        Some(time) => {
            let now = date(DATE).unwrap_or_else(SystemTime::now);
            time.duration_since(now).unwrap_or_default().as_secs_f64()
        }
        None => text(RETRY_AFTER)?.parse().ok().filter(|seconds: &f64| *seconds >= 0.0)?,
    };
    Some(Duration::from_secs_f64(seconds.ceil().min(u32::MAX.into())))
}
