//! Downloads an object, or a range of one.
//!
//! Like S3's own clients, it returns the stored bytes without decoding any `Content-Encoding`,
//! because an object's size, etag and ranges all refer to those.

use std::ops::Range;
use std::time::Duration;

use blocking::unblock;
use dandelion_buffers::Draft;
use dandelion_data::units::{Size, Span};
use dandelion_data::{Bytes, Item, LARGE};
use http::header::{IF_MATCH, RANGE, TRANSFER_ENCODING};
use http::{StatusCode, Version};
use hyper::body::Body;
use tokio::time::{Instant, timeout};

use super::client::{BucketClient, Call, Reply, protocol_error};
use super::request::Request;
use super::{bare_etag, etag};
use crate::client::{Charge, Collector, Failure, Meter, Retry, next_piece};
use crate::coding::Codings;
use crate::disk;
use crate::range::{ByteRange, ContentRange};

/// The slowest allowed download, in bytes a second, on top of the request's timeout.
const SLOWEST: u64 = 64 << 10;

/// A download in progress. Its space is reserved up front, so it never has to spill midway.
struct Download<'a> {
    /// The requested range of the object.
    bytes: Range<u64>,
    /// The offset of the first missing byte.
    next: u64,
    small: Vec<u8>,
    large: Option<Draft>,
    charge: Charge<'a>,
}

/// Downloads an object, resuming after a broken connection. Returns its bytes and its etag.
pub(super) async fn get(
    client: &BucketClient,
    request: &Request,
    meter: &Meter,
) -> Result<[Item; 2], Failure> {
    let (mut attempts, wanted) = (client.attempts(), request.range.unwrap_or(ByteRange::ALL));
    let mut reply = loop {
        match client.with_timeout(open(client, request, request.range)).await {
            Ok(reply) => break reply,
            Err(failure) => attempts.wait_after(failure).await?,
        }
    };
    let version = etag(&reply.head);
    if request.if_match.as_deref().is_some_and(|asked| bare_etag(asked) != version) {
        return Err(Failure::permanent("the object has changed, and no longer has that etag"));
    }
    let Some(mut part) = part_of(&reply)? else {
        return Ok([of_unknown_size(client, reply, wanted, meter).await?, Item::new(version)]);
    };
    let mut download = Download::new(locate(wanted, &part)?, meter).await?;
    let size = download.bytes.end - part.bytes.start;
    let transfer = async {
        loop {
            let Err(mut failure) = download.take(client, reply, &part).await else { return Ok(()) };
            // Without an etag, a resumed download could mix two versions.
            if version.is_empty() {
                return Err(failure);
            }
            let rest = ByteRange::Between(download.next, download.bytes.end);
            reply = loop {
                attempts.wait_after(failure).await?;
                match client.with_timeout(open(client, request, Some(rest))).await {
                    Ok(reply) => break reply,
                    Err(next) => failure = next,
                }
            };
            let same = part_of(&reply)?.filter(|it| rest.in_part(it).is_some());
            part = same.filter(|_| etag(&reply.head) == version).ok_or_else(|| {
                Failure::failed(
                    "the download broke off, and could not be taken up again; has the object changed?",
                )
            })?;
        }
    };
    let limit = time_for(client, size);
    timeout(limit, transfer).await.map_err(|_| too_slow(size, limit))??;
    Ok([download.finish().await?, Item::new(version)])
}

/// One attempt, up to the head of a response that has the object.
async fn open<'a>(
    client: &'a BucketClient,
    request: &Request,
    range: Option<ByteRange>,
) -> Result<Reply<'a>, Failure> {
    let call = |range: Option<ByteRange>| {
        let range = range.map(|range| (RANGE, range.to_string()));
        let condition = request.if_match.clone().map(|etag| (IF_MATCH, etag));
        let headers = range.into_iter().chain(condition).collect();
        Call { key: &request.key, headers, ..Call::default() }
    };
    let mut reply = client.send(&call(range)).await?;
    // Servers differ on whether a suffix range of an empty object is satisfiable.
    if reply.head.status == StatusCode::RANGE_NOT_SATISFIABLE
        && matches!(range, Some(ByteRange::Last(_)))
    {
        reply = client.send(&call(None)).await?;
    }
    if !matches!(reply.head.status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) {
        return Err(client.failure_of(reply).await);
    }
    match Codings::of_transfer(&reply.head.headers) {
        Ok(codings) if codings.is_empty() => Ok(reply),
        _ => Err(protocol_error("it has a Transfer-Encoding other than `chunked`")),
    }
}

/// The range of the object in `reply`, or `None` if it is the whole object with no stated size. A
/// server may ignore a range, and S3 does so for some that cover the whole object.
fn part_of(Reply { head, body, .. }: &Reply<'_>) -> Result<Option<ContentRange>, Failure> {
    let stated = body.size_hint().exact();
    if head.status == StatusCode::OK {
        return Ok(stated.map(|size| ContentRange { bytes: 0..size, size: Some(size) }));
    }
    let part =
        ContentRange::of(&head.headers).ok_or_else(|| protocol_error("its 206 names no range"))?;
    match part.bytes.end - part.bytes.start {
        size if stated.is_some_and(|stated| stated != size) => Err(wrong_size(size)),
        _ => Ok(Some(part)),
    }
}

fn locate(wanted: ByteRange, part: &ContentRange) -> Result<Range<u64>, Failure> {
    wanted.in_part(part).ok_or_else(|| match part.size {
        Some(size) if wanted.within(size).is_none() => {
            Failure::permanent("the range starts past the end of the object")
        }
        _ => protocol_error("it has sent other bytes than were asked for"),
    })
}

/// Downloads a whole object of unknown size, as some proxies send it, and then slices it.
async fn of_unknown_size(
    client: &BucketClient,
    mut reply: Reply<'_>,
    wanted: ByteRange,
    meter: &Meter,
) -> Result<Item, Failure> {
    let Reply { head, body, .. } = &mut reply;
    if head.version < Version::HTTP_2 && !head.headers.contains_key(TRANSFER_ENCODING) {
        return Err(protocol_error("nothing would show if its response were cut short"));
    }
    let (mut all, mut size, start) = (Collector::new(meter, usize::MAX), 0, Instant::now());
    while let Some(piece) = next_piece(body, Size(size).bytes(), &client.options).await? {
        size += piece.len() as u64;
        if start.elapsed() > time_for(client, size) {
            return Err(too_slow(size, time_for(client, size)));
        }
        all.add(piece).await?;
    }
    let Range { start, end } = locate(wanted, &ContentRange { bytes: 0..size, size: Some(size) })?;
    let all = all.finish().await?;
    all.charge.keep();
    Ok(all.item.slice(Size(start).bytes()..Size(end).bytes()))
}

impl<'a> Download<'a> {
    async fn new(bytes: Range<u64>, meter: &'a Meter) -> Result<Self, Failure> {
        let (size, buffers) = (Size(bytes.end - bytes.start).bytes(), meter.buffers.clone());
        let (mut small, mut large, mut charge) = (Vec::new(), None, meter.charge());
        if size < LARGE {
            charge.add(size)?;
            small.reserve_exact(size);
        } else {
            large = Some(unblock(move || Draft::blank(&buffers, size)).await?);
        }
        Ok(Self { next: bytes.start, bytes, small, large, charge })
    }

    /// Reads the missing bytes from `reply`, whose body is `part`.
    async fn take(
        &mut self,
        client: &BucketClient,
        mut reply: Reply<'_>,
        part: &ContentRange,
    ) -> Result<(), Failure> {
        let mut at = part.bytes.start;
        while self.next < self.bytes.end {
            let received = Size(self.next - self.bytes.start).bytes();
            let piece = next_piece(&mut reply.body, received, &client.options).await;
            let piece = piece.map_err(|failure| failure.retry(Retry::Later))?;
            let piece = piece.ok_or_else(|| wrong_size(part.bytes.end - part.bytes.start))?;
            let [from, to] = [self.next, self.bytes.end]
                .map(|offset| Size(offset.saturating_sub(at)).bytes().min(piece.len()));
            at += piece.len() as u64;
            self.add(piece.slice(from..to)).await?;
        }
        Ok(())
    }

    async fn add(&mut self, piece: Bytes) -> Result<(), Failure> {
        let at = Size(self.next - self.bytes.start).bytes();
        self.next += piece.len() as u64;
        match self.large.take() {
            Some(mut draft) => {
                let may_block = draft.may_block(0);
                let fill = move || draft.fill(&piece, at).map(|()| draft);
                self.large = Some(disk::unblock_if(may_block, fill).await?);
            }
            None => self.small.extend_from_slice(&piece),
        }
        Ok(())
    }

    async fn finish(self) -> Result<Item, Failure> {
        self.charge.keep();
        match self.large {
            Some(draft) => Ok(disk::finish(draft).await?),
            None => Ok(Item::new(self.small)),
        }
    }
}

fn time_for(client: &BucketClient, size: u64) -> Duration {
    client.options.timeout.saturating_add(Duration::from_secs(size / SLOWEST))
}

fn too_slow(size: u64, limit: Duration) -> Failure {
    let (size, limit) = (Size(size), Span(limit));
    Failure::timed_out(format!("its {size} did not arrive within {limit} (--http-timeout)"))
}

fn wrong_size(size: u64) -> Failure {
    Failure::failed(format!("the server did not send the {size} bytes that it announced"))
}
