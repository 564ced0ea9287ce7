//! `/hot/*` and `/cold/*`.
//!
//! The data of an item is a slice of the body, and is copied only into the function's context.

use dandelion_data::{Bytes, Item, Set};
use dandelion_dispatcher::{Dispatcher, Error, Target};
use dandelion_service::reference::Identifier;
use dandelion_service::{TargetExt, reference};
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use http::request::Parts;

use super::reply;
use super::value::Value;
use crate::blocking_pool::SMALL;
use crate::charge::Charge;
use crate::error::invalid;
use crate::reply::{Content, HttpError, Reply, recycled_headers};
use crate::request::body::Body;
use crate::request::idempotency;
use crate::role::Role;
use crate::tenant::TenantState;

/// Roughly how many times its text an inline composition takes once it is checked.
const GRAPH_FACTOR: usize = 32;

/// A decoded request, with its target.
struct Call {
    target: Target,
    is_inline: bool,
    /// The inputs by position, each with its identifier. There may be fewer than the target has.
    inputs: Vec<(String, Set)>,
    /// The memory that the request holds in addition to its items.
    overhead: usize,
    charge: Charge,
}

pub(super) async fn handle(
    tenant: &TenantState,
    role: Role,
    is_cold: bool,
    head: &mut Parts,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    let (key, mut charge) = (idempotency::key(&head.headers)?, tenant.charge());
    let bytes = body.read(&tenant.options, &mut charge).await?;
    let is_cheap_to_decode = bytes.len() <= SMALL
        && Value::of_body(&bytes)?.fields(["composition"])?[0].given().is_none();
    let Call { target, is_inline, mut inputs, overhead, mut charge } = if is_cheap_to_decode {
        Call::decode(&tenant.dispatcher, role, bytes, charge)?
    } else {
        let dispatcher = tenant.dispatcher.clone();
        Box::pin(tenant.cpu_pool.run(move || Call::decode(&dispatcher, role, bytes, charge)))
            .await?
    };
    let target = target.cold(is_cold);
    let sets = inputs.iter_mut().map(|(_, set)| std::mem::take(set));
    let sets = target.inputs().iter().map(|port| &port.name).zip(sets);
    let outcome = match key {
        None => {
            // The run charges the items itself, but they keep the rest of the body alive too.
            charge.resize(overhead)?;
            target.invoke(sets).await?
        }
        Some(_) if is_cold || is_inline => {
            return Err(idempotency::unsupported(
                "that is neither cold nor of an inline composition",
            )
            .into());
        }
        Some(key) => Box::pin(idempotency::invoke(&target, sets, key, None, &mut charge)).await?,
    };

    // The run released its outputs' charge when it ended.
    let weight = outcome.outputs().map(|(_, set)| set.weight()).sum();
    let has_effects = outcome.has_effects();
    let blame = |error: Error| error.after_effects(has_effects);
    charge.grow(weight).map_err(blame)?;
    let longest = inputs.iter().map(|(identifier, _)| identifier.len()).max().unwrap_or(0);
    let bytes: usize = outcome.outputs().flat_map(|(_, set)| set).map(Item::size).sum();
    let size = bytes.max(weight) + longest * target.outputs().len();
    let encode = move || {
        let identifier = |output| match reference::identifier(&target, output) {
            Identifier::Label(label) => label,
            Identifier::OfInput(input) => inputs.get(input).map_or("", |(given, _)| given),
        };
        let sets = outcome.outputs().enumerate().filter(|(_, (_, set))| !set.is_empty());
        let sets: Vec<_> = sets.map(|(output, (_, set))| (identifier(output), set)).collect();
        Ok(Content::charged(reply::encode(&sets, &mut charge)?, charge))
    };
    let content =
        if size <= SMALL { encode() } else { Box::pin(tenant.cpu_pool.run(encode)).await };

    let mut reply = Reply::new(content.map_err(blame)?);
    *reply.headers_mut() = recycled_headers(head);
    let content_type = const { HeaderValue::from_static("application/bson") };
    reply.headers_mut().insert(CONTENT_TYPE, content_type);
    Ok(reply)
}

impl Call {
    fn decode(
        dispatcher: &Dispatcher,
        role: Role,
        body: Bytes,
        mut charge: Charge,
    ) -> Result<Self, Error> {
        let request = Value::of_body(&body)?;
        let [name, composition, sets] = request.fields(["name", "composition", "sets"])?;
        let mut overhead = body.len();
        let target = match (name.given(), composition.given()) {
            (Some(name), None) => {
                role.target(name.text()?, reference::target(dispatcher, name.text()?))?
            }
            (None, Some(text)) => {
                role.check_deploy()?;
                let target = reference::inline(dispatcher, text.text()?)?;
                overhead += GRAPH_FACTOR * text.text()?.len();
                target
            }
            _ => return Err(invalid("send exactly one of the fields `name` and `composition`")),
        };
        let mut inputs = Vec::with_capacity(target.inputs().len());
        for set in sets.elements()?.take(target.inputs().len()) {
            let set = set?;
            let [identifier, items] = set.fields(["identifier", "items"])?;
            let identifier = identifier.given().map_or(Ok(""), Value::text)?;
            charge.grow(identifier.len())?;
            overhead += identifier.len();
            let mut gathered = Vec::new();
            for item in items.elements()? {
                let item = item?;
                let [name, key, data] = item.fields(["identifier", "key", "data"])?;
                let (name, key, data) = (name.text()?, key.number(u32::MAX)?, data.binary()?);
                charge.grow(Item::OVERHEAD + name.len())?;
                overhead -= data.len();
                gathered.push(Item::new(body.slice_ref(data)).with_name(name).with_key(key));
            }
            inputs.push((identifier.into(), gathered.into()));
        }
        Ok(Self { target, is_inline: composition.given().is_some(), inputs, overhead, charge })
    }
}
