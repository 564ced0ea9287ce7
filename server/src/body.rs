//! Reads a request's body within the size limit, the budget and the time-out.

use std::time::Duration;

use bytes::Bytes;
use dandelion_data::units::{Size, Span};
use dandelion_dispatcher::{Code, Error};
use futures_util::FutureExt;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use crate::Options;
use crate::reply::Refusal;
use crate::share::Share;
use crate::wording::invalid;

pub(crate) struct Body {
    incoming: Incoming,
    /// hyper knows this only of a body whose length was declared.
    has_ended: bool,
}

impl Body {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming, has_ended: false }
    }

    /// All of it, paid for by `share`.
    pub async fn read(&mut self, options: &Options, share: &mut Share) -> Result<Bytes, Refusal> {
        // Before the first poll, which is what answers `Expect: 100-continue`.
        let declared = Size(self.incoming.size_hint().lower()).bytes();
        admit(declared, options, share)?;
        // A small body arrives with its headers, and needs no copy and no timer.
        let first = self.next().now_or_never().transpose()?.unwrap_or_default();
        // Only what has arrived is paid for, so that an empty promise holds nothing.
        admit(first.len(), options, share)?;
        if self.is_over() { Ok(first) } else { Box::pin(self.rest(first, options, share)).await }
    }

    async fn rest(
        &mut self,
        first: Bytes,
        options: &Options,
        share: &mut Share,
    ) -> Result<Bytes, Refusal> {
        let mut all = Vec::from(first);
        while !self.is_over() {
            let more = timeout(options.stall_timeout, self.next()).await.map_err(|_| {
                let detail = format!(
                    "the body stopped for {} after {}; send all that was announced",
                    Span(options.stall_timeout),
                    Size::of(all.len())
                );
                Refusal::new(StatusCode::REQUEST_TIMEOUT, Code::Timeout, detail)
            })??;
            admit(all.len() + more.len(), options, share)?;
            all.extend_from_slice(&more);
        }
        Ok(all.into_boxed_slice().into())
    }

    /// Throws away what has arrived, and says whether that was all.
    pub fn skip(&mut self) -> bool {
        while !self.is_over() && matches!(self.next().now_or_never(), Some(Ok(_))) {}
        self.is_over()
    }

    /// Throws away the rest as it comes, for up to `limit`.
    pub async fn discard(mut self, limit: Duration) {
        let discard = async { while !self.is_over() && self.next().await.is_ok() {} };
        timeout(limit, discard).await.unwrap_or_default();
    }

    fn is_over(&self) -> bool {
        self.has_ended || self.incoming.is_end_stream()
    }

    /// The next bytes. Trailers and the end count as none.
    async fn next(&mut self) -> Result<Bytes, Error> {
        let frame = self.incoming.frame().await.transpose().map_err(|error| {
            invalid(format!("the body was cut short or badly framed ({error}); send it again"))
        })?;
        self.has_ended = frame.is_none();
        Ok(frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default())
    }
}

fn admit(size: usize, options: &Options, share: &mut Share) -> Result<(), Error> {
    if size > options.max_body {
        let limit = Size::of(options.max_body);
        let detail =
            format!("the body is over the limit of {limit}; send less, or raise --max-body");
        return Err(Error::new(Code::TooLarge, detail));
    }
    share.resize(size)
}
