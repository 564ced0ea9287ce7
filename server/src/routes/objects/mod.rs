//! The routes under `/v1/objects`.

mod download;
mod maintenance;
mod upload;

use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};
use dandelion_service::DispatcherExt;
use dandelion_store::objects::Objects;
use http::request::Parts;
use http::{Method, StatusCode};

use crate::error::invalid;
use crate::reply::{HttpError, Reply, empty, json, small_json};
use crate::request::body::Body;
use crate::request::query::{self, Parameters, page_size};
use crate::role::Role;
use crate::tenant::TenantState;
use crate::wire::{ObjectPage, ObjectView, parse_id};

/// How much of an object is read or written at a time. A transfer is charged for two such pieces.
const PIECE: usize = 256 << 10;

/// The reply for `path`, which is what follows `/v1/objects/`.
pub(crate) async fn handle(
    tenant: &TenantState,
    role: Role,
    path: &str,
    head: &Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    let (name, part) = path.split_once('/').unwrap_or((path, ""));
    let (method, query) = (&head.method, head.uri.query());
    let is_read = matches!(*method, Method::GET | Method::HEAD);
    // Any role may read by id: whoever knows an id has been given the object, or has its bytes.
    if !is_read || name.is_empty() {
        role.check_deploy()?;
    }
    let objects = tenant.dispatcher.executor().objects.clone();
    let id = || query::NONE.parse(query).and_then(|[]| parse_id(name).map_err(invalid));
    match (name, part, method) {
        ("", "", &Method::POST) => upload::store(tenant, head, body).await,
        ("", "", _) if is_read => Ok(list(tenant, objects, query).await?),
        ("", "", _) => Err(HttpError::wrong_method("GET, HEAD, POST")),
        ("gc", "", &Method::POST) => Ok(maintenance::collect(tenant, query).await?),
        ("verify", "", &Method::POST) => Ok(maintenance::verify(tenant, objects, query).await?),
        (_, "verify", &Method::POST) => Ok(maintenance::verify_one(tenant, objects, id()?).await?),
        ("gc" | "verify", "", _) | (_, "verify", _) => Err(HttpError::wrong_method("POST")),
        (_, "", _) if is_read => Ok(download::send(tenant, id()?, head).await?),
        (_, "", &Method::DELETE) => {
            let (id, dispatcher) = (id()?, tenant.dispatcher.clone());
            tenant.disk_pool.run(move || dispatcher.delete_object(id)).await?;
            Ok(empty(StatusCode::NO_CONTENT))
        }
        (_, "", _) => Err(HttpError::wrong_method("GET, HEAD, DELETE")),
        (_, "pin", &Method::PUT | &Method::DELETE) => {
            let (id, is_pinned) = (id()?, method == Method::PUT);
            let info = tenant.disk_pool.run(move || Ok(objects.pin(id, is_pinned)?)).await?;
            Ok(small_json(StatusCode::OK, &ObjectView::from(info)))
        }
        (_, "pin", _) => Err(HttpError::wrong_method("PUT, DELETE")),
        _ => {
            let detail = format!("an object has no `{}`; use `pin` or `verify`", tamed(part));
            Err(Error::new(Code::NotFound, detail).into())
        }
    }
}

async fn list(tenant: &TenantState, objects: Objects, query: Option<&str>) -> Result<Reply, Error> {
    let [after, limit] = Parameters { known: ["after", "limit"] }.parse(query)?;
    let after = after.as_deref().map(parse_id).transpose().map_err(invalid)?;
    let limit = page_size(limit.as_deref())?;
    let charge = tenant.charge();
    let list = move || {
        let mut infos = objects.list(after, limit + 1)?;
        let next = (infos.len() > limit).then(|| infos[limit - 1].id.to_string());
        infos.truncate(limit);
        let objects = infos.into_iter().map(ObjectView::from).collect();
        json(StatusCode::OK, &ObjectPage { objects, next }, charge)
    };
    tenant.disk_pool.run(list).await
}
