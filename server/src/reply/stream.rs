//! A reply's body that is produced while it is sent, as for an object or a backup.

use std::task::{Context, Poll, ready};

use dandelion_data::Bytes;
use dandelion_dispatcher::{Code, Error};
use futures_util::stream::{BoxStream, Stream, StreamExt};

pub(crate) struct BodyStream {
    /// The total number of bytes, or [`Self::OPEN_ENDED`].
    pub size: usize,
    pieces: BoxStream<'static, Result<Bytes, Error>>,
}

impl BodyStream {
    /// The size of a stream whose length is unknown. An empty piece ends it.
    pub const OPEN_ENDED: usize = usize::MAX;

    pub fn new(
        size: usize,
        pieces: impl Stream<Item = Result<Bytes, Error>> + Send + 'static,
    ) -> Self {
        Self { size, pieces: pieces.boxed() }
    }

    /// The next piece. The status has been sent, so an error can only cut the reply short, and is
    /// therefore logged.
    pub fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        let next = ready!(self.pieces.poll_next_unpin(context));
        let next = next.unwrap_or_else(|| Err(Error::new(Code::Internal, "it ended early")));
        Poll::Ready(next.inspect_err(|it| tracing::error!("a download failed: {it}")))
    }
}
