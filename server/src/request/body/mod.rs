//! Reads a request's body, within the size limit, the data budget and the stall time-out.

mod charset;
mod representation;

use std::time::Duration;

use bytes::Bytes;
use dandelion_buffers::Draft;
use dandelion_data::units::{Size, Span};
use dandelion_data::{Item, LARGE};
use dandelion_dispatcher::{Code, Error};
use dandelion_io_functions::disk;
use dandelion_service::DispatcherExt;
use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use crate::charge::Charge;
use crate::error::invalid;
use crate::options::Options;
use crate::reply::HttpError;
use crate::tenant::TenantState;
pub(crate) use charset::Charset;
pub(crate) use representation::is_plain;
use representation::{Representation, coding_error, unsupported};

pub(crate) struct Body {
    incoming: Incoming,
    /// hyper's `is_end_stream` works only for a body whose length was declared.
    has_ended: bool,
    representation: Option<Box<Representation>>,
}

impl Body {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming, has_ended: false, representation: None }
    }

    /// Prepares to decompress and check the body as `headers` require, or fails if they ask for
    /// something unsupported.
    pub fn interpret(
        &mut self,
        headers: &HeaderMap,
        tenant: &TenantState,
    ) -> Result<(), HttpError> {
        self.representation = Representation::of(headers, tenant)?;
        Ok(())
    }

    /// Reads the whole body into memory, and adds it to `charge`.
    pub async fn read(
        &mut self,
        options: &Options,
        charge: &mut Charge,
    ) -> Result<Bytes, HttpError> {
        // The size is checked before the first poll, because that sends `100 Continue`.
        admit(self.declared(), options, charge)?;
        let first = self.first(options, charge)?;
        if self.is_finished() {
            Ok(first)
        } else {
            Box::pin(self.rest(first, options, charge)).await
        }
    }

    /// Reads the whole body as one item. A body that arrives with its headers is added to `charge`;
    /// a longer one goes to a buffer, which does its own accounting and may spill to disk.
    pub async fn read_item(
        &mut self,
        tenant: &TenantState,
        charge: &mut Charge,
    ) -> Result<Item, HttpError> {
        let (declared, first) = (self.declared(), self.begin(tenant, charge)?);
        match self.is_finished() {
            true => Ok(Item::new(first)),
            false => Box::pin(self.rest_of_item(first, 0, declared, tenant, charge)).await,
        }
    }

    /// The same, with `prefix` before the body's bytes.
    pub async fn read_item_after(
        &mut self,
        mut prefix: Vec<u8>,
        tenant: &TenantState,
        charge: &mut Charge,
    ) -> Result<Item, HttpError> {
        let (start, declared) = (prefix.len(), self.declared());
        prefix.extend_from_slice(&self.begin(tenant, charge)?);
        match self.is_finished() {
            true => Ok(Item::new(prefix)),
            false => {
                Box::pin(self.rest_of_item(prefix.into(), start, declared, tenant, charge)).await
            }
        }
    }

    /// Checks the declared size of a body that may spill to disk, and returns the bytes that have
    /// arrived already, which are added to `charge`.
    pub fn begin(&mut self, tenant: &TenantState, charge: &mut Charge) -> Result<Bytes, Error> {
        match self.declared() {
            small @ ..LARGE => admit(small, &tenant.options, charge)?,
            large => admit_large(large, tenant)?,
        }
        self.first(&tenant.options, charge)
    }

    /// The next piece, or `None` at the end. `read` is the number of bytes so far, for
    /// `--max-body`.
    pub async fn more(
        &mut self,
        read: usize,
        options: &Options,
    ) -> Result<Option<Bytes>, HttpError> {
        let more = self.piece(read, options).await?;
        check_limit(read + more.as_ref().map_or(0, Bytes::len), options)?;
        Ok(more)
    }

    /// Like [`Self::more`], but `--max-body` applies only to a compressed body.
    pub async fn piece(
        &mut self,
        read: usize,
        options: &Options,
    ) -> Result<Option<Bytes>, HttpError> {
        let Some(mut representation) = self.representation.take() else {
            return self.receive(read, options).await;
        };
        let piece = Box::pin(self.interpreted(&mut representation, read, options)).await?;
        representation.has_ended = piece.is_none();
        self.representation = Some(representation);
        Ok(piece)
    }

    async fn interpreted(
        &mut self,
        representation: &mut Representation,
        read: usize,
        options: &Options,
    ) -> Result<Option<Bytes>, HttpError> {
        if !representation.codings.is_empty() {
            check_limit(self.declared(), options)?;
            let mut coded = Vec::new();
            while let Some(more) = self.receive(coded.len(), options).await? {
                admit(coded.len() + more.len(), options, &mut representation.charge)?;
                coded.extend_from_slice(&more);
            }
            let codings = std::mem::take(&mut representation.codings);
            representation.content =
                Some(representation.decoder.open(coded.into(), codings, options.max_body).await);
        }
        let piece = match &mut representation.content {
            Some(content) => content.piece().await.map_err(|error| coding_error(error, options))?,
            None => self.receive(read, options).await?,
        };
        match (&piece, &representation.charset) {
            (Some(piece), Some(charset)) => {
                charset.check(piece).map_err(|what| unsupported(&what))?
            }
            (None, _) => representation.charge.resize(0)?,
            _ => {}
        }
        Ok(piece)
    }

    /// The next piece as it was sent, before any decompression.
    async fn receive(
        &mut self,
        read: usize,
        options: &Options,
    ) -> Result<Option<Bytes>, HttpError> {
        if self.is_finished() {
            return Ok(None);
        }
        let more = timeout(options.stall_timeout, self.next()).await.map_err(|_| {
            let detail = format!(
                "the body stopped for {} after {}; send all that was announced",
                Span(options.stall_timeout),
                Size::of(read)
            );
            HttpError::new(StatusCode::REQUEST_TIMEOUT, Code::Timeout, detail)
        })??;
        Ok(Some(more))
    }

    /// The size of what is left to read, if the request states it.
    pub fn exact_size(&self) -> Option<usize> {
        self.incoming.size_hint().exact().map(|size| Size(size).bytes())
    }

    pub fn declared(&self) -> usize {
        Size(self.incoming.size_hint().lower()).bytes()
    }

    /// The bytes that can be had without waiting. A small body arrives with its headers, and so
    /// needs no copy and no timer.
    fn first(&mut self, options: &Options, charge: &mut Charge) -> Result<Bytes, Error> {
        if self.representation.is_some() {
            return charge.resize(0).map(|()| Bytes::new());
        }
        let first = self.next().now_or_never().transpose()?.unwrap_or_default();
        // Only what has arrived is charged, so that a large `Content-Length` alone holds no budget.
        admit(first.len(), options, charge).map(|()| first)
    }

    async fn rest(
        &mut self,
        first: Bytes,
        options: &Options,
        charge: &mut Charge,
    ) -> Result<Bytes, HttpError> {
        let mut all = Vec::from(first);
        while let Some(more) = self.more(all.len(), options).await? {
            if let Err(error) = charge.grow(more.len()) {
                // If it could never fit beside its compressed form, this gives a 413 instead of a
                // 503.
                let size = all.len() + more.len();
                self.representation
                    .iter_mut()
                    .try_for_each(|representation| representation.charge.grow(size))?;
                return Err(error.into());
            }
            all.extend_from_slice(&more);
        }
        Ok(all.into_boxed_slice().into())
    }

    /// The body begins at `start` in `first`.
    async fn rest_of_item(
        &mut self,
        first: Bytes,
        start: usize,
        declared: usize,
        tenant: &TenantState,
        charge: &mut Charge,
    ) -> Result<Item, HttpError> {
        charge.resize(0)?;
        let (mut draft, mut next) =
            (Draft::new(&tenant.dispatcher.executor().buffers, start + declared), Some(first));
        while let Some(bytes) = next {
            draft = disk::append(draft, bytes).await.map_err(|error| charge.no_room(error))?;
            next = self.more(draft.size() - start, &tenant.options).await?;
        }
        Ok(disk::finish(draft).await.map_err(|error| charge.no_room(error))?)
    }

    /// Discards what has arrived, and returns whether that was the whole body.
    pub fn skip(&mut self) -> bool {
        self.representation = None;
        while !self.is_finished() && matches!(self.next().now_or_never(), Some(Ok(_))) {}
        self.is_finished()
    }

    /// Discards the rest as it comes, for at most `limit`.
    pub async fn discard(mut self, limit: Duration) {
        let discard = async { while !self.is_finished() && self.next().await.is_ok() {} };
        timeout(limit, discard).await.unwrap_or_default();
    }

    pub fn is_finished(&self) -> bool {
        match &self.representation {
            Some(representation) => representation.has_ended,
            None => self.has_ended || self.incoming.is_end_stream(),
        }
    }

    /// The data of the next frame, which is empty for trailers and at the end.
    async fn next(&mut self) -> Result<Bytes, Error> {
        let frame = self.incoming.frame().await.transpose().map_err(|error| {
            invalid(format!("the body was cut short or badly framed ({error}); send it again"))
        })?;
        self.has_ended = frame.is_none();
        Ok(frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default())
    }
}

fn admit(size: usize, options: &Options, charge: &mut Charge) -> Result<(), Error> {
    check_limit(size, options)?;
    charge.resize(size)
}

fn admit_large(size: usize, tenant: &TenantState) -> Result<(), Error> {
    check_limit(size, &tenant.options)?;
    let buffers = &tenant.dispatcher.executor().buffers;
    let (memory, disk) = (buffers.memory().limit(), buffers.disk().limit());
    if size > memory.saturating_add(disk) {
        let [size, memory, disk] = [size, memory, disk].map(Size::of);
        let detail = format!(
            "a body of {size} fits neither in the data budget of {memory} nor in the spill budget \
             of {disk}; send less at once, or raise --data-budget or --spill-budget"
        );
        return Err(Error::new(Code::TooLarge, detail));
    }
    Ok(())
}

fn check_limit(size: usize, options: &Options) -> Result<(), Error> {
    if size > options.max_body {
        let limit = Size::of(options.max_body);
        let detail =
            format!("the body is over the limit of {limit}; send less, or raise --max-body");
        return Err(Error::new(Code::TooLarge, detail));
    }
    Ok(())
}
