//! Reads an invocation's inputs from a raw body, from JSON, or from a multipart form.

use std::borrow::Cow;

use dandelion_data::Set;
use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Error, Target};
use http::header::CONTENT_TYPE;
use http::request::Parts;

use super::{multipart, objects};
use crate::charge::Charge;
use crate::error::invalid;
use crate::reply::HttpError;
use crate::request::body::Body;
use crate::request::headers::{has_essence, hosts};
use crate::tenant::TenantState;
use crate::wire::{SETS_TYPE, read_json_sets};

pub(super) enum Input {
    Raw,
    Json,
    Multipart { boundary: Vec<u8> },
}

impl Input {
    /// The form that the headers announce, if the target can take it.
    pub fn choose(target: &Target, head: &Parts) -> Result<Self, Error> {
        let content_type = head.headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        if has_essence(content_type, "multipart/form-data") {
            Ok(Self::Multipart { boundary: multipart::boundary(content_type)? })
        } else if has_essence(content_type, SETS_TYPE) {
            Ok(Self::Json)
        } else if target.inputs().len() <= 1 {
            Ok(Self::Raw)
        } else {
            Err(several_inputs(target, hosts(head).next().unwrap_or("HOST")))
        }
    }

    /// The named sets in `body`, and the charge that covers them.
    pub async fn read<'a>(
        self,
        tenant: &TenantState,
        target: &'a Target,
        body: &mut Body,
    ) -> Result<(impl Iterator<Item = (Cow<'a, str>, Set)> + use<'a>, Charge), HttpError> {
        let (mut raw, mut parsed, mut charge) = (None, Vec::new(), tenant.charge());
        match self {
            Self::Raw => {
                let item = body.read_item(tenant, &mut charge).await?;
                raw = match target.inputs().first() {
                    Some(port) => Some((port.name.as_str().into(), item.into())),
                    None if item.size() == 0 => None,
                    None => {
                        let detail = format!("`{}` has no inputs; send no body", target.name());
                        return Err(invalid(detail).into());
                    }
                };
            }
            Self::Json => (parsed, charge) = Box::pin(read_json(tenant, body, charge)).await?,
            Self::Multipart { boundary } => {
                (parsed, charge) =
                    Box::pin(multipart::read(tenant, body, &boundary, charge)).await?;
            }
        }
        if objects::are_named_in(&parsed) {
            parsed = Box::pin(objects::look_up(tenant, parsed)).await?;
        }
        Ok((
            raw.into_iter().chain(parsed.into_iter().map(|(name, set)| (name.into(), set))),
            charge,
        ))
    }
}

async fn read_json(
    tenant: &TenantState,
    body: &mut Body,
    mut charge: Charge,
) -> Result<(Vec<(String, Set)>, Charge), HttpError> {
    let json = body.read(&tenant.options, &mut charge).await?;
    let size = json.len();
    let parse = move || {
        let sets = read_json_sets(&json, &mut |bytes| charge.grow(bytes))?;
        Ok((sets, charge))
    };
    Ok(tenant.cpu_pool.run_sized(size, parse).await?)
}

fn several_inputs(target: &Target, host: &str) -> Error {
    let fields: String =
        target.inputs().iter().map(|port| format!(" -F {}=@FILE", port.name)).collect();
    let (name, count, host) = (target.name(), target.inputs().len(), tamed(host));
    invalid(format!(
        "`{name}` has {count} inputs, and a plain body can fill only one; name each, like this: \
         curl{fields} http://{host}/v1/invoke/{name}"
    ))
}
