//! Uploads and downloads objects as streams, and checks them against their ids on this side too.

use std::io::{self, Read};
use std::path::Path;
use std::thread;

use blake3::Hasher;
use dandelion_data::{Bytes, ObjectId};
use dandelion_server::wire::StoredView;
use futures_util::stream::poll_fn;
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::Method;
use hyper::body::{Body, Frame};
use hyper::header::CONTENT_LENGTH;
use indicatif::ProgressBar;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Client;
use super::form::{PIECE, Unreadable};
use super::transport::{ANSWER_TIMEOUT, NoTimeout};
use crate::failure::{Failure, Result};

impl Client {
    /// Uploads `source`, which has `size` bytes if that is known. `path` names it in errors.
    pub fn put_object(
        &self,
        (path, source, size): (&Path, impl Read + Send + 'static, Option<u64>),
        pin: bool,
        progress: &ProgressBar,
    ) -> Result<ObjectId> {
        let (sender, mut pieces) = mpsc::channel(2);
        let (source, name) = (progress.wrap_read(source), path.to_owned());
        // On a thread of its own, so that a slow pipe does not hold up the connection.
        let reader = thread::spawn(move || {
            let read =
                read_all(source, size, |it| sender.blocking_send(Ok(Frame::data(it))).is_ok());
            let unreadable =
                |error: io::Error| io::Error::other(Unreadable(name, error.to_string()));
            read.map_err(|error| sender.blocking_send(Err(unreadable(error)))).ok()
        });
        let request = self.0.request(Method::POST, &format!("objects?pin={pin}"));
        let request =
            size.iter().fold(request, |request, &size| request.header(CONTENT_LENGTH, size));
        let body = StreamBody::new(poll_fn(move |context| pieces.poll_recv(context)));
        let request = request.body(body.boxed()).map_err(Failure::invalid)?;
        let response = self.0.exchange(request, async |response| self.0.collect(response).await)?;
        let stored: StoredView = self.json(&self.succeeded(response)?)?;
        reader.join().ok().flatten().filter(|id| id.to_string() == stored.id).ok_or_else(|| {
            Failure::failed(format!(
                "{} changed on its way to the worker, which stored it as {}; send it again",
                path.display(),
                stored.id
            ))
        })
    }

    /// Passes an object's bytes to `take` until that returns `false`. They have been verified only
    /// once this has returned `Ok` at their end.
    pub fn get_object(
        &self,
        id: ObjectId,
        progress: &ProgressBar,
        mut take: impl FnMut(&[u8]) -> Result<bool>,
    ) -> Result {
        let request = self.0.request(Method::GET, &format!("objects/{id}")).extension(NoTimeout);
        let request = request.body(Empty::new().map_err(|never| match never {}).boxed());
        self.0.exchange(request.map_err(Failure::invalid)?, async |mut response| {
            if !response.status().is_success() {
                return Err(self.failure_of(&self.0.collect(response).await?));
            }
            progress.set_length(response.size_hint().lower());
            let mut hasher = Hasher::new();
            let timed_out = |_| self.0.timed_out(ANSWER_TIMEOUT);
            while let Some(frame) =
                timeout(ANSWER_TIMEOUT, response.frame()).await.map_err(timed_out)?
            {
                let bytes = frame
                    .map_err(|it| self.0.connection_lost(&it))?
                    .into_data()
                    .unwrap_or_default();
                hasher.update(&bytes);
                progress.inc(bytes.len() as u64);
                if !take(&bytes)? {
                    return Ok(());
                }
            }
            (hasher.finalize() == *id.as_bytes()).then_some(()).ok_or_else(|| {
                Failure::failed(format!(
                    "what {} sent does not match the id {id}; discard it, and try again",
                    self.url()
                ))
            })
        })
    }
}

/// Passes all of `source` to `send`, and returns its hash. If a file has grown, only its original
/// `size` is sent.
fn read_all(
    source: impl Read,
    size: Option<u64>,
    send: impl Fn(Bytes) -> bool,
) -> io::Result<ObjectId> {
    let (mut source, mut hasher) = (source.take(size.unwrap_or(u64::MAX)), Hasher::new());
    let mut piece = vec![0; PIECE.try_into().map_err(io::Error::other)?];
    loop {
        match source.read(&mut piece) {
            Ok(0) if size.is_some_and(|size| hasher.count() < size) => {
                return Err(io::Error::other("it became shorter while it was sent"));
            }
            Ok(0) => return Ok(ObjectId::from_bytes(hasher.finalize().into())),
            Ok(count) if send(Bytes::copy_from_slice(&piece[..count])) => {
                hasher.update(&piece[..count]);
            }
            Ok(_) => return Err(io::ErrorKind::BrokenPipe.into()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
