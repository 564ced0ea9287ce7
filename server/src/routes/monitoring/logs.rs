//! `GET /v1/logs`.

use std::collections::BTreeSet;
use std::time::{SystemTime, UNIX_EPOCH};

use dandelion_data::units::Span;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{AppInfo, Error};
use dandelion_executor::logs::{Query, TraceKey};
use dandelion_service::DispatcherExt;
use http::StatusCode;

use crate::error::invalid;
use crate::reply::{Reply, json};
use crate::request::query::{self, Parameters};
use crate::tenant::TenantState;
use crate::wire::{LogPage, MAX_LINES, MAX_PAGE};

pub(super) async fn read(tenant: &TenantState, query: Option<&str>) -> Result<Reply, Error> {
    let known = ["name", "trace", "text", "since", "limit", "after", "before"];
    let [name, trace, text, since, limit, after, before] = Parameters { known }.parse(query)?;
    let is_forward = after.is_some();
    if is_forward && before.is_some() {
        return Err(invalid("give `after` to read forward or `before` to read backward, not both"));
    }
    let cursor = after.or(before).map(|it| it.parse()).transpose();
    let not_an_id = |text: &str| {
        invalid(format!("`trace` is an id of 16 or 32 hexadecimal digits, not `{}`", tamed(text)))
    };
    let query = Query {
        names: name.map(|name| names_of(tenant, &name)).unwrap_or_default(),
        trace: trace.map(|it| TraceKey::parse(&it).ok_or_else(|| not_an_id(&it))).transpose()?,
        text: text.unwrap_or_default().into(),
        since: since.as_deref().map_or(Ok(0), time)?,
        limit: query::limit(limit.as_deref(), MAX_PAGE, MAX_LINES)?,
        is_forward,
        cursor: cursor
            .map_err(|()| {
                invalid("that is no cursor; give the `next` or `older` of an earlier page")
            })?
            .unwrap_or_default(),
    };
    let (page, charge) = (tenant.dispatcher.executor().read_logs(query).await?, tenant.charge());
    tenant.cpu_pool.run(move || json(StatusCode::OK, &LogPage::of(page, is_forward), charge)).await
}

/// `name`, and the parts of the app that is called so. It need not be registered, as lines outlast their functions.
fn names_of(tenant: &TenantState, name: &str) -> BTreeSet<String> {
    let parts = tenant
        .dispatcher
        .app(name)
        .map(|AppInfo { functions, compositions, .. }| [functions, compositions]);
    parts.into_iter().flatten().flatten().chain([name.into()]).collect()
}

/// In nanoseconds since 1970.
fn time(text: &str) -> Result<u64, Error> {
    let ago = text
        .parse()
        .ok()
        .map(|Span(span)| SystemTime::now().checked_sub(span).unwrap_or(UNIX_EPOCH));
    let time = ago.or_else(|| humantime::parse_rfc3339_weak(text).ok()).ok_or_else(|| {
        invalid(format!("`since` is a duration like `1h`, or a time in UTC like `2030-01-31T09:00:00Z`, not `{}`", tamed(text)))
    })?;
    Ok(time
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos()
        .try_into()
        .unwrap_or(u64::MAX))
}
