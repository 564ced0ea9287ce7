//! Chooses the connection for a request: a pooled one, or one for that request alone.
//!
//! This works around two limits of hyper's pool:
//!
//! - It limits idle connections for each host, but not in total. Pooled connections therefore come
//!   from a limited connector, and a request that finds it full gets a connection that is not kept.
//! - It has one HTTP/2 connection for each host, on which requests beyond the server's stream limit
//!   would queue. The pool is therefore sharded, and a full shard overflows into the next.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connect::{Connector, PoolFull};
use super::failure::{Failure, is_unprocessed};
use crate::HttpOptions;
use crate::causes::cause;
use crate::request::{MAX_HEAD, MAX_HEADERS};

/// The fewest streams that a server is advised to allow (RFC 9113, 6.5.2).
const SHARD_STREAMS: usize = 100;
/// Enough for the default number of requests in flight. Further requests are not pooled.
const SHARDS: usize = 41;
/// How often pooled connections may refuse a request before it gets a dedicated one, where no other
/// request can use up the server's limits.
const POOLED_TRIES: usize = 3;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A busy HTTP/2 connection that is silent for this long is pinged, to find out if it has died.
const PING_AFTER: Duration = Duration::from_secs(20);

type Sender = Client<Connector, Full<Bytes>>;

pub(crate) struct Pool {
    shards: Vec<(Semaphore, Sender)>,
    unpooled: Sender,
}

impl Pool {
    pub(crate) fn new(options: &Arc<HttpOptions>) -> Self {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_HEAD)
            .http1_max_headers(MAX_HEADERS)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http2_max_header_list_size(MAX_HEAD.try_into().unwrap_or(u32::MAX))
            .http2_keep_alive_interval(PING_AFTER);
        let connector = Connector::new(options.clone());
        let limited = connector.limited(options.max_pooled);
        let shard = |_| (Semaphore::new(SHARD_STREAMS), builder.build(limited.clone()));
        let shards = (0..SHARDS).map(shard).collect();
        Self { shards, unpooled: builder.pool_max_idle_per_host(0).build(connector) }
    }

    /// Sends a request so that it is processed at most once. The permit is its place in a shard,
    /// and must be held until the body is read.
    ///
    /// hyper itself moves to another connection if an idle one closes before a byte is written.
    pub(crate) async fn send(
        &self,
        message: impl Fn() -> Request<Full<Bytes>>,
        reuse: bool,
    ) -> Result<(Response<Incoming>, Option<SemaphorePermit<'_>>), Failure> {
        if reuse && let Some((permit, shard)) = self.first_free_shard() {
            for _ in 0..POOLED_TRIES {
                match shard.request(message()).await {
                    Err(error) if cause::<PoolFull>(&error).is_some() => break,
                    Err(error) if is_unprocessed(&error) => {}
                    result => return Ok((result?, Some(permit))),
                }
            }
        }
        Ok((self.unpooled.request(message()).await?, None))
    }

    /// The search starts at the first shard, so that a light load keeps reusing the same
    /// connections.
    fn first_free_shard(&self) -> Option<(SemaphorePermit<'_>, &Sender)> {
        self.shards.iter().find_map(|(permits, shard)| Some((permits.try_acquire().ok()?, shard)))
    }
}
