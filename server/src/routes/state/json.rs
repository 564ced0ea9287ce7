//! `/v1/json`. An object's version is its `ETag`.

use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Error};
use dandelion_io_functions::state::field_path;
use dandelion_store::state::{Effect, Reply as Change, StateError, View, parse_json};
use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderValue, StatusCode};

use super::{Kind, Request, number};
use crate::error::invalid;
use crate::reply::{Content, HttpError, Reply, empty};

pub(super) async fn list(request: Request<'_>) -> Result<Reply, HttpError> {
    let [prefix, after, limit] = request.parameters(["prefix", "after", "limit"])?;
    let prefix: String = prefix.unwrap_or_default().chars().take(300).collect();
    let names =
        move |view: &View, after: Option<&str>, limit| view.json_names(&prefix, after, limit);
    request.page([after, limit], names, |_, name| Ok(name)).await
}

pub(super) async fn handle(mut request: Request<'_>, part: &str) -> Result<Reply, HttpError> {
    let name = request.name.clone();
    match (part, request.method) {
        ("", "GET") => {
            request.parameters([])?;
            let record = request.state.read(|view| view.json(&name)).await.map_err(Error::from)?;
            let missing = || {
                Error::new(
                    Code::NotFound,
                    format!("there is no JSON object `{}`; set it first", tamed(&name)),
                )
            };
            let record = record.ok_or_else(missing)?;
            request.charge.resize(record.data.len())?;
            let reply = Content::charged(record.data, request.charge)
                .reply(StatusCode::OK, "application/json");
            Ok(with_version(reply, record.position))
        }
        ("", "PUT" | "DELETE") => write(request).await,
        ("", _) => Err(HttpError::wrong_method("GET, HEAD, PUT, DELETE")),
        ("increment", "POST") => {
            let [field, by] = request.parameters(["field", "by"])?;
            let (path, by) =
                (field_path(&field.unwrap_or_default()), number("by", by.as_deref())?.unwrap_or(1));
            let sum = match request.change(Effect::Increment { name, path, by }).await? {
                Change::Value(sum) => sum,
                _ => "null".into(),
            };
            Ok(Content::uncharged(sum).reply(StatusCode::OK, "application/json"))
        }
        ("increment", _) => Err(HttpError::wrong_method("POST")),
        _ => Err(Kind::Json.no_part(part, "`increment`")),
    }
}

async fn write(mut request: Request<'_>) -> Result<Reply, HttpError> {
    request.parameters([])?;
    let header = |name| {
        request.head.headers.get(name).map(|it| it.to_str().unwrap_or_default().trim_matches('"'))
    };
    let version = match (header(IF_MATCH), header(IF_NONE_MATCH)) {
        (version, None) => number("If-Match", version)?,
        (None, Some("*")) => Some(0),
        _ => {
            return Err(
                invalid("give either `If-Match` with a version, or `If-None-Match: *`").into()
            );
        }
    };
    let name = request.name.clone();
    let value = match request.method {
        "PUT" => parse_json(&name, &request.bytes().await?).map_err(Error::from)?,
        _ => None,
    };
    let read = version.map(|version| (name.clone(), version)).into_iter().collect();
    let effect = request.keyed(Effect::Write { read, writes: vec![(name, value)] })?;
    match request.state.change(effect).await {
        Ok(versions) => {
            Ok(versions.numbers().iter().copied().fold(empty(StatusCode::NO_CONTENT), with_version))
        }
        Err(StateError::Stale) => {
            let detail = "the object has another version by now; read it again";
            Err(HttpError::new(StatusCode::PRECONDITION_FAILED, Code::Conflict, detail))
        }
        Err(error) => Err(Error::from(error).into()),
    }
}

fn with_version(mut reply: Reply, version: u64) -> Reply {
    reply
        .headers_mut()
        .extend(HeaderValue::try_from(format!("\"{version}\"")).map(|it| (ETAG, it)));
    reply
}
