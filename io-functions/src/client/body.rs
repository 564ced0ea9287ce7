//! Collects a response body into an item, enforcing the size limits and redacting secrets.

use dandelion_buffers::Draft;
use dandelion_data::units::{Size, Span};
use dandelion_data::{Bytes, Item, LARGE};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::meter::Charge;
use super::{Failure, Meter};
use crate::coding::{CodingError, Content};
use crate::secrets::StreamRedactor;
use crate::{HttpOptions, disk};

/// The most bytes that are redacted before yielding to other tasks.
const REDACTED_AT_ONCE: usize = 32 << 10;

/// A body that is being collected.
pub(crate) struct Collector<'a> {
    meter: &'a Meter,
    /// The budget's charge for `small`.
    charge: Charge<'a>,
    small: Vec<u8>,
    large: Option<Draft>,
    size: usize,
    expected: usize,
    limit: usize,
    redactor: Option<StreamRedactor<'a>>,
    may_spill: bool,
}

/// A whole body.
pub(crate) struct Collected<'a> {
    pub item: Item,
    /// The budget's charge for the body, if it is small.
    pub charge: Charge<'a>,
    /// Whether a secret was redacted from the body.
    pub is_redacted: bool,
}

impl<'a> Collector<'a> {
    pub fn new(meter: &'a Meter, limit: usize) -> Self {
        let (charge, small, large, redactor) = (meter.charge(), Vec::new(), None, None);
        Self { meter, charge, small, large, size: 0, expected: 0, limit, redactor, may_spill: true }
    }

    /// Redacts chunks as they arrive, so that no secret is ever written to disk.
    pub(super) fn with_redactor(self, redactor: Option<StreamRedactor<'a>>) -> Self {
        Self { redactor, ..self }
    }

    /// Sets whether a large body may spill to disk.
    pub(super) fn spilling(self, may_spill: bool) -> Self {
        Self { may_spill, ..self }
    }

    /// Collects a body as it arrives.
    pub(super) async fn receive(
        mut self,
        mut incoming: Incoming,
        options: &HttpOptions,
    ) -> Result<Collected<'a>, Failure> {
        // `Content-Length` can fail a request early, but it is not trusted to reserve memory.
        self.expected = Size(incoming.size_hint().lower()).bytes();
        self.check(self.expected)?;
        let mut received = 0;
        while let Some(piece) = next_piece(&mut incoming, received, options).await? {
            received += piece.len();
            self.check(received)?;
            self.add(piece).await?;
        }
        self.finish().await
    }

    /// Collects a body as it is decoded.
    pub(super) async fn decode(mut self, mut content: Content) -> Result<Collected<'a>, Failure> {
        let limit = Size::of(self.limit);
        let explain = |error| match error {
            CodingError::TooLarge => Failure::too_large(format!(
                "the body of the response is over {limit} once decompressed (--max-response)"
            )),
            // This is retryable, since the body may have been truncated in transit, which only
            // decoding reveals.
            error => Failure::failed(format!("the body of the response {error}")),
        };
        while let Some(piece) = content.piece().await.map_err(explain)? {
            self.add(piece).await?;
        }
        self.finish().await
    }

    pub async fn add(&mut self, mut piece: Bytes) -> Result<(), Failure> {
        while let Some(redactor) = self.redactor.as_mut().filter(|_| !piece.is_empty()) {
            let settled = redactor.push(&piece.split_to(REDACTED_AT_ONCE.min(piece.len())), false);
            self.store(settled.into()).await?;
            yield_now().await;
        }
        self.store(piece).await
    }

    pub async fn finish(mut self) -> Result<Collected<'a>, Failure> {
        let mut is_redacted = false;
        if let Some(mut redactor) = self.redactor.take() {
            self.store(redactor.push(&[], true).into()).await?;
            is_redacted = redactor.has_found;
        }
        let item = match self.large {
            Some(draft) => disk::finish(draft).await?,
            None => Item::new(self.small.into_boxed_slice()),
        };
        Ok(Collected { item, charge: self.charge, is_redacted })
    }

    async fn store(&mut self, mut piece: Bytes) -> Result<(), Failure> {
        self.size += piece.len();
        self.check(self.size)?;
        if self.size < LARGE || !self.may_spill {
            self.charge.add(piece.len())?;
            // The bytes are copied, because a frame would keep a whole read buffer alive.
            self.small.extend_from_slice(&piece);
            return Ok(());
        }
        let draft = self.large.take().unwrap_or_else(|| {
            self.charge.remove(self.small.len());
            self.small.extend_from_slice(&piece);
            piece = std::mem::take(&mut self.small).into();
            Draft::new(&self.meter.buffers, self.expected)
        });
        self.large = Some(disk::append(draft, piece).await?);
        Ok(())
    }

    fn check(&self, size: usize) -> Result<(), Failure> {
        if size > self.limit {
            let limit = Size::of(self.limit);
            let text = format!("the body of the response is over {limit} (--max-response)");
            return Err(Failure::too_large(text));
        }
        Ok(())
    }
}

/// The next chunk of a body, or `None` at the end. `received` is the count of bytes so far, for
/// error messages.
pub(crate) async fn next_piece(
    incoming: &mut Incoming,
    received: usize,
    options: &HttpOptions,
) -> Result<Option<Bytes>, Failure> {
    let silence = options.idle_timeout();
    let stalled = |_| Failure::timed_out(format!("the body stalled for {}", Span(silence)));
    let frame = timeout(silence, incoming.frame()).await.map_err(stalled)?.transpose();
    let frame = frame.map_err(|error| Failure::in_body(&error, received))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
