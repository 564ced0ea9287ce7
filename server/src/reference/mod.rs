//! The interface of the reference implementation: its BSON routes, and its preload file.
//!
//! This module is an adapter on top of the rest of the server, which knows nothing of it:
//! [`Server::bind`](crate::Server::bind) only hands its routes to the router.
//! `docs/guides/migrating.md` describes them. A body is one BSON document, whatever the method and
//! the content type say.

mod function;
mod invoke;
mod local_path;
mod preload;
mod register;
mod reply;
mod value;

use futures_util::future::BoxFuture;
use http::request::Parts;

use crate::reply::{HttpError, Reply};
use crate::request::body::Body;
use crate::role::Role;
use crate::router::Extension;
use crate::tenant::TenantState;
pub use preload::preload;
use register::Registration;

/// `/hot/*`, `/cold/*`, `/register/function` and `/register/composition`.
pub(crate) struct Routes;

impl Extension for Routes {
    fn required_role(&self, path: &str) -> Option<Role> {
        match Registration::of_path(path) {
            Some(_) => Some(Role::Deploy),
            None => (path.starts_with("/hot/") || is_cold(path)).then_some(Role::Invoke),
        }
    }

    fn handle<'a>(
        &self,
        tenant: &'a TenantState,
        role: Role,
        head: &'a mut Parts,
        body: &'a mut Body,
    ) -> BoxFuture<'a, Result<Reply, HttpError>> {
        let path = head.uri.path();
        match Registration::of_path(path) {
            Some(registration) => Box::pin(register::handle(tenant, registration, body)),
            None => Box::pin(invoke::handle(tenant, role, is_cold(path), head, body)),
        }
    }
}

fn is_cold(path: &str) -> bool {
    path.starts_with("/cold/")
}
