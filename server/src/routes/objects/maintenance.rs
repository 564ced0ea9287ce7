//! Verifies objects against their ids, and collects the garbage.

use std::time::{Duration, Instant};

use dandelion_data::ObjectId;
use dandelion_data::units::{Span, UnitError};
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Collected, Error};
use dandelion_service::DispatcherExt;
use dandelion_store::objects::{ObjectError, Objects};
use http::StatusCode;

use crate::error::invalid;
use crate::reply::{Reply, json, small_json};
use crate::request::query::{Parameters, flag};
use crate::tenant::TenantState;
use crate::wire::{CollectedView, DamageView, MAX_PAGE, VerifiedView, parse_id};

/// By default, a collection keeps what was stored or used within this time.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);

/// After this long, a request to verify stops, and tells the client where to continue.
const MAX_CHECK_TIME: Duration = Duration::from_secs(1);

pub(super) async fn collect(tenant: &TenantState, query: Option<&str>) -> Result<Reply, Error> {
    let dispatcher = tenant.dispatcher.clone();
    let [age, is_dry] = Parameters { known: ["older_than", "dry_run"] }.parse(query)?;
    let age = age.map_or(Ok(Span(RECENT)), |text| text.parse());
    let Span(age) = age.map_err(|error: UnitError| invalid(tamed(&error.to_string())))?;
    let is_dry = flag("dry_run", is_dry.as_deref())?;
    let Collected { removed, bytes, kept, .. } = tenant
        .maintenance_pool
        .run(move || dispatcher.executor().collect_objects(age, is_dry))
        .await?;
    Ok(small_json(StatusCode::OK, &CollectedView { removed, bytes, kept }))
}

pub(super) async fn verify(
    tenant: &TenantState,
    objects: Objects,
    query: Option<&str>,
) -> Result<Reply, Error> {
    let [after] = Parameters { known: ["after"] }.parse(query)?;
    let after = after.as_deref().map(parse_id).transpose().map_err(invalid)?;
    let charge = tenant.charge();
    let verify = move || {
        let (mut view, started) = (VerifiedView::default(), Instant::now());
        let page = objects.list(after, MAX_PAGE + 1)?;
        for (index, info) in page.iter().enumerate() {
            match check(&objects, info.id, &mut view) {
                // It has been removed meanwhile.
                Ok(()) | Err(ObjectError::Unknown(_)) => {}
                Err(error) => return Err(error.into()),
            }
            if index + 1 < page.len()
                && (index + 1 == MAX_PAGE || started.elapsed() > MAX_CHECK_TIME)
            {
                view.next = Some(info.id.to_string());
                break;
            }
        }
        json(StatusCode::OK, &view, charge)
    };
    tenant.maintenance_pool.run(verify).await
}

pub(super) async fn verify_one(
    tenant: &TenantState,
    objects: Objects,
    id: ObjectId,
) -> Result<Reply, Error> {
    let verify = move || {
        let mut view = VerifiedView::default();
        check(&objects, id, &mut view)?;
        Ok(small_json(StatusCode::OK, &view))
    };
    tenant.maintenance_pool.run(verify).await
}

/// Verifies one object. Damage is recorded in `view`, and is not an error.
fn check(objects: &Objects, id: ObjectId, view: &mut VerifiedView) -> Result<(), ObjectError> {
    match objects.verify(id) {
        Err(damage @ ObjectError::Damaged { .. }) => {
            view.damaged.push(DamageView { id: id.to_string(), detail: damage.to_string() });
        }
        result => result?,
    }
    view.checked += 1;
    Ok(())
}
