//! The routes that register, show and remove functions, compositions and apps.

use dandelion_data::{Bytes, Item};
use dandelion_dispatcher::{Dispatcher, Error, FunctionConfig, Registered};
use http::StatusCode;

use crate::body::Body;
use crate::query::{self, Parameters};
use crate::reply::{Refusal, Reply, json};
use crate::routes::Worker;
use crate::share::Share;
use crate::wire::{
    AppBody, AppView, Apps, CompositionView, Compositions, FunctionView, Functions, config_of_query,
};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Function,
    Composition,
    App,
}

pub(crate) async fn list(
    worker: &Worker,
    kind: Kind,
    query: Option<&str>,
) -> Result<Reply, Refusal> {
    fn views<Info, View: From<Info>>(infos: Vec<Info>) -> Vec<View> {
        infos.into_iter().map(View::from).collect()
    }
    query::NONE.parse(query)?;
    let (dispatcher, share, status) = (worker.dispatcher.clone(), worker.share(), StatusCode::OK);
    let list = move || match kind {
        Kind::Function => {
            json(status, &Functions { functions: views(dispatcher.functions()) }, share)
        }
        Kind::Composition => {
            json(status, &Compositions { compositions: views(dispatcher.compositions()) }, share)
        }
        Kind::App => json(status, &Apps { apps: views(dispatcher.apps()) }, share),
    };
    Ok(worker.codings.run(list).await?)
}

pub(crate) async fn get(
    worker: &Worker,
    kind: Kind,
    name: String,
    query: Option<&str>,
) -> Result<Reply, Refusal> {
    query::NONE.parse(query)?;
    let (dispatcher, share) = (worker.dispatcher.clone(), worker.share());
    let get = move || show(&dispatcher, kind, &name, StatusCode::OK, share);
    Ok(worker.codings.run(get).await?)
}

pub(crate) async fn put(
    worker: &Worker,
    kind: Kind,
    name: String,
    query: Option<&str>,
    body: &mut Body,
) -> Result<Reply, Refusal> {
    let mut config = FunctionConfig::default();
    match kind {
        Kind::Function => config = config_of_query(query)?,
        Kind::Composition => [] = Parameters { known: [], later: &["memoize"] }.parse(query)?,
        Kind::App => [] = query::NONE.parse(query)?,
    }
    let (dispatcher, mut share) = (worker.dispatcher.clone(), worker.share());
    let bytes = body.read(&worker.options, &mut share).await?;
    let put = move || {
        let registered = match kind {
            Kind::Function => dispatcher.put_function(&name, bytes, config),
            Kind::Composition => dispatcher.put_composition(&name, bytes),
            Kind::App => {
                share.grow(parsed_size(&bytes))?;
                dispatcher.put_app(&name, AppBody::decode(&bytes)?)
            }
        };
        let status = match registered? {
            Registered::Created => StatusCode::CREATED,
            Registered::Replaced => StatusCode::OK,
        };
        share.resize(0)?;
        show(&dispatcher, kind, &name, status, share)
    };
    Ok(worker.changes.run(put).await?)
}

pub(crate) async fn delete(
    worker: &Worker,
    kind: Kind,
    name: String,
    query: Option<&str>,
) -> Result<Reply, Refusal> {
    query::NONE.parse(query)?;
    let dispatcher = worker.dispatcher.clone();
    let delete = move || match kind {
        Kind::Function => dispatcher.delete_function(&name),
        Kind::Composition => dispatcher.delete_composition(&name),
        Kind::App => dispatcher.delete_app(&name),
    };
    worker.changes.run(delete).await?;
    let mut reply = Reply::default();
    *reply.status_mut() = StatusCode::NO_CONTENT;
    Ok(reply)
}

fn show(
    dispatcher: &Dispatcher,
    kind: Kind,
    name: &str,
    status: StatusCode,
    share: Share,
) -> Result<Reply, Error> {
    match kind {
        Kind::Function => json(status, &FunctionView::from(dispatcher.function(name)?), share),
        Kind::Composition => {
            json(status, &CompositionView::from(dispatcher.composition(name)?), share)
        }
        Kind::App => json(status, &AppView::from(dispatcher.app(name)?), share),
    }
}

/// Roughly what an app's JSON takes once parsed: its strings, the binaries decoded from them, and
/// something for each value, of which there are no more than commas and opening brackets.
fn parsed_size(json: &Bytes) -> usize {
    2 * json.len() + 2 * Item::OVERHEAD * memchr::memchr3_iter(b',', b'[', b'{', json).count()
}
