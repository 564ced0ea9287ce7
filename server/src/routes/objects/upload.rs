//! `POST /v1/objects`: the body goes to disk as it arrives.

use dandelion_data::Object;
use dandelion_dispatcher::Error;
use dandelion_service::DispatcherExt;
use dandelion_store::objects::Writer;
use http::header::{CONTENT_TYPE, LOCATION};
use http::request::Parts;
use http::{HeaderValue, StatusCode};

use super::PIECE;
use crate::error::invalid;
use crate::reply::{HttpError, Reply, small_json};
use crate::request::body::Body;
use crate::request::headers::has_essence;
use crate::request::query::{Parameters, flag};
use crate::tenant::TenantState;
use crate::wire::StoredView;

/// A writer that is dropped on another thread, since removing a large file takes long.
struct Upload(Option<Writer>);

impl Upload {
    /// Takes the writer out, so that one that fails is gone before its error is sent.
    fn append(&mut self, bytes: &[u8]) -> Result<Writer, Error> {
        let mut writer = self.0.take().ok_or_else(|| invalid("the upload has failed"))?;
        writer.append(bytes)?;
        Ok(writer)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(writer) = self.0.take() {
            blocking::unblock(move || drop(writer)).detach();
        }
    }
}

pub(super) async fn store(
    tenant: &TenantState,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    let [pin] = Parameters { known: ["pin"] }.parse(head.uri.query())?;
    let pin = flag("pin", pin.as_deref())?;
    if head
        .headers
        .get(CONTENT_TYPE)
        .is_some_and(|it| has_essence(it.as_bytes(), "multipart/form-data"))
    {
        let detail =
            "an object is the body itself, not a form; send it with `curl -X POST -T FILE`";
        return Err(invalid(detail).into());
    }
    let mut charge = tenant.charge();
    charge.resize(2 * PIECE)?;
    // Space is reserved before the first poll of the body, because that sends `100 Continue`.
    let (objects, declared) = (tenant.dispatcher.executor().objects.clone(), body.declared());
    let mut upload =
        tenant.disk_pool.run(move || Ok(Upload(Some(objects.writer(declared)?)))).await?;

    let (mut piece, mut read) = (Vec::new(), 0);
    while let Some(bytes) = body.piece(read, &tenant.options).await? {
        read += bytes.len();
        piece.extend_from_slice(&bytes);
        if piece.len() >= PIECE {
            let write = move || {
                upload.0 = Some(upload.append(&piece)?);
                piece.clear();
                Ok((upload, piece))
            };
            (upload, piece) = tenant.disk_pool.run(write).await?;
        }
    }
    let objects = tenant.dispatcher.executor().objects.clone();
    let finish = move || {
        let writer = upload.append(&piece)?;
        let is_new = objects.info(writer.id()).is_err();
        let id = writer.finish(pin)?.id().to_string();
        let location = HeaderValue::from_str(&format!("/v1/objects/{id}"));
        let status = if is_new { StatusCode::CREATED } else { StatusCode::OK };
        let mut reply = small_json(status, &StoredView { id, size: read });
        reply.headers_mut().extend(location.map(|location| (LOCATION, location)));
        Ok::<_, Error>(reply)
    };
    Ok(tenant.disk_pool.run(finish).await?)
}
