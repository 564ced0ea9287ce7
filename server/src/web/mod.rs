//! The web listener, which serves the routes of apps and nothing else.
//!
//! 1. `origin` works out the client and the host, which decides the tenant, and `path` spells the path
//!    as routes do.
//! 2. The tenant's table gives the route. Its token is checked here, and its `limits` next.
//! 3. Either `files` answers, or `inputs` are made of the request (`message`), the target runs, and its
//!    outputs become a `response`. Whatever stops that is a `refusal`. For a `lambda` function, both
//!    are JSON.
//! 4. `cors` and `compress` amend the reply.
//!
//! Callers here are strangers. No text of an [`Error`] reaches one without a token.

mod compress;
mod cors;
mod files;
mod inputs;
mod lambda;
mod limits;
mod message;
mod origin;
mod path;
mod placeholders;
mod refusal;
mod response;

use std::net::IpAddr;
use std::sync::Arc;

use dandelion_dispatcher::{Error, Target};
use dandelion_executor::RunSpec;
use dandelion_registry::Catalog;
use dandelion_registry::routes::{Found, Route, RouteTable};
use dandelion_service::{DispatcherExt, TargetExt};
use futures_util::FutureExt;
use http::header::{ALLOW, CACHE_CONTROL, UPGRADE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};

use crate::auth::Authenticator;
use crate::connection_slot::ConnectionSlot;
use crate::hosts::Hosts;
use crate::options::WebOptions;
use crate::reply::{Reply, small_json};
use crate::request::body::Body;
use crate::request::headers::{members, traced};
use crate::role::Role;
use crate::tenant::TenantState;
use limits::Limits;
use origin::Origin;
use refusal::Refusal;

/// The state that all web connections share.
pub(crate) struct Web {
    pub options: WebOptions,
    authenticator: Arc<Authenticator>,
    hosts: Arc<Hosts>,
    /// Each is indexed by the tenant.
    tenants: Arc<[TenantState]>,
    limits: Vec<Limits>,
    /// How many connections each tenant may have even when the listener is full.
    guaranteed_connections: usize,
}

/// A request whose route has been found.
struct Visit<'a> {
    tenant: &'a TenantState,
    origin: &'a Origin<'a>,
    found: Found<'a>,
    /// The role of its token, once that has been checked for a private route.
    role: Option<Role>,
}

impl Web {
    pub fn new(
        options: WebOptions,
        authenticator: Arc<Authenticator>,
        hosts: Arc<Hosts>,
        tenants: Arc<[TenantState]>,
        guaranteed_connections: usize,
    ) -> Self {
        let limits = tenants.iter().map(|_| Limits::new()).collect();
        Self { options, authenticator, hosts, tenants, limits, guaranteed_connections }
    }

    /// The reply to a request from `peer`, which came on the connection in `slot`.
    // Not an `async fn`, which would add a copy of the arguments to each request's future.
    pub fn handle(
        &self,
        head: &Parts,
        body: &mut Body,
        slot: &ConnectionSlot,
        peer: IpAddr,
    ) -> impl Future<Output = Reply> {
        self.route(head, body, slot, peer).map(|result| {
            let mut reply = result.unwrap_or_else(Refusal::reply);
            response::frame(&mut reply, head);
            reply
        })
    }

    async fn route(
        &self,
        head: &Parts,
        body: &mut Body,
        slot: &ConnectionSlot,
        peer: IpAddr,
    ) -> Result<Reply, Refusal> {
        let origin = Origin::of(head, peer, &self.options)?;
        let tenant = &self.tenants[self.hosts.owner(&origin.host)];
        if !slot.admits(&tenant.web_connections, self.guaranteed_connections) {
            return Err(Refusal::busy());
        }
        let executor = tenant.dispatcher.executor();
        if executor.peers.is_some() {
            Box::pin(executor.be_current()).await.map_err(|_| Refusal::busy())?;
        }
        let (catalog, path) = (executor.registry.catalog(), path::normalize(head.uri.path())?);
        if let Some(reply) = cors::preflight(head, &catalog.routes, &origin.host, &path) {
            return Ok(reply);
        }
        let mut visit = match catalog.routes.find(&origin.host, head.method.as_str(), &path) {
            Some(found) => Visit { tenant, origin: &origin, found, role: None },
            None => return Err(no_route(&catalog.routes, &origin.host, &path)),
        };
        let route = &**visit.found.route;
        let result = match (self.admit(&mut visit, head, &catalog.routes, &path), &route.folder) {
            (Err(refusal), _) => Err(refusal),
            (Ok(()), Some(folder)) => Box::pin(files::send(&visit, folder, head)).await,
            (Ok(()), None) => self.run(&visit, &catalog, head, body).await,
        };
        let mut reply = result.unwrap_or_else(|refusal| refusal.reply_to(&visit));
        add_cache_control(&mut reply, route);
        cors::add_headers(&mut reply, head, &route.config);
        if route.config.compress && compress::is_worthwhile(&reply) {
            Box::pin(compress::apply(&mut reply, head, tenant)).await;
        }
        Ok(reply)
    }

    /// Checks the token and the rate limits.
    fn admit(
        &self,
        visit: &mut Visit<'_>,
        head: &Parts,
        table: &RouteTable,
        path: &str,
    ) -> Result<(), Refusal> {
        let (Visit { tenant, origin, .. }, route) = (&*visit, &**visit.found.route);
        let (tenant, client) = (tenant.index, origin.client);
        if !route.config.public || path::may_be_private(table, route, origin, head, path) {
            let mut callers = self.authenticator.bearers(&head.headers);
            let caller = callers.find(|caller| caller.tenant == tenant).ok_or_else(|| {
                let text = "This needs a token; send `Authorization: Bearer TOKEN`.";
                Refusal::new(StatusCode::UNAUTHORIZED, text).with(WWW_AUTHENTICATE, "Bearer")
            })?;
            visit.role = Some(caller.role);
        }
        let mut protocols = members(&head.headers, &UPGRADE);
        if head.method == Method::CONNECT
            || protocols.any(|it| it.eq_ignore_ascii_case(b"websocket"))
        {
            let text = "WebSockets and tunnels are not supported: each request gets one whole \
                        response. Poll with ordinary requests instead.";
            return Err(Refusal::new(StatusCode::NOT_IMPLEMENTED, text));
        }
        self.limits[tenant].admit(route, client)
    }

    async fn run(
        &self,
        visit: &Visit<'_>,
        catalog: &Arc<Catalog>,
        head: &Parts,
        body: &mut Body,
    ) -> Result<Reply, Refusal> {
        let (target, mut charge) = (visit.target(catalog, head)?, visit.tenant.charge());
        let sets =
            inputs::read(visit, &target, head, body, &self.authenticator, &mut charge).await?;
        if visit.found.route.config.is_async {
            // The inputs stay on the charge until they are on disk.
            let id = Box::pin(visit.tenant.dispatcher.durable().start(target.spec(), sets, None))
                .await?;
            return Ok(small_json(
                StatusCode::ACCEPTED,
                &serde_json::json!({"id": id.to_string()}),
            ));
        }
        charge.resize(0)?;
        // If the client goes away, this future is dropped, which stops the run.
        let outcome = target.run(sets).await?;
        // If the run has had effects, a failure now must not become a 503, which invites a retry.
        let blame = |error: Error| error.after_effects(outcome.has_effects());
        Ok(response::of(visit.tenant, &target, &outcome, charge).await.map_err(blame)?)
    }
}

impl Visit<'_> {
    fn target(&self, catalog: &Arc<Catalog>, head: &Parts) -> Result<Target, Error> {
        let name = self.found.route.config.to.as_deref().unwrap_or_default();
        let target = Target::new(&self.tenant.dispatcher, RunSpec::named(catalog.clone(), name)?);
        // A stranger must not decide which runs are traced.
        Ok(if self.role.is_some() { traced(target, &head.headers) } else { target })
    }
}

fn no_route(table: &RouteTable, host: &str, path: &str) -> Refusal {
    let methods = Vec::from_iter(table.methods(host, path));
    match methods[..] {
        [] => Refusal::of(StatusCode::NOT_FOUND),
        _ => Refusal::of(StatusCode::METHOD_NOT_ALLOWED).with(ALLOW, &methods.join(", ")),
    }
}

fn add_cache_control(reply: &mut Reply, route: &Route) {
    // A file may be kept, but not used without asking whether it has changed.
    let of_files = if route.config.public { "no-cache" } else { "private, no-cache" };
    let value = route.config.cache_control.as_deref().or(route.folder.as_ref().map(|_| of_files));
    if let Some(Ok(value)) = value.map(HeaderValue::from_str)
        && (reply.status().is_success() || reply.status() == StatusCode::NOT_MODIFIED)
    {
        reply.headers_mut().entry(CACHE_CONTROL).or_insert(value);
    }
}
