//! A request's body that shows a progress bar as it is sent.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use dandelion_data::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use indicatif::ProgressBar;

use super::transport::Upload;
use crate::progress::{BYTES, Progress, switch_to_waiting};

const WAITING: &str = "waiting for the worker";
/// The connection is handed this much at once. A body of at most this size gets no bar.
const STEP: usize = 256 << 10;

struct ProgressBody {
    body: Upload,
    /// What is left of the frame that it gave last.
    rest: Bytes,
    left: u64,
    bar: ProgressBar,
}

/// Wraps `body` in a progress bar, which becomes a spinner once the body has been sent.
pub fn with_progress(body: Upload) -> (Upload, Progress) {
    let Some(left) = body.size_hint().exact().filter(|&size| size > STEP as u64) else {
        return (body, Progress::waiting(WAITING));
    };
    let progress = Progress::new(BYTES, Some(left));
    (ProgressBody { body, rest: Bytes::new(), left, bar: progress.clone() }.boxed(), progress)
}

impl Body for ProgressBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)) {
                Some(Ok(frame)) => self.rest = frame.into_data().unwrap_or_default(),
                end => return Poll::Ready(end),
            }
        }
        let size = self.rest.len().min(STEP);
        self.left = self.left.saturating_sub(size as u64);
        self.bar.inc(size as u64);
        if self.left == 0 {
            switch_to_waiting(&self.bar, WAITING);
        }
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(size)))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left)
    }
}
