//! The operator's settings for outgoing HTTP.

use std::time::Duration;

use crate::{AllowedHost, Bucket, Secret};

/// The destinations and limits of the `system_HTTP` and `system_S3` functions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HttpOptions {
    /// Where requests may go. By default, nowhere.
    pub allow: Vec<AllowedHost>,
    /// What requests may name as `{{secret:NAME}}`. With none, such text is sent as it stands.
    pub secrets: Vec<Secret>,
    /// What the S3 functions may reach, whatever `allow` says. By default, nothing.
    pub buckets: Vec<Bucket>,
    /// The timeout of a whole request, with its queueing, retries and redirects. 30 s by default.
    pub timeout: Duration,
    /// The timeout of one connection attempt: DNS, TCP and TLS. 10 s by default.
    pub connect_timeout: Duration,
    /// The longest silence within a body. By default half of `timeout`, and at least 15 s.
    pub read_timeout: Option<Duration>,
    /// The largest request body, in bytes. 256 MiB by default.
    pub max_request: usize,
    /// The largest response body, in bytes. 256 MiB by default.
    pub max_response: usize,
    /// How many requests are under way at once; the rest queue. 4,096 by default.
    pub max_in_flight: usize,
    /// How many connections, busy or idle, are kept for reuse. 1,024 by default.
    pub max_pooled: usize,
    /// The bytes of responses that `system_HTTPGet` may keep, beside the data budget. 0 by default.
    pub cache: usize,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            secrets: Vec::new(),
            buckets: Vec::new(),
            timeout: Duration::from_secs(30),
            connect_timeout: Duration::from_secs(10),
            read_timeout: None,
            max_request: 256 << 20,
            max_response: 256 << 20,
            max_in_flight: 4096,
            max_pooled: 1024,
            cache: 0,
        }
    }
}

impl HttpOptions {
    /// The effective `read_timeout`. Its default grows with `timeout`, so that one setting is
    /// enough for a slow server.
    pub(crate) fn idle_timeout(&self) -> Duration {
        self.read_timeout.unwrap_or((self.timeout / 2).max(Duration::from_secs(15)))
    }
}
