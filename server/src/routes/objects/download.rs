//! `GET /v1/objects/{id}`: the file is read as the client takes it.

use std::ops::Range;
use std::sync::Arc;

use dandelion_data::{Bytes, Object, ObjectId};
use dandelion_dispatcher::{Code, Error};
use dandelion_service::DispatcherExt;
use dandelion_store::objects::Reader;
use futures_util::stream;
use futures_util::stream::StreamExt;
use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, ETAG, IF_NONE_MATCH, IF_RANGE, RANGE,
};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::PIECE;
use crate::blocking_pool::BlockingPool;
use crate::reply::{BodyStream, Content, HttpError, Reply, empty};
use crate::request::headers::parse_range;
use crate::tenant::TenantState;

/// Some bytes, and the reader unless they are the last. Dropping the reader early lets the object
/// be deleted as soon as the client has it.
type Piece = (Bytes, Option<Reader>);

/// Sends the `first` piece, and reads each further one on the disk pool when it is wanted.
fn stream_of(size: usize, (first, reader): Piece, disk: Arc<BlockingPool>) -> BodyStream {
    let rest = stream::try_unfold(reader, move |reader| {
        let disk = disk.clone();
        async move {
            let Some(reader) = reader else { return Ok(None) };
            disk.run(move || read(reader)).await.map(Some)
        }
    });
    BodyStream::new(size, stream::iter([Ok(first)]).chain(rest))
}

fn read(mut reader: Reader) -> Result<Piece, Error> {
    Ok((reader.read(PIECE)?, Some(reader).filter(|reader| reader.remaining() > 0)))
}

pub(super) async fn send(tenant: &TenantState, id: ObjectId, head: &Parts) -> Result<Reply, Error> {
    let objects = tenant.dispatcher.executor().objects.clone();
    let object = match objects.get_cached(id) {
        Some(object) => object,
        None => tenant.disk_pool.run(move || Ok(objects.get(id)?)).await?,
    };
    let (size, tag) = (object.size(), format!("\"{id}\""));
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let range = header(RANGE).filter(|_| header(IF_RANGE).is_none_or(|other| other == tag));
    let range = range.and_then(|text| parse_range(text, size));

    let mut reply = if header(IF_NONE_MATCH).is_some_and(|tags| tags == "*" || tags.contains(&tag))
    {
        empty(StatusCode::NOT_MODIFIED)
    } else if range.as_ref().is_some_and(Range::is_empty) {
        let detail = format!("the object has {size} bytes, and none of them lies in the range");
        let status = StatusCode::RANGE_NOT_SATISFIABLE;
        let mut reply = HttpError::new(status, Code::InvalidRequest, detail).reply();
        set(&mut reply, CONTENT_RANGE, &format!("bytes */{size}"));
        reply
    } else {
        let wanted = range.clone().unwrap_or(0..size);
        let (length, mut content) = (wanted.len(), Content::default());
        if head.method == Method::GET {
            let mut charge = tenant.charge();
            charge.resize(length.min(2 * PIECE))?;
            let first = tenant.disk_pool.run(move || read(object.reader(wanted)?)).await?;
            content = Content::charged(Bytes::new(), charge);
            content.stream = Some(stream_of(length, first, tenant.disk_pool.clone()).into());
        }
        let mut reply = content.reply(StatusCode::OK, "application/octet-stream");
        reply.headers_mut().insert(CONTENT_LENGTH, length.into());
        if let Some(Range { start, end }) = range {
            *reply.status_mut() = StatusCode::PARTIAL_CONTENT;
            set(&mut reply, CONTENT_RANGE, &format!("bytes {start}-{}/{size}", end - 1));
        }
        reply
    };
    set(&mut reply, ETAG, &tag);
    set(&mut reply, ACCEPT_RANGES, "bytes");
    Ok(reply)
}

fn set(reply: &mut Reply, name: HeaderName, value: &str) {
    reply.headers_mut().extend(HeaderValue::from_str(value).map(|value| (name, value)));
}
