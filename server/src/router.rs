//! Authenticates a request, and passes it to the handler of its path.

use std::borrow::Cow;
use std::sync::Arc;

use dandelion_data::wording::tamed;
use dandelion_dispatcher::{Code, Dispatcher, Error};
use dandelion_service::DispatcherExt;
use futures_util::future::BoxFuture;
use http::header::X_CONTENT_TYPE_OPTIONS;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::auth::{Authenticator, Caller};
use crate::connection_slot::ConnectionSlot;
use crate::hosts::Hosts;
use crate::options::Options;
use crate::reply::{Content, HttpError, Reply};
use crate::request::body::Body;
use crate::role::Role;
use crate::routes::registry::{Kind, Resource};
use crate::routes::{backup, code, invoke, monitoring, objects, registry, runs, state, versions};
use crate::tenant::TenantState;
use crate::web::Web;
use crate::{console, openapi};

/// The state that all connections share.
pub(crate) struct Router {
    pub options: Options,
    /// Serves the other listener, if there is one.
    pub web: Option<Web>,
    authenticator: Arc<Authenticator>,
    /// Indexed by [`Caller::tenant`].
    tenants: Arc<[TenantState]>,
    /// How many connections each tenant may have even when the server is full.
    guaranteed_connections: usize,
    extension: Box<dyn Extension>,
}

/// Routes outside `/v1`, which the router authenticates and serves without knowing what they do.
pub(crate) trait Extension: Send + Sync {
    /// The role that `path` requires, or `None` if it is not one of these routes.
    fn required_role(&self, path: &str) -> Option<Role>;

    /// Handles a request whose caller has that role.
    fn handle<'a>(
        &self,
        tenant: &'a TenantState,
        role: Role,
        head: &'a mut Parts,
        body: &'a mut Body,
    ) -> BoxFuture<'a, Result<Reply, HttpError>>;
}

/// A parsed path. Each string is a name, or else the rest of the path.
enum Route<'a> {
    Invoke(Cow<'a, str>),
    Ports(Cow<'a, str>),
    Monitoring(monitoring::Route<'a>),
    Objects(&'a str),
    Runs(&'a str),
    State(state::Kind, &'a str),
    Code(&'a str),
    Backup,
    Verify,
    Collection(Kind),
    Resource(Kind, Cow<'a, str>),
    Versions(&'a str),
    Rollback(&'a str),
    /// A path of the [`Extension`], with the role that it requires.
    Extension(Role),
}

impl Router {
    pub fn new(
        dispatcher: Dispatcher,
        mut options: Options,
        hosts: Arc<Hosts>,
        extension: Box<dyn Extension>,
    ) -> Self {
        let authenticator = Arc::new(Authenticator::new(&options));
        let others = std::mem::take(&mut options.tenants);
        let guaranteed_connections = match others.len() + usize::from(options.token.is_some()) {
            0 | 1 => 0,
            tenants => options.max_connections.div_ceil(tenants),
        };
        let others = others.into_iter().map(|tenant| (Some(tenant.name), tenant.dispatcher));
        let tenants: Arc<[_]> = ([(None, dispatcher)].into_iter().chain(others).enumerate())
            .map(|(index, (name, dispatcher))| {
                TenantState::new(index, name, dispatcher, options.clone(), hosts.clone())
            })
            .collect();
        // The default tenant has public routes even without a token.
        let share = match tenants.len() {
            1 => 0,
            count => options.max_connections.div_ceil(count),
        };
        let web = (options.web.clone())
            .map(|web| Web::new(web, authenticator.clone(), hosts, tenants.clone(), share));
        Self { options, web, authenticator, tenants, guaranteed_connections, extension }
    }

    pub fn dispatchers(&self) -> impl Iterator<Item = Dispatcher> {
        self.tenants.iter().map(|tenant| tenant.dispatcher.clone())
    }

    /// The reply to a request that came on the connection in `slot`. An error becomes a reply here.
    pub async fn handle(&self, head: &mut Parts, body: &mut Body, slot: &ConnectionSlot) -> Reply {
        let mut reply = self.route(head, body, slot).await.unwrap_or_else(HttpError::reply);
        let nosniff = const { HeaderValue::from_static("nosniff") };
        reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, nosniff);
        reply
    }

    async fn route(
        &self,
        head: &mut Parts,
        body: &mut Body,
        slot: &ConnectionSlot,
    ) -> Result<Reply, HttpError> {
        self.authenticator.check_origin(head)?;
        let path = head.uri.path();
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let read_only = || Err(HttpError::wrong_method("GET, HEAD"));
        if let Some(reply) = public(path) {
            return if is_read { Ok(reply) } else { read_only() };
        }

        let Caller { tenant, role } = self.authenticator.caller(head)?;
        let tenant = &self.tenants[tenant];
        if !slot.admits(&tenant.connections, self.guaranteed_connections) {
            return Err(too_many_connections(self.options.max_connections).into());
        }
        let route = Route::parse(path)
            .or_else(|| self.extension.required_role(path).map(Route::Extension))
            .ok_or_else(|| no_route(path))?;
        if route.required_role() == Role::Deploy {
            role.check_deploy()?;
        }
        body.interpret(&head.headers, tenant)?;
        if route.reads_replicated_data() {
            tenant.dispatcher.executor().be_current().await?;
        }

        // The rarer routes are boxed, so that they add nothing to the future of an invocation.
        let (query, all) = (head.uri.query(), &*self.tenants);
        let reply = match route {
            Route::Invoke(name) if head.method == Method::POST => {
                let target = role.target(&name, tenant.dispatcher.target(&name))?;
                invoke::handle(tenant, role, target, head, body).await
            }
            Route::Invoke(_) => Err(HttpError::wrong_method("POST")),
            Route::Ports(_) | Route::Monitoring(_) | Route::Collection(_) | Route::Versions(_)
                if !is_read =>
            {
                read_only()
            }
            Route::Ports(name) => Ok(registry::ports(tenant, role, &name, query)?),
            Route::Monitoring(route) => {
                Ok(Box::pin(monitoring::handle(tenant, all, route, query)).await?)
            }
            Route::Objects(path) => Box::pin(objects::handle(tenant, role, path, head, body)).await,
            Route::Runs(path) => Box::pin(runs::handle(tenant, role, path, head, body)).await,
            Route::State(kind, path) => {
                Box::pin(state::handle(tenant, kind, path, head, body)).await
            }
            Route::Code(name) => Box::pin(code::handle(tenant, name, head, body)).await,
            Route::Backup => Box::pin(backup::back_up(tenant, all, head)).await,
            Route::Verify => Box::pin(backup::verify(tenant, all, head)).await,
            Route::Collection(kind) => Box::pin(registry::list(tenant, kind, query)).await,
            Route::Resource(kind, name) => {
                Box::pin(Resource::new(tenant, kind, &name).handle(tenant, head, body)).await
            }
            Route::Versions(app) => Box::pin(versions::list(tenant, app, head)).await,
            Route::Rollback(app) => Box::pin(versions::roll_back(tenant, app, head)).await,
            Route::Extension(_) => self.extension.handle(tenant, role, head, body).await,
        };
        reply.map_err(|error| error.shown_to(role))
    }
}

impl<'a> Route<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        use monitoring::Route::{Cluster, Graph, Logs, Metrics, Trace, Traces, Usage};

        let Some(path) = path.strip_prefix("/v1/") else {
            return (path == "/metrics").then_some(Self::Monitoring(Metrics));
        };
        let (collection, rest) = path.split_once('/').unwrap_or((path, ""));
        let name = || percent_decode_str(rest).decode_utf8_lossy();
        let registry = |kind| match rest {
            "" => Self::Collection(kind),
            _ => Self::Resource(kind, name()),
        };
        Some(match (collection, rest) {
            ("objects", _) => Self::Objects(rest),
            ("runs", _) => Self::Runs(rest),
            ("books", _) => Self::State(state::Kind::Book, rest),
            ("json", _) => Self::State(state::Kind::Json, rest),
            ("queues", _) => Self::State(state::Kind::Queue, rest),
            ("apps", _) if let Some(app) = rest.strip_suffix("/versions") => Self::Versions(app),
            ("apps", _) if let Some(app) = rest.strip_suffix("/rollback") => Self::Rollback(app),
            _ if rest.contains('/') => return None,
            ("invoke" | "ports" | "graphs" | "code", "") => return None,
            ("code", _) => Self::Code(rest),
            ("invoke", _) => Self::Invoke(name()),
            ("ports", _) => Self::Ports(name()),
            ("functions", _) => registry(Kind::Function),
            ("compositions", _) => registry(Kind::Composition),
            ("apps", _) => registry(Kind::App),
            ("backup", "") => Self::Backup,
            ("verify", "") => Self::Verify,
            ("usage", "") => Self::Monitoring(Usage),
            ("cluster", "") => Self::Monitoring(Cluster),
            ("logs", "") => Self::Monitoring(Logs),
            ("traces", "") => Self::Monitoring(Traces),
            ("traces", _) => Self::Monitoring(Trace(rest)),
            ("graphs", _) => Self::Monitoring(Graph(rest)),
            _ => return None,
        })
    }

    /// The least role that may use it. The handlers of objects and runs ask more of some requests.
    fn required_role(&self) -> Role {
        match self {
            Self::Invoke(_) | Self::Ports(_) | Self::Objects(_) | Self::Runs(_) => Role::Invoke,
            Self::Extension(role) => *role,
            _ => Role::Deploy,
        }
    }

    /// Whether it looks up names or objects, which another worker of a cluster may have changed.
    fn reads_replicated_data(&self) -> bool {
        match self {
            Self::Monitoring(route) => matches!(route, monitoring::Route::Graph(_)),
            Self::Runs(_) | Self::State(..) => false,
            _ => true,
        }
    }
}

/// The routes that need no token. They are exempt from the connection limit, so that a busy worker
/// does not fail its health check.
fn public(path: &str) -> Option<Reply> {
    match path {
        _ if path.starts_with("/v1/") => None,
        "/healthz" => {
            Some(Content::uncharged("ok\n").reply(StatusCode::OK, "text/plain; charset=utf-8"))
        }
        "/openapi.json" => Some(openapi::document()),
        _ => console::asset(path),
    }
}

fn no_route(path: &str) -> Error {
    let detail = format!(
        "there is no route `{}`; use /v1/invoke/NAME, /v1/functions, /v1/compositions or another that \
         /openapi.json lists",
        tamed(path)
    );
    Error::new(Code::NotFound, detail)
}

fn too_many_connections(limit: usize) -> Error {
    let detail = format!(
        "{limit} connections are open, which is the limit; try again shortly, or raise \
         --max-connections"
    );
    Error::new(Code::Overloaded, detail)
}
