//! `/register/function` and `/register/composition`.

use dandelion_abi::layout::MAX_SETS;
use dandelion_data::{Item, Set};
use dandelion_dispatcher::Error;
use dandelion_service::reference;
use http::StatusCode;

use super::function::Function;
use super::local_path;
use super::value::Value;
use crate::charge::Charge;
use crate::options::Options;
use crate::reply::{Content, HttpError, Reply};
use crate::request::body::Body;
use crate::tenant::TenantState;

#[derive(Clone, Copy)]
pub(super) enum Registration {
    Function,
    Composition,
}

impl Registration {
    pub fn of_path(path: &str) -> Option<Self> {
        match path {
            "/register/function" => Some(Self::Function),
            "/register/composition" => Some(Self::Composition),
            _ => None,
        }
    }
}

pub(super) async fn handle(
    tenant: &TenantState,
    registration: Registration,
    body: &mut Body,
) -> Result<Reply, HttpError> {
    let mut charge = tenant.charge();
    let bytes = body.read(&tenant.options, &mut charge).await?;
    let (dispatcher, mut options) = (tenant.dispatcher.clone(), tenant.options.clone());
    // Only the operator may read the worker's own files.
    options.local_path_root.take_if(|_| !tenant.is_operator());
    let change = move || {
        let request = Value::of_body(&bytes)?;
        match registration {
            Registration::Function => {
                // What is copied out of the body is no longer than it.
                charge.grow(bytes.len())?;
                let function = function(&request, &options, &mut charge)?;
                function.register(&dispatcher, options.bson_timeout)
            }
            Registration::Composition => {
                reference::register(&dispatcher, request.fields(["composition"])?[0].text()?)
            }
        }
    };
    tenant.registry_pool.run(change).await?;
    Ok(Content::uncharged("Function registered").reply(StatusCode::OK, "text/plain; charset=utf-8"))
}

/// `engine_type` is not read, since the binary says what it is for.
fn function(request: &Value, options: &Options, charge: &mut Charge) -> Result<Function, Error> {
    let [name, context_size, binary, local_path, inputs, outputs, min_set_bytes] =
        request.fields([
            "name",
            "context_size",
            "binary",
            "local_path",
            "input_sets",
            "output_sets",
            "min_set_bytes",
        ])?;
    Ok(Function {
        name: name.text()?.into(),
        context_size: context_size.number(usize::MAX)?,
        inputs: for_each_set(&inputs, |input| {
            let [name, items] = input.pair("the set's name, and null or its items")?;
            let items = items.given().map(|items| static_items(items, charge)).transpose()?;
            Ok((name.text()?.into(), items))
        })?,
        outputs: for_each_set(&outputs, |name| Ok(name.text()?.into()))?,
        min_set_bytes: match min_set_bytes.given() {
            Some(sizes) => for_each_set(sizes, |size| size.number(usize::MAX))?,
            None => Vec::new(),
        },
        binary: match local_path.given() {
            Some(path) => local_path::read(path.text()?, options, charge)?.into(),
            None => binary.bytes()?.into(),
        },
    })
}

/// Reads the elements of `array`, stopping as soon as there are too many.
fn for_each_set<T>(
    array: &Value,
    mut read: impl FnMut(&Value) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    array.elements()?.take(MAX_SETS + 1).map(|element| read(&element?)).collect()
}

fn static_items(items: &Value, charge: &mut Charge) -> Result<Set, Error> {
    let read = |item: Result<Value, Error>| {
        let item = item?;
        let [name, data] = item.pair("the item's name and its bytes")?;
        charge.grow(Item::OVERHEAD)?;
        Ok(Item::new(data.bytes()?).with_name(name.text()?).with_key(0))
    };
    items.elements()?.map(read).collect()
}
