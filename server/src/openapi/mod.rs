//! `/openapi.json`, put together from the YAML files beside this one and the tables of settings.
//!
//! Each is a part of one OpenAPI document, but for its errors: an operation lists in `x-errors` only
//! the statuses that it has beyond those of [`errors`].

mod settings;

use std::sync::LazyLock;

use bytes::Bytes;
use dandelion_dispatcher::{Code, Error};
use http::StatusCode;
use serde_json::{Map, Value, json};

use crate::reply::{Content, HttpError, Reply};

const PARTS: [&str; 8] = [
    include_str!("common.yaml"),
    include_str!("invoke.yaml"),
    include_str!("registry.yaml"),
    include_str!("objects.yaml"),
    include_str!("state.yaml"),
    include_str!("worker.yaml"),
    include_str!("backup.yaml"),
    include_str!("bson.yaml"),
];

pub(crate) fn document() -> Reply {
    static JSON: LazyLock<Result<Bytes, String>> = LazyLock::new(|| {
        assemble().map(|it| it.to_string().into()).map_err(|error| error.to_string())
    });
    match &*JSON {
        Ok(json) => Content::uncharged(json.clone()).reply(StatusCode::OK, "application/json"),
        Err(error) => {
            let detail = format!("this build's description of the routes is not YAML: {error}");
            HttpError::from(Error::new(Code::Internal, detail)).reply()
        }
    }
}

fn assemble() -> Result<Value, serde_saphyr::Error> {
    let mut document = json!({"info": {"version": env!("CARGO_PKG_VERSION")}});
    for part in PARTS {
        merge(&mut document, serde_saphyr::from_str(part)?);
    }
    settings::add_to(&mut document);
    let paths = document["paths"].as_object_mut().into_iter().flat_map(Map::values_mut);
    let fields = paths.filter_map(Value::as_object_mut).flat_map(Map::values_mut);
    // A path's other field, `parameters`, is an array.
    for operation in fields.filter_map(Value::as_object_mut) {
        let responses = errors(operation).map(|status| {
            (status.to_string(), json!({"$ref": format!("#/components/responses/{status}")}))
        });
        let responses = responses.collect();
        operation.remove("x-errors");
        merge(operation.entry("responses").or_insert(Value::Null), responses);
    }
    Ok(document)
}

/// The statuses with which `operation` can fail.
fn errors(operation: &Map<String, Value>) -> impl Iterator<Item = u64> {
    let own = operation.get("x-errors").and_then(Value::as_array).into_iter().flatten();
    let is_public = operation.get("security") == Some(&json!([]));
    let guarded = (!is_public).then_some([400, 401, 403, 413, 500, 503]).into_iter().flatten();
    let of_body = operation.contains_key("requestBody").then_some([408, 415]).into_iter().flatten();
    own.filter_map(Value::as_u64).chain(guarded).chain(of_body)
}

fn merge(whole: &mut Value, part: Value) {
    match (whole, part) {
        (Value::Object(whole), Value::Object(part)) => {
            for (key, value) in part {
                merge(whole.entry(key).or_insert(Value::Null), value);
            }
        }
        (whole, part) => *whole = part,
    }
}
