//! Hands a reply's bytes to hyper. A large reply may be mapped from a file, so it goes out in
//! windows, each of which another thread has paged in first.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use blocking::Task;
use bytes::Bytes;
use dandelion_data::LARGE;
use dandelion_dispatcher::Error;
use dandelion_io_functions::disk::page_in;
use futures_util::FutureExt;
use hyper::body::{Body, Frame, SizeHint};

use super::activity::Outgoing;
use crate::reply::BodyStream;

const WINDOW: usize = 2 << 20;

pub(super) struct ReplyBody {
    /// The final piece. It holds the charge, and ends the exchange when it has been written.
    last: Option<Outgoing>,
    /// How many bytes hyper has yet to take.
    left: usize,
    windows: Option<Box<Windows>>,
}

struct Windows {
    next: Task<Bytes>,
    rest: VecDeque<Bytes>,
}

impl ReplyBody {
    pub fn new(mut outgoing: Outgoing) -> Self {
        let (left, content) = (outgoing.content.size(), &mut outgoing.content);
        let windows = (content.bytes.len() >= LARGE || !content.more.is_empty()).then(|| {
            let mut rest = VecDeque::from(mem::take(&mut content.more));
            rest.push_front(mem::take(&mut content.bytes));
            rest.retain(|piece| !piece.is_empty());
            Box::new(Windows { next: next_window(&mut rest), rest })
        });
        Self { last: (left > 0).then_some(outgoing), left, windows }
    }
}

fn next_window(rest: &mut VecDeque<Bytes>) -> Task<Bytes> {
    page_in(match rest.front_mut() {
        Some(piece) if piece.len() > WINDOW => piece.split_to(WINDOW),
        _ => rest.pop_front().unwrap_or_default(),
    })
}

impl Body for ReplyBody {
    type Data = Outgoing;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Outgoing>, Error>>> {
        let Self { last, left, windows } = &mut *self;
        if let Some(last) = last.as_mut()
            && let Some(stream) = &mut last.content.stream
        {
            let Poll::Ready(piece) = stream.poll_piece(context)? else {
                last.note_waiting();
                return Poll::Pending;
            };
            let is_open_ended = stream.size == BodyStream::OPEN_ENDED;
            if piece.len() < *left && !(is_open_ended && piece.is_empty()) {
                *left -= if is_open_ended { 0 } else { piece.len() };
                return Poll::Ready(Some(Ok(Frame::data(last.earlier(piece)))));
            }
            last.content.bytes = piece;
        } else if let (Some(last), Some(windows)) = (last.as_mut(), windows) {
            let window = ready!(windows.next.poll_unpin(context));
            if window.len() < *left {
                *left -= window.len();
                windows.next = next_window(&mut windows.rest);
                return Poll::Ready(Some(Ok(Frame::data(last.earlier(window)))));
            }
            last.content.bytes = window;
        }
        *left = 0;
        Poll::Ready(last.take().map(|last| Ok(Frame::data(last))))
    }

    fn is_end_stream(&self) -> bool {
        self.last.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.left {
            BodyStream::OPEN_ENDED => SizeHint::default(),
            left => SizeHint::with_exact(left as u64),
        }
    }
}
