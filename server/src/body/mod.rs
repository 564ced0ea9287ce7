//! Reads the content of a request's body within the size limit, the budget and the time-out.

mod charset;
mod representation;

use std::time::Duration;

use bytes::Bytes;
use dandelion_data::units::{Size, Span};
use dandelion_data::{Item, LARGE};
use dandelion_dispatcher::io::disk;
use dandelion_dispatcher::{Code, Error};
use dandelion_memory_domains::Draft;
use futures_util::FutureExt;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::time::timeout;

use crate::Options;
use crate::reply::Refusal;
use crate::share::Share;
use crate::tenant::Tenancy;
use crate::wording::invalid;
pub(crate) use charset::Charset;
pub(crate) use representation::is_plain;
use representation::{Representation, refusal, unsupported};

pub(crate) struct Body {
    incoming: Incoming,
    /// hyper knows this only of a body whose length was declared.
    has_ended: bool,
    representation: Option<Box<Representation>>,
}

impl Body {
    pub fn new(incoming: Incoming) -> Self {
        Self { incoming, has_ended: false, representation: None }
    }

    /// Has it read as `headers` say, or fails if it cannot be.
    pub fn interpret(&mut self, headers: &HeaderMap, tenant: &Tenancy) -> Result<(), Refusal> {
        self.representation = Representation::of(headers, tenant)?;
        Ok(())
    }

    /// All of it, in memory and paid for by `share`.
    pub async fn read(&mut self, options: &Options, share: &mut Share) -> Result<Bytes, Refusal> {
        // Before the first poll, which is what answers `Expect: 100-continue`.
        admit(self.declared(), options, share)?;
        let first = self.first(options, share)?;
        if self.is_over() { Ok(first) } else { Box::pin(self.rest(first, options, share)).await }
    }

    /// All of it, on disk if need be. `share` pays only for one that arrives with its headers.
    pub async fn read_item(
        &mut self,
        tenant: &Tenancy,
        share: &mut Share,
    ) -> Result<Item, Refusal> {
        let (declared, first) = (self.declared(), self.begin(tenant, share)?);
        match self.is_over() {
            true => Ok(Item::new(first)),
            false => Box::pin(self.rest_of_item(first, declared, tenant, share)).await,
        }
    }

    /// What has arrived of a body that may go to disk, paid for by `share`.
    pub fn begin(&mut self, tenant: &Tenancy, share: &mut Share) -> Result<Bytes, Error> {
        match self.declared() {
            small @ ..LARGE => admit(small, &tenant.options, share)?,
            large => admit_large(large, tenant)?,
        }
        self.first(&tenant.options, share)
    }

    /// The bytes that follow the first `read`, or `None` at the end.
    pub async fn more(&mut self, read: usize, options: &Options) -> Result<Option<Bytes>, Refusal> {
        let more = self.piece(read, options).await?;
        check_limit(read + more.as_ref().map_or(0, Bytes::len), options)?;
        Ok(more)
    }

    /// The same, however long the body is, unless it is compressed.
    pub async fn piece(
        &mut self,
        read: usize,
        options: &Options,
    ) -> Result<Option<Bytes>, Refusal> {
        let Some(mut how) = self.representation.take() else {
            return self.receive(read, options).await;
        };
        let piece = Box::pin(self.interpreted(&mut how, read, options)).await?;
        how.has_ended = piece.is_none();
        self.representation = Some(how);
        Ok(piece)
    }

    async fn interpreted(
        &mut self,
        how: &mut Representation,
        read: usize,
        options: &Options,
    ) -> Result<Option<Bytes>, Refusal> {
        if !how.codings.is_empty() {
            check_limit(self.declared(), options)?;
            let mut coded = Vec::new();
            while let Some(more) = self.receive(coded.len(), options).await? {
                admit(coded.len() + more.len(), options, &mut how.share)?;
                coded.extend_from_slice(&more);
            }
            let codings = std::mem::take(&mut how.codings);
            how.content = Some(how.decoder.open(coded.into(), codings, options.max_body).await);
        }
        let piece = match &mut how.content {
            Some(content) => content.piece().await.map_err(|error| refusal(error, options))?,
            None => self.receive(read, options).await?,
        };
        match (&piece, &how.charset) {
            (Some(piece), Some(charset)) => {
                charset.check(piece).map_err(|what| unsupported(&what))?
            }
            (None, _) => how.share.resize(0)?,
            _ => {}
        }
        Ok(piece)
    }

    /// The next bytes as they were sent.
    async fn receive(&mut self, read: usize, options: &Options) -> Result<Option<Bytes>, Refusal> {
        if self.is_over() {
            return Ok(None);
        }
        let more = timeout(options.stall_timeout, self.next()).await.map_err(|_| {
            let detail = format!(
                "the body stopped for {} after {}; send all that was announced",
                Span(options.stall_timeout),
                Size::of(read)
            );
            Refusal::new(StatusCode::REQUEST_TIMEOUT, Code::Timeout, detail)
        })??;
        Ok(Some(more))
    }

    pub fn declared(&self) -> usize {
        Size(self.incoming.size_hint().lower()).bytes()
    }

    /// A small body arrives with its headers, and needs no copy and no timer.
    fn first(&mut self, options: &Options, share: &mut Share) -> Result<Bytes, Error> {
        if self.representation.is_some() {
            return share.resize(0).map(|()| Bytes::new());
        }
        let first = self.next().now_or_never().transpose()?.unwrap_or_default();
        // Only what has arrived is paid for, so that an empty promise holds nothing.
        admit(first.len(), options, share).map(|()| first)
    }

    async fn rest(
        &mut self,
        first: Bytes,
        options: &Options,
        share: &mut Share,
    ) -> Result<Bytes, Refusal> {
        let mut all = Vec::from(first);
        while let Some(more) = self.more(all.len(), options).await? {
            if let Err(error) = share.grow(more.len()) {
                // Only together with its compressed form does it show whether it could ever fit.
                let size = all.len() + more.len();
                self.representation.iter_mut().try_for_each(|how| how.share.grow(size))?;
                return Err(error.into());
            }
            all.extend_from_slice(&more);
        }
        Ok(all.into_boxed_slice().into())
    }

    async fn rest_of_item(
        &mut self,
        first: Bytes,
        declared: usize,
        tenant: &Tenancy,
        share: &mut Share,
    ) -> Result<Item, Refusal> {
        share.resize(0)?;
        let (mut draft, mut next) =
            (Draft::new(tenant.dispatcher.buffers(), declared), Some(first));
        while let Some(bytes) = next {
            draft = disk::append(draft, bytes).await.map_err(|error| share.refuse(error))?;
            next = self.more(draft.size(), &tenant.options).await?;
        }
        Ok(disk::finish(draft).await.map_err(|error| share.refuse(error))?)
    }

    /// Throws away what has arrived, and says whether that was all.
    pub fn skip(&mut self) -> bool {
        self.representation = None;
        while !self.is_over() && matches!(self.next().now_or_never(), Some(Ok(_))) {}
        self.is_over()
    }

    /// Throws away the rest as it comes, for up to `limit`.
    pub async fn discard(mut self, limit: Duration) {
        let discard = async { while !self.is_over() && self.next().await.is_ok() {} };
        timeout(limit, discard).await.unwrap_or_default();
    }

    pub fn is_over(&self) -> bool {
        match &self.representation {
            Some(how) => how.has_ended,
            None => self.has_ended || self.incoming.is_end_stream(),
        }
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
    check_limit(size, options)?;
    share.resize(size)
}

fn admit_large(size: usize, tenant: &Tenancy) -> Result<(), Error> {
    check_limit(size, &tenant.options)?;
    let buffers = tenant.dispatcher.buffers();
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
