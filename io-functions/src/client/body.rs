//! Collects a body into an item, within the limits and without the secrets in it.

use dandelion_data::units::{Size, Span};
use dandelion_data::{Bytes, Item, LARGE};
use dandelion_memory_domains::Draft;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::task::yield_now;
use tokio::time::timeout;

use super::meter::Charge;
use super::{Failure, Meter};
use crate::coding::{CodingError, Content};
use crate::secrets::Scrubber;
use crate::{HttpOptions, disk};

/// The most bytes that are searched for secrets before other tasks get a turn.
const SCRUBBED_AT_ONCE: usize = 32 << 10;

/// A body so far.
pub(crate) struct Collector<'a> {
    meter: &'a Meter,
    /// Pays for `small`.
    charge: Charge<'a>,
    small: Vec<u8>,
    large: Option<Draft>,
    size: usize,
    expected: usize,
    limit: usize,
    scrubber: Option<Scrubber<'a>>,
    may_spill: bool,
}

/// A whole body.
pub(crate) struct Collected<'a> {
    pub item: Item,
    /// Pays for it, if it is small.
    pub charge: Charge<'a>,
    /// Whether a secret was taken out of it.
    pub is_scrubbed: bool,
}

impl<'a> Collector<'a> {
    pub fn new(meter: &'a Meter, limit: usize) -> Self {
        let (charge, small, large, scrubber) = (meter.charge(), Vec::new(), None, None);
        Self { meter, charge, small, large, size: 0, expected: 0, limit, scrubber, may_spill: true }
    }

    /// One that scrubs on the way in, so that no secret is ever written to disk.
    pub(super) fn scrubbing(self, scrubber: Option<Scrubber<'a>>) -> Self {
        Self { scrubber, ..self }
    }

    /// One that stays in memory unless it `may_spill`.
    pub(super) fn spilling(self, may_spill: bool) -> Self {
        Self { may_spill, ..self }
    }

    /// Collects a body as it arrives.
    pub(super) async fn receive(
        mut self,
        mut incoming: Incoming,
        options: &HttpOptions,
    ) -> Result<Collected<'a>, Failure> {
        // The stated length can end a request early, but it reserves nothing.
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
            // It may have been cut short on the way, where only its coding could show that.
            error => Failure::failed(format!("the body of the response {error}")),
        };
        while let Some(piece) = content.piece().await.map_err(explain)? {
            self.add(piece).await?;
        }
        self.finish().await
    }

    pub async fn add(&mut self, mut piece: Bytes) -> Result<(), Failure> {
        while let Some(scrubber) = self.scrubber.as_mut().filter(|_| !piece.is_empty()) {
            let settled = scrubber.pass(&piece.split_to(SCRUBBED_AT_ONCE.min(piece.len())), false);
            self.store(settled.into()).await?;
            yield_now().await;
        }
        self.store(piece).await
    }

    pub async fn finish(mut self) -> Result<Collected<'a>, Failure> {
        let mut is_scrubbed = false;
        if let Some(mut scrubber) = self.scrubber.take() {
            self.store(scrubber.pass(&[], true).into()).await?;
            is_scrubbed = scrubber.has_found;
        }
        let item = match self.large {
            Some(draft) => disk::finish(draft).await?,
            None => Item::new(self.small.into_boxed_slice()),
        };
        Ok(Collected { item, charge: self.charge, is_scrubbed })
    }

    async fn store(&mut self, mut piece: Bytes) -> Result<(), Failure> {
        self.size += piece.len();
        self.check(self.size)?;
        if self.size < LARGE || !self.may_spill {
            self.charge.add(piece.len())?;
            // Copied, because a frame would keep a whole read buffer alive.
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

/// What follows the bytes that were `received`, or `None` at the end.
pub(crate) async fn next_piece(
    incoming: &mut Incoming,
    received: usize,
    options: &HttpOptions,
) -> Result<Option<Bytes>, Failure> {
    let silence = options.longest_silence();
    let stalled = |_| Failure::timed_out(format!("the body stalled for {}", Span(silence)));
    let frame = timeout(silence, incoming.frame()).await.map_err(stalled)?.transpose();
    let frame = frame.map_err(|error| Failure::in_body(&error, received))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}
