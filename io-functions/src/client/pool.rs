//! Chooses the connection for a request: a pooled one, or one for that request alone.
//!
//! hyper's pool lacks two things, which are added around it:
//! - It limits idle connections for each host, but not in all. So pooled connections come from a
//!   limited connector, and a request that finds no room gets a connection that is not kept.
//! - It has one HTTP/2 connection for each host, where requests past the server's limit on streams
//!   would queue. So there are several pools, called lanes, and a full lane spills into the next.

use std::sync::Arc;
use std::time::Duration;

use dandelion_data::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connect::{Connector, NoRoom};
use super::failure::{Failure, cause, is_unprocessed};
use super::{MAX_HEAD, MAX_HEADERS};
use crate::HttpOptions;

/// The fewest streams that a server is advised to allow (RFC 9113, 6.5.2).
const LANE_WIDTH: usize = 100;
/// Enough for the default number of requests in flight. Any past these are not pooled.
const LANES: usize = 41;
/// How often pooled connections may turn a request away before it gets one to itself, where no other
/// request can use up what the server allows.
const POOLED_TRIES: usize = 3;
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A busy HTTP/2 connection that is silent for this long is pinged, to find out if it has died.
const PING_AFTER: Duration = Duration::from_secs(20);

type Sender = Client<Connector, Full<Bytes>>;

pub(crate) struct Pool {
    lanes: Vec<(Semaphore, Sender)>,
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
        let lane = |_| (Semaphore::new(LANE_WIDTH), builder.build(limited.clone()));
        let lanes = (0..LANES).map(lane).collect();
        Self { lanes, unpooled: builder.pool_max_idle_per_host(0).build(connector) }
    }

    /// Sends a request so that it is processed once at most. The permit is its place in a lane, to hold
    /// until the body is read.
    ///
    /// hyper itself moves to another connection if an idle one closes before a byte is written.
    pub(crate) async fn send(
        &self,
        message: impl Fn() -> Request<Full<Bytes>>,
        reuse: bool,
    ) -> Result<(Response<Incoming>, Option<SemaphorePermit<'_>>), Failure> {
        if reuse && let Some((place, lane)) = self.first_free_lane() {
            for _ in 0..POOLED_TRIES {
                match lane.request(message()).await {
                    Err(error) if cause::<NoRoom>(&error).is_some() => break,
                    Err(error) if is_unprocessed(&error) => {}
                    result => return Ok((result?, Some(place))),
                }
            }
        }
        Ok((self.unpooled.request(message()).await?, None))
    }

    /// Always from the start, so that a light load keeps meeting the same connections.
    fn first_free_lane(&self) -> Option<(SemaphorePermit<'_>, &Sender)> {
        self.lanes.iter().find_map(|(places, lane)| Some((places.try_acquire().ok()?, lane)))
    }
}
