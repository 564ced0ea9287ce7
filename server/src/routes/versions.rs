//! `/v1/apps/{name}/versions` and `/v1/apps/{name}/rollback`.

use dandelion_data::wording::tamed;
use http::request::Parts;
use http::{Method, StatusCode};

use crate::error::invalid;
use crate::reply::{HttpError, Reply, json};
use crate::request::idempotency;
use crate::request::query::{self, Parameters};
use crate::tenant::TenantState;
use crate::wire::History;

pub(crate) async fn list(
    tenant: &TenantState,
    app: &str,
    head: &Parts,
) -> Result<Reply, HttpError> {
    query::NONE.parse(head.uri.query())?;
    let (dispatcher, app, charge) = (tenant.dispatcher.clone(), app.to_owned(), tenant.charge());
    Ok(tenant
        .cpu_pool
        .run(move || json(StatusCode::OK, &History::from(dispatcher.history(&app)?), charge))
        .await?)
}

pub(crate) async fn roll_back(
    tenant: &TenantState,
    app: &str,
    head: &Parts,
) -> Result<Reply, HttpError> {
    if head.method != Method::POST {
        return Err(HttpError::wrong_method("POST"));
    }
    let [version] = Parameters { known: ["version"] }.parse(head.uri.query())?;
    let parse = |text: &str| {
        text.parse()
            .map_err(|_| invalid(format!("`version` is a whole number, not `{}`", tamed(text))))
    };
    let version = version.as_deref().map(parse).transpose()?;
    if version.is_none() && idempotency::key(&head.headers)?.is_some() {
        let detail = "repeating a rollback would undo it, even with an `Idempotency-Key`; give the `version` to go back to";
        return Err(invalid(detail).into());
    }
    let (dispatcher, app, charge) = (tenant.dispatcher.clone(), app.to_owned(), tenant.charge());
    let roll_back = move || {
        dispatcher.roll_back(&app, version)?;
        json(StatusCode::OK, &History::from(dispatcher.history(&app)?), charge)
    };
    Ok(tenant.registry_pool.run(roll_back).await?)
}
