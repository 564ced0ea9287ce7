//! Takes a request past the guard to whatever answers it.

use std::borrow::Cow;

use dandelion_dispatcher::{Code, Dispatcher, Error};
use http::header::X_CONTENT_TYPE_OPTIONS;
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::body::Body;
use crate::guard::{Caller, Guard};
use crate::insight::{self, Sight};
use crate::reference::{self, Registration};
use crate::registry::{self, Kind, Member};
use crate::reply::{Content, Refusal, Reply, json};
use crate::tenant::{Seat, Tenancy};
use crate::wire::PortsView;
use crate::wording::tamed;
use crate::{Options, console, invoke, objects, openapi, query, runs, state, upkeep};

/// What all connections share.
pub(crate) struct Worker {
    pub options: Options,
    guard: Guard,
    /// In the guard's order.
    tenants: Vec<Tenancy>,
    /// How many connections each tenant may have even when the server is full.
    assured: usize,
}

enum Route<'a> {
    Invoke(Cow<'a, str>),
    Ports(Cow<'a, str>),
    Insight(Sight<'a>),
    /// With what follows `/v1/objects/`.
    Objects(&'a str),
    /// Likewise.
    Runs(&'a str),
    State(state::Kind, &'a str),
    Backup,
    Verify,
    Collection(Kind),
    Member(Kind, Cow<'a, str>),
    BsonInvoke {
        is_cold: bool,
    },
    BsonRegister(Registration),
}

impl Worker {
    pub fn new(dispatcher: Dispatcher, mut options: Options) -> Self {
        let guard = Guard::new(&options);
        let others = std::mem::take(&mut options.tenants);
        let assured = match others.len() + usize::from(options.token.is_some()) {
            0 | 1 => 0,
            heard => options.max_connections.div_ceil(heard),
        };
        let others = others.into_iter().map(|tenant| (Some(tenant.name), tenant.dispatcher));
        let tenants = ([(None, dispatcher)].into_iter().chain(others))
            .map(|(name, dispatcher)| Tenancy::new(name, dispatcher, options.clone()))
            .collect();
        Self { options, guard, tenants, assured }
    }

    pub fn dispatchers(&self) -> impl Iterator<Item = Dispatcher> {
        self.tenants.iter().map(|tenant| tenant.dispatcher.clone())
    }

    /// The reply to a request on the connection that has `seat`.
    pub async fn answer(&self, head: &mut Parts, body: &mut Body, seat: &Seat) -> Reply {
        let mut reply = self.route(head, body, seat).await.unwrap_or_else(Refusal::reply);
        let nosniff = const { HeaderValue::from_static("nosniff") };
        reply.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, nosniff);
        reply
    }

    async fn route(
        &self,
        head: &mut Parts,
        body: &mut Body,
        seat: &Seat,
    ) -> Result<Reply, Refusal> {
        self.guard.check_source(head)?;
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let not_read = || Err(Refusal::wrong_method("GET, HEAD"));
        if let Some(reply) = public(head.uri.path()) {
            return if is_read { Ok(reply) } else { not_read() };
        }
        let Caller { tenant, role } = self.guard.caller(head)?;
        let tenant = &self.tenants[tenant];
        if !seat.admits(tenant, self.assured) {
            return Err(too_many_connections(self.options.max_connections).into());
        }
        let route = Route::of(head.uri.path()).ok_or_else(|| no_route(head.uri.path()))?;
        if !matches!(
            route,
            Route::Invoke(_)
                | Route::Ports(_)
                | Route::Objects(_)
                | Route::Runs(_)
                | Route::BsonInvoke { .. }
        ) {
            role.check_deploy()?;
        }
        body.interpret(&head.headers, tenant)?;
        if route.needs_current_worker() {
            tenant.dispatcher.be_current().await?;
        }
        // The rarer routes are boxed, so that they add nothing to the future of an invocation.
        let reply = match route {
            Route::Invoke(name) if head.method == Method::POST => {
                let target = role.target(&name, tenant.dispatcher.target(&name))?;
                invoke::invoke(tenant, role, target, head, body).await
            }
            Route::Invoke(_) => Err(Refusal::wrong_method("POST")),
            Route::Ports(_) | Route::Insight(_) | Route::Collection(_) if !is_read => not_read(),
            Route::Ports(name) => {
                query::NONE.parse(head.uri.query())?;
                let target = role.target(&name, tenant.dispatcher.target(&name))?;
                Ok(json(StatusCode::OK, &PortsView::of(&target), tenant.share())?)
            }
            Route::Insight(sight) => {
                Ok(Box::pin(insight::answer(tenant, &self.tenants, sight, head.uri.query()))
                    .await?)
            }
            Route::Objects(path) => Box::pin(objects::answer(tenant, role, path, head, body)).await,
            Route::Runs(path) => Box::pin(runs::answer(tenant, role, path, head)).await,
            Route::State(kind, path) => {
                Box::pin(state::answer(tenant, kind, path, head, body)).await
            }
            Route::Backup => Box::pin(upkeep::back_up(tenant, &self.tenants, head)).await,
            Route::Verify => Box::pin(upkeep::verify(tenant, &self.tenants, head)).await,
            Route::Collection(kind) => {
                Box::pin(registry::list(tenant, kind, head.uri.query())).await
            }
            Route::Member(kind, name) => {
                Box::pin(Member::new(tenant, kind, &name).answer(tenant, head, body)).await
            }
            Route::BsonInvoke { is_cold } => {
                reference::invoke(tenant, role, is_cold, head, body).await
            }
            Route::BsonRegister(registration) => {
                Box::pin(reference::register(tenant, registration, body)).await
            }
        };
        reply.map_err(|refusal| refusal.shown_to(role))
    }
}

impl<'a> Route<'a> {
    /// Whether it looks up names or objects, which in a cluster may have changed elsewhere.
    fn needs_current_worker(&self) -> bool {
        match self {
            Self::Insight(sight) => matches!(sight, Sight::Graph(_)),
            Self::Runs(_) | Self::State(..) => false,
            _ => true,
        }
    }

    fn of(path: &'a str) -> Option<Self> {
        let Some(rest) = path.strip_prefix("/v1/") else {
            return match path {
                "/metrics" => Some(Self::Insight(Sight::Metrics)),
                "/register/function" => Some(Self::BsonRegister(Registration::Function)),
                "/register/composition" => Some(Self::BsonRegister(Registration::Composition)),
                _ if path.starts_with("/hot/") => Some(Self::BsonInvoke { is_cold: false }),
                _ => path.starts_with("/cold/").then_some(Self::BsonInvoke { is_cold: true }),
            };
        };
        let (collection, name) = rest.split_once('/').unwrap_or((rest, ""));
        match collection {
            "objects" => return Some(Self::Objects(name)),
            "runs" => return Some(Self::Runs(name)),
            "books" => return Some(Self::State(state::Kind::Book, name)),
            "json" => return Some(Self::State(state::Kind::Json, name)),
            "queues" => return Some(Self::State(state::Kind::Queue, name)),
            _ if name.contains('/') => return None,
            "backup" if name.is_empty() => return Some(Self::Backup),
            "verify" if name.is_empty() => return Some(Self::Verify),
            "usage" if name.is_empty() => return Some(Self::Insight(Sight::Usage)),
            "cluster" if name.is_empty() => return Some(Self::Insight(Sight::Cluster)),
            "traces" if name.is_empty() => return Some(Self::Insight(Sight::Traces)),
            "traces" => return Some(Self::Insight(Sight::Trace(name))),
            "graphs" if !name.is_empty() => return Some(Self::Insight(Sight::Graph(name))),
            _ => {}
        }
        let name = (!name.is_empty()).then(|| percent_decode_str(name).decode_utf8_lossy());
        let kind = match collection {
            "invoke" => return name.map(Self::Invoke),
            "ports" => return name.map(Self::Ports),
            "functions" => Kind::Function,
            "compositions" => Kind::Composition,
            "apps" => Kind::App,
            _ => return None,
        };
        Some(name.map_or(Self::Collection(kind), |name| Self::Member(kind, name)))
    }
}

/// What anybody may see. It takes no place, as a busy worker must not be restarted for being busy.
fn public(path: &str) -> Option<Reply> {
    match path {
        _ if path.starts_with("/v1/") => None,
        "/healthz" => {
            Some(Content::free("ok\n").reply(StatusCode::OK, "text/plain; charset=utf-8"))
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
