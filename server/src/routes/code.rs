//! `/v1/code`: binaries and layers, which are sent once and ahead of the deployments that name them.

use dandelion_registry::Upload;
use dandelion_service::DispatcherExt;
use http::request::Parts;
use http::{Method, StatusCode};

use super::registry::parsed_size;
use crate::reply::{HttpError, Reply, empty, json};
use crate::request::body::Body;
use crate::request::query;
use crate::tenant::TenantState;
use crate::wire::{Hashes, decode_json, parse_hash};

/// How much of a body is written at a time.
const PIECE: usize = 256 << 10;

/// An upload that is dropped on another thread, since removing a large file takes long.
struct Arriving(Option<Upload>);

impl Drop for Arriving {
    fn drop(&mut self) {
        if let Some(upload) = self.0.take() {
            blocking::unblock(move || drop(upload)).detach();
        }
    }
}

/// `name` is `missing`, or a hash.
pub(crate) async fn handle(
    tenant: &TenantState,
    name: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    query::NONE.parse(head.uri.query())?;
    match (name, &head.method) {
        ("missing", &Method::POST) => missing(tenant, body).await,
        ("missing", _) => Err(HttpError::wrong_method("POST")),
        (_, &Method::PUT) => store(tenant, name, body).await,
        _ => Err(HttpError::wrong_method("PUT")),
    }
}

async fn missing(tenant: &TenantState, body: &mut Body) -> Result<Reply, HttpError> {
    let (registry, mut charge) = (tenant.dispatcher.executor().registry.clone(), tenant.charge());
    let bytes = body.read(&tenant.options, &mut charge).await?;
    let answer = move || {
        charge.grow(parsed_size(&bytes))?;
        let Hashes { hashes } = decode_json(&bytes, "the hashes")?;
        let hashes: Vec<_> = hashes.iter().map(|it| parse_hash(it)).collect::<Result<_, _>>()?;
        let hashes = registry.missing(&hashes).iter().map(ToString::to_string).collect();
        charge.resize(0)?;
        json(StatusCode::OK, &Hashes { hashes }, charge)
    };
    Ok(tenant.registry_pool.run(answer).await?)
}

/// The body goes to disk as it arrives, so `--max-body` does not apply.
async fn store(tenant: &TenantState, hash: &str, body: &mut Body) -> Result<Reply, HttpError> {
    let (hash, mut charge) = (parse_hash(hash)?, tenant.charge());
    let (registry, declared) = (tenant.dispatcher.executor().registry.clone(), body.declared());
    // Space is reserved before the first poll of the body, because that sends `100 Continue`.
    let begin = move || Ok(Arriving(Some(registry.upload(hash, declared)?)));
    let mut upload = tenant.disk_pool.run(begin).await?;
    let (mut piece, mut read) = (Vec::new(), 0);
    loop {
        let more = body.piece(read, &tenant.options).await?;
        let is_last = more.is_none();
        let more = more.unwrap_or_default();
        charge.resize(piece.len() + more.len())?;
        piece.extend_from_slice(&more);
        read += more.len();
        if is_last || piece.len() >= PIECE {
            let write = move || {
                upload.0.iter_mut().try_for_each(|upload| upload.append(&piece))?;
                upload.0.take_if(|_| is_last).map_or(Ok(()), Upload::finish)?;
                piece.clear();
                Ok((upload, piece))
            };
            (upload, piece) = tenant.disk_pool.run(write).await?;
        }
        if is_last {
            return Ok(empty(StatusCode::NO_CONTENT));
        }
    }
}
