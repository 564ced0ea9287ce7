//! The routes that register, show and remove functions, compositions and apps.

use std::sync::Arc;

use dandelion_data::{Bytes, Item};
use dandelion_dispatcher::{App, CompositionConfig, Dispatcher, Error, FunctionConfig, Registered};
use dandelion_registry::Change;
use dandelion_service::DispatcherExt;
use http::request::Parts;
use http::{Method, StatusCode};

use crate::charge::Charge;
use crate::error::invalid;
use crate::hosts::Hosts;
use crate::reply::{HttpError, Reply, empty, json};
use crate::request::body::Body;
use crate::request::query::{self, Parameters, flag};
use crate::role::Role;
use crate::tenant::TenantState;
use crate::wire::{
    ADD, AppBody, AppView, Apps, BUNDLE, CodeBody, CompositionView, Compositions, FunctionView,
    Functions, Lookup, PortsView, QuerySettings, decode_json,
};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Function,
    Composition,
    App,
}

pub(crate) async fn list(
    tenant: &TenantState,
    kind: Kind,
    query: Option<&str>,
) -> Result<Reply, HttpError> {
    fn views<Info, View: From<Info>>(infos: Vec<Info>) -> Vec<View> {
        infos.into_iter().map(View::from).collect()
    }
    query::NONE.parse(query)?;
    let (dispatcher, charge, status) = (tenant.dispatcher.clone(), tenant.charge(), StatusCode::OK);
    let list = move || match kind {
        Kind::Function => {
            json(status, &Functions { functions: views(dispatcher.functions()) }, charge)
        }
        Kind::Composition => {
            json(status, &Compositions { compositions: views(dispatcher.compositions()) }, charge)
        }
        Kind::App => json(status, &Apps { apps: views(dispatcher.apps()) }, charge),
    };
    Ok(tenant.cpu_pool.run(list).await?)
}

/// `GET /v1/ports/{name}`, which is all that a token with the role `invoke` may see of the registry.
pub(crate) fn ports(
    tenant: &TenantState,
    role: Role,
    name: &str,
    query: Option<&str>,
) -> Result<Reply, Error> {
    query::NONE.parse(query)?;
    let target = role.target(name, tenant.dispatcher.target(name))?;
    json(StatusCode::OK, &PortsView::of(&target), tenant.charge())
}

/// One function, composition or app, which need not exist.
pub(crate) struct Resource {
    dispatcher: Dispatcher,
    kind: Kind,
    name: String,
}

/// What the body of a `PUT` is, with the settings from its query.
enum Put {
    /// The flag says that the body names the code by hash.
    Function(FunctionConfig, bool),
    /// A function's binary for another machine.
    Implementation(QuerySettings<FunctionConfig>, bool),
    Composition(CompositionConfig),
    /// An app, with the index of its tenant.
    App(Arc<Hosts>, usize),
}

impl Resource {
    pub fn new(tenant: &TenantState, kind: Kind, name: &str) -> Self {
        Self { dispatcher: tenant.dispatcher.clone(), kind, name: name.into() }
    }

    pub async fn handle(
        self,
        tenant: &TenantState,
        head: &Parts,
        body: &mut Body,
    ) -> Result<Reply, HttpError> {
        let (query, mut charge) = (head.uri.query(), tenant.charge());
        let reply = match head.method {
            Method::GET | Method::HEAD => {
                query::NONE.parse(query)?;
                tenant.cpu_pool.run(move || self.show(StatusCode::OK, charge)).await
            }
            Method::PUT => {
                let put = self.parse_put(tenant, query)?;
                let bytes = body.read(&tenant.options, &mut charge).await?;
                tenant.registry_pool.run(move || self.put(put, bytes, charge)).await
            }
            Method::DELETE => {
                query::NONE.parse(query)?;
                tenant.registry_pool.run(move || self.delete()).await
            }
            _ => return Err(HttpError::wrong_method("GET, HEAD, PUT, DELETE")),
        };
        Ok(reply?)
    }

    /// Reads the query of a `PUT`.
    fn parse_put(&self, tenant: &TenantState, query: Option<&str>) -> Result<Put, Error> {
        let pairs: Vec<_> = query::pairs(query).collect();
        match self.kind {
            Kind::Function => {
                // Registration checks a function's limits, and refuses it as `invalid_function`.
                let known = [ADD, BUNDLE];
                let settings = QuerySettings::parse(&pairs, &known).map_err(invalid)?;
                let own = pairs.into_iter().filter(|(name, _)| known.contains(&&**name));
                let [add, by_hash] = Parameters { known }.pick(own)?;
                let by_hash = flag(BUNDLE, by_hash.as_deref())?;
                Ok(match flag(ADD, add.as_deref())? {
                    true => Put::Implementation(settings, by_hash),
                    false => Put::Function(settings.config, by_hash),
                })
            }
            Kind::Composition => {
                let QuerySettings { config, given } =
                    QuerySettings::parse(&pairs, &[]).map_err(invalid)?;
                given.iter().try_for_each(|it| it.check(&it.get(&config))).map_err(invalid)?;
                Ok(Put::Composition(config))
            }
            Kind::App => {
                query::NONE.parse(query).map(|[]| Put::App(tenant.hosts.clone(), tenant.index))
            }
        }
    }

    fn put(&self, put: Put, body: Bytes, mut charge: Charge) -> Result<Reply, Error> {
        let Self { dispatcher, name, .. } = self;
        let find = |hash| dispatcher.executor().registry.blob(hash);
        let lookup = &mut Lookup::new(&find);
        if matches!(put, Put::Function(_, true) | Put::Implementation(_, true) | Put::App(..)) {
            charge.grow(parsed_size(&body))?;
        }
        let registered = match put {
            Put::Function(config, false) => dispatcher.put_function(name, body, config),
            Put::Function(config, true) => {
                let (code, mut parts): (CodeBody, _) =
                    (decode_json(&body, "the bundle")?, App::default());
                let first = code.add_to(&mut parts, name, lookup)?;
                parts.add_function(name, first, config);
                dispatcher.executor().register(Change::Put(parts))
            }
            Put::Implementation(settings, by_hash) => {
                // If there is no such function, `add_implementation` gives the better error.
                if let Ok(current) = dispatcher.function(name) {
                    check_same(&settings, &current.config)?;
                }
                let bundle = match by_hash {
                    true => lookup.bundle(&decode_json(&body, "the bundle")?)?,
                    false => body.into(),
                };
                dispatcher.add_implementation(name, bundle).map(|()| Registered::Replaced)
            }
            Put::Composition(config) => dispatcher.put_composition_with(name, body, config),
            Put::App(hosts, tenant) => {
                let app = AppBody::decode(&body, lookup)?;
                hosts.check(tenant, app.routes())?;
                dispatcher.put_app(name, app)
            }
        };
        let status = match registered? {
            Registered::Created => StatusCode::CREATED,
            Registered::Replaced => StatusCode::OK,
        };
        charge.resize(0)?;
        self.show(status, charge)
    }

    fn delete(&self) -> Result<Reply, Error> {
        match self.kind {
            Kind::Function => self.dispatcher.delete_function(&self.name),
            Kind::Composition => self.dispatcher.delete_composition(&self.name),
            Kind::App => self.dispatcher.delete_app(&self.name),
        }?;
        Ok(empty(StatusCode::NO_CONTENT))
    }

    fn show(&self, status: StatusCode, charge: Charge) -> Result<Reply, Error> {
        let Self { dispatcher, kind, name } = self;
        match kind {
            Kind::Function => json(status, &FunctionView::from(dispatcher.function(name)?), charge),
            Kind::Composition => {
                json(status, &CompositionView::from(dispatcher.composition(name)?), charge)
            }
            Kind::App => json(status, &AppView::from(dispatcher.app(name)?), charge),
        }
    }
}

/// Fails if a setting was given that is not as in `current`.
fn check_same(new: &QuerySettings<FunctionConfig>, current: &FunctionConfig) -> Result<(), Error> {
    let different = new.given.iter().find(|it| it.get(&new.config) != it.get(current));
    different.map(|it| it.parameter()).map_or(Ok(()), |name| {
        Err(invalid(format!(
            "`{name}` is not as the function has it, and its implementations share their settings; \
             leave `{name}` out, or replace the whole function without `{ADD}`"
        )))
    })
}

/// Roughly what an app's JSON takes once parsed: its strings, the binaries decoded from them, and
/// something for each value, of which there are no more than commas and opening brackets.
pub(super) fn parsed_size(json: &[u8]) -> usize {
    2 * json.len() + 2 * Item::OVERHEAD * memchr::memchr3_iter(b',', b'[', b'{', json).count()
}
