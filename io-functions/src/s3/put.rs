//! Uploads an object, in parts if it is large.

use dandelion_data::{Bytes, Item};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use http::header::ETAG;
use quick_xml::escape::escape;
use tokio::runtime::Handle;

use super::request::Request;
use super::store::{Call, Store, unlike_s3};
use super::{bare_etag, etag, xml};
use crate::client::Failure;

/// The size of a part, unless that would make more of them than S3 takes.
const PART: usize = 8 << 20;
const MAX_PARTS: usize = 10_000;
const PARTS_AT_ONCE: usize = 4;

/// An upload in parts.
#[derive(Clone)]
struct Upload {
    store: Store,
    key: String,
    id: String,
}

/// One whose parts the server would keep, and charge for, if it were just dropped.
struct Unfinished(Option<Upload>);

/// Its address and its etag.
pub(super) async fn put(
    store: &Store,
    request: &Request,
    body: &Item,
) -> Result<[Item; 2], Failure> {
    let (key, body) = (&*request.key, body.data().clone());
    let etag = match body.len() {
        ..=PART => {
            etag(&store.ask(Call { method: Method::PUT, key, body, ..Call::default() }).await?.0)
        }
        _ => in_parts(store, key, body).await?,
    };
    Ok([Item::new(request.address()), Item::new(etag)])
}

async fn in_parts(store: &Store, key: &str, body: Bytes) -> Result<String, Failure> {
    let start = Call { method: Method::POST, key, query: vec![("uploads", "")], ..Call::default() };
    let id = xml::find(&store.ask(start).await?.1, ["InitiateMultipartUploadResult", "UploadId"]);
    let id = id.ok_or_else(|| unlike_s3("it gives the upload no id"))?;
    let upload = Upload { store: store.clone(), key: key.into(), id };
    let mut unfinished = Unfinished(Some(upload.clone()));
    let result = upload.send(body).await;
    if result.is_err() {
        // Now, since a failure may end the process.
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
        let (_, result) = self.store.ask(self.call(Method::POST, list.into())).await?;
        let etag = xml::find(&result, ["CompleteMultipartUploadResult", "ETag"]);
        let etag = etag.ok_or_else(|| unlike_s3("it does not confirm the upload"))?;
        Ok(bare_etag(&etag).into())
    }

    /// Sends a part, and gives its number and its element in the list of all.
    async fn part(&self, number: usize, body: Bytes) -> Result<(usize, String), Failure> {
        let digits = number.to_string();
        let mut call = self.call(Method::PUT, body);
        call.query.push(("partNumber", &digits));
        let (head, _) = self.store.ask(call).await?;
        let etag = head.headers.get(ETAG).and_then(|etag| etag.to_str().ok());
        let etag = escape(etag.ok_or_else(|| unlike_s3("it gives a part no etag"))?);
        Ok((number, format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")))
    }

    /// The error that led here is the one to report.
    async fn abort(self) {
        let _ = self.store.ask(self.call(Method::DELETE, Bytes::new())).await;
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(upload), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(upload.abort());
        }
    }
}
