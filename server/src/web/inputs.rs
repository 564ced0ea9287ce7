//! Makes a target's inputs of a request.

use std::borrow::Cow;

use bytes::Bytes;
use dandelion_buffers::Draft;
use dandelion_data::{Item, Outputs, Set};
use dandelion_dispatcher::{Error, Shape, Target};
use dandelion_registry::routes::{BODY, Found, PATH_PARAMETERS, REQUEST};
use dandelion_service::{DispatcherExt, TargetExt};
use http::StatusCode;
use http::header::TRANSFER_ENCODING;
use http::request::Parts;
use percent_encoding::{percent_decode, percent_decode_str};

use super::refusal::Refusal;
use super::{Visit, lambda, message, placeholders};
use crate::auth::Authenticator;
use crate::charge::Charge;
use crate::reply::HttpError;
use crate::request::body::Body;
use crate::request::headers::members;
use crate::tenant::TenantState;

/// A program's standard input gets the body too, as under CGI.
const STDIN: &str = "stdin";

/// A set for each of the target's inputs, in their order and of their shapes. `charge` covers them.
pub(super) async fn read(
    visit: &Visit<'_>,
    target: &Target,
    head: &Parts,
    body: &mut Body,
    authenticator: &Authenticator,
    charge: &mut Charge,
) -> Result<Outputs, Refusal> {
    let tenant = visit.tenant;
    let wants = |name| target.inputs().iter().any(|port| port.name == name);
    if body.exact_size().is_none() {
        check_framing(head)?;
    }
    let has_token = || authenticator.bearers(&head.headers).next().is_some();
    if lambda::applies_to(target) {
        let event = lambda::event(visit, target, head, body, has_token(), charge);
        let sets = Outputs::from_iter([Set::from(Box::pin(event).await?)]);
        return refuse_placeholders(&sets, target, tenant).await.map(|()| sets);
    }
    let (request, content) = if wants(REQUEST) {
        let text = message::begin(head, visit.origin, has_token());
        let (request, start) = read_request(tenant, text, head, body, charge).await?;
        let content = (wants(BODY) || wants(STDIN)).then(|| request.slice(start..usize::MAX));
        (Some(request), content)
    } else if wants(BODY) || wants(STDIN) {
        (None, Some(body.read_item(tenant, charge).await?))
    } else {
        (None, None)
    };

    let mut sets = Outputs::new();
    for port in target.inputs() {
        let in_path = || visit.found.parameters().find(|(name, _)| *name == port.name);
        let set = match &*port.name {
            REQUEST => request.clone().map(Set::from).unwrap_or_default(),
            PATH_PARAMETERS => path_parameters(&visit.found).into(),
            name => match in_path() {
                Some((_, text)) => Item::new(Vec::from_iter(percent_decode_str(text))).into(),
                None if matches!(name, BODY | STDIN) => {
                    content.clone().map(Set::from).unwrap_or_default()
                }
                None => query_values(head.uri.query().unwrap_or_default(), name),
            },
        };
        if port.shape == Shape::Item && set.len() != 1 {
            let text = format!("The query must have the parameter `{}`, once.", port.name);
            return Err(Refusal::new(StatusCode::BAD_REQUEST, text));
        }
        sets.push(set);
    }
    refuse_placeholders(&sets, target, tenant).await.map(|()| sets)
}

pub(super) async fn refuse_placeholders(
    sets: &[Set],
    target: &Target,
    tenant: &TenantState,
) -> Result<(), Refusal> {
    let entry = &target.spec().entry;
    let may_call = entry.composition().is_some() || !entry.callees().is_empty();
    if may_call && tenant.can_send_secrets {
        Box::pin(placeholders::refuse_in(sets, tenant)).await?;
    }
    Ok(())
}

/// hyper removes only the chunking, so any other transfer coding would pass for the body.
fn check_framing(head: &Parts) -> Result<(), Refusal> {
    match members(&head.headers, &TRANSFER_ENCODING).all(|it| it.eq_ignore_ascii_case(b"chunked")) {
        true => Ok(()),
        false => Err(Refusal::new(
            StatusCode::NOT_IMPLEMENTED,
            "Only `chunked` is supported as a Transfer-Encoding.",
        )),
    }
}

/// The whole request, whose head begins with `text`, and where its body starts.
async fn read_request(
    tenant: &TenantState,
    mut text: Vec<u8>,
    head: &Parts,
    body: &mut Body,
    charge: &mut Charge,
) -> Result<(Item, usize), HttpError> {
    let Some(size) = body.exact_size() else {
        return Box::pin(read_chunked(tenant, text, head, body, charge)).await;
    };
    message::finish(&mut text, head, size);
    let start = text.len();
    Ok((body.read_item_after(text, tenant, charge).await?, start))
}

/// The head must state the body's size, so the body is copied once that is known.
async fn read_chunked(
    tenant: &TenantState,
    mut text: Vec<u8>,
    head: &Parts,
    body: &mut Body,
    charge: &mut Charge,
) -> Result<(Item, usize), HttpError> {
    let content = body.read_item(tenant, charge).await?;
    message::finish(&mut text, head, content.size());
    let start = text.len();
    Ok((concatenate(tenant, vec![text.into(), content.data().clone()]).await?, start))
}

/// One item with all the `pieces`.
pub(super) async fn concatenate(tenant: &TenantState, pieces: Vec<Bytes>) -> Result<Item, Error> {
    let (size, charge) = (pieces.iter().map(Bytes::len).sum(), tenant.charge());
    let mut draft = Draft::new(&tenant.dispatcher.executor().buffers, size);
    let copy = move || {
        let copied = pieces.iter().try_for_each(|piece| draft.append(piece));
        copied.and_then(|()| draft.finish()).map_err(|error| charge.no_room(error))
    };
    tenant.cpu_pool.run_sized(size, copy).await
}

fn path_parameters(found: &Found<'_>) -> Item {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into();
    let pairs = found.parameters().map(|(name, text)| (name.into(), decoded(text)));
    Item::new(serde_json::Value::Object(pairs.collect()).to_string())
}

/// An item for each time that `name` is in the query. Values stay bytes, whether or not they are UTF-8.
fn query_values(query: &str, name: &str) -> Set {
    let decode =
        |text: &str| Cow::from(percent_decode(text.replace('+', " ").as_bytes())).into_owned();
    let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let is_named = |key: &str| key == name || key.contains('%') && decode(key) == name.as_bytes();
    Vec::from_iter(pairs.filter(|(key, _)| is_named(key)).map(|it| Item::new(decode(it.1)))).into()
}
