//! Uploads an object, in parts if it is large.

use dandelion_data::{Bytes, Item};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http::header::ETAG;
use quick_xml::escape::escape;
use tokio::runtime::Handle;

use super::client::{BucketClient, Call, protocol_error};
use super::request::Request;
use super::{bare_etag, etag, xml};
use crate::client::Failure;

/// The size of a part, unless that would make more of them than S3 takes.
const PART: usize = 8 << 20;
const MAX_PARTS: usize = 10_000;
const PARTS_AT_ONCE: usize = 4;

/// A multipart upload.
#[derive(Clone)]
struct Upload {
    client: BucketClient,
    key: String,
    id: String,
}

/// Aborts a multipart upload on drop. Otherwise the server would keep its parts, and charge for
/// them.
struct Unfinished(Option<Upload>);

/// Uploads an object, and returns its address and its etag.
pub(super) async fn put(
    client: &BucketClient,
    request: &Request,
    body: &Item,
) -> Result<[Item; 2], Failure> {
    let (key, body) = (&*request.key, body.data().clone());
    let etag = match body.len() {
        ..=PART => etag(
            &client.request(Call { method: Method::PUT, key, body, ..Call::default() }).await?.0,
        ),
        _ => in_parts(client, key, body).await?,
    };
    Ok([Item::new(request.address()), Item::new(etag)])
}

async fn in_parts(client: &BucketClient, key: &str, body: Bytes) -> Result<String, Failure> {
    let start = Call { method: Method::POST, key, query: vec![("uploads", "")], ..Call::default() };
    let id =
        xml::find(&client.request(start).await?.1, ["InitiateMultipartUploadResult", "UploadId"]);
    let id = id.ok_or_else(|| protocol_error("it gives the upload no id"))?;
    let upload = Upload { client: client.clone(), key: key.into(), id };
    let mut unfinished = Unfinished(Some(upload.clone()));
    let result = upload.send(body).await;
    if result.is_err() {
        // The abort is awaited here, since a failure may end the process before a background task
        // runs.
        upload.abort().await;
    }
    unfinished.0 = None;
    result
}

impl Upload {
    fn call(&self, method: Method, body: Bytes) -> Call<'_> {
        Call {
            method,
            key: &self.key,
            query: vec![("uploadId", &self.id)],
            body,
            ..Call::default()
        }
    }

    async fn send(&self, body: Bytes) -> Result<String, Failure> {
        let size = PART.max(body.len().div_ceil(MAX_PARTS));
        let part = |index: usize| {
            self.part(index + 1, body.slice(index * size..body.len().min((index + 1) * size)))
        };
        let parts = stream::iter(0..body.len().div_ceil(size)).map(part);
        let mut parts: Vec<_> = parts.buffer_unordered(PARTS_AT_ONCE).try_collect().await?;
        parts.sort_unstable();
        let parts: String = parts.into_iter().map(|(_, element)| element).collect();
        let list = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        let (_, result) = self.client.request(self.call(Method::POST, list.into())).await?;
        let etag = xml::find(&result, ["CompleteMultipartUploadResult", "ETag"]);
        let etag = etag.ok_or_else(|| protocol_error("it does not confirm the upload"))?;
        Ok(bare_etag(&etag).into())
    }

    /// Uploads a part, and returns its number and its XML element for the completion request.
    async fn part(&self, number: usize, body: Bytes) -> Result<(usize, String), Failure> {
        let digits = number.to_string();
        let mut call = self.call(Method::PUT, body);
        call.query.push(("partNumber", &digits));
        let (head, _) = self.client.request(call).await?;
        let etag = head.headers.get(ETAG).and_then(|etag| etag.to_str().ok());
        let etag = escape(etag.ok_or_else(|| protocol_error("it gives a part no etag"))?);
        Ok((number, format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")))
    }

    /// Aborts the upload. A failure is ignored, because the original error is the one to report.
    async fn abort(self) {
        let _ = self.client.request(self.call(Method::DELETE, Bytes::new())).await;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(upload), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(upload.abort());
        }
    }
}
