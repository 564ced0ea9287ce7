//! `dandelion serve`: builds a dispatcher for each tenant, and serves them until a signal comes.

mod flags;
mod signals;
mod web;

use std::path;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dandelion_cluster::Cluster;
use dandelion_dispatcher::Dispatcher;
use dandelion_server::{Server, reference};
use dandelion_service::BuilderExt;
use futures_util::future::OptionFuture;

pub use self::flags::Args;
use self::signals::Signals;
use crate::app::{App, Options};
use crate::cluster::announce;
use crate::failure::{Failure, Result};
use crate::files::default_data_dir;
use crate::runtime::runtime;
use crate::tenants;
use crate::terminal::say;
use crate::toml_file::TomlFile;

impl Args {
    pub fn execute(self) -> Result {
        let telemetry = self.telemetry.start()?;

        // All that the user wrote is read and built first, so that a mistake changes no data.
        let mut options = self.server_options()?;
        let data_dir = self.data_dir.clone().map_or_else(default_data_dir, Ok)?;
        let tenants_file = self.tenants.as_deref().map(TomlFile::read).transpose()?;
        let read_tenants = |file: &TomlFile| tenants::read(file, options.token.as_deref());
        let mut tenants = tenants_file.as_ref().map(read_tenants).transpose()?;
        let builder = self.builder()?;
        let load = |path: &PathBuf| {
            let app = App::load(
                path,
                &Options { environment: self.environment.name(), ..Options::default() },
            )?;
            Ok((app.build(self.engines.backend.destination())?, app))
        };
        let apps = self.apps.iter().map(load).collect::<Result<Vec<_>>>()?;

        // The default tenant's dispatcher owns the engines, and the other tenants' share them.
        let cluster = self.cluster.connect(&data_dir, self.limits.cache_budget)?;
        let dispatcher = match &cluster {
            None => builder.data_dir(&data_dir).build()?,
            Some(cluster) => {
                if tenants.is_none() {
                    tenants = cluster
                        .tenants()?
                        .map(|(path, text)| read_tenants(&TomlFile::of(path, text)))
                        .transpose()?;
                }
                builder.cluster(cluster.clone(), cluster.folder().into()).build()?
            }
        };
        for tenant in tenants.into_iter().flatten() {
            options.tenants.push(tenant.start(&dispatcher, self.http())?);
        }
        telemetry.watch("", &dispatcher);
        options.tenants.iter().for_each(|tenant| telemetry.watch(&tenant.name, &tenant.dispatcher));
        let scheme_of = |is_secure| if is_secure { "https" } else { "http" };
        let web_scheme = scheme_of(options.web.as_ref().is_some_and(|web| web.tls.is_some()));
        let (scheme, has_token) = (scheme_of(options.tls.is_some()), options.token.is_some());

        runtime(tokio::runtime::Builder::new_current_thread())?.block_on(async {
            let (bson_timeout, drain_timeout) = (options.bson_timeout, options.drain_timeout);
            // Bound first, so that a worker that cannot start changes no registration.
            let server = Server::bind(self.listen, dispatcher.clone(), options)?;
            let address = server.local_addr();
            apps.iter().try_for_each(|(_, app)| server.check_hosts(&app.routes))?;
            if let Some(cluster) = &cluster {
                tenants_file.iter().try_for_each(|file| share_tenants(cluster, file))?;
                announce(cluster, &dispatcher, &address.to_string())?;
            }
            for (built, app) in apps {
                app.register(built, &dispatcher)?;
            }
            if let Some(path) = &self.reference.bin_preload_path {
                reference::preload(&dispatcher, path, bson_timeout)?;
            }

            let signals = Signals::catch().map_err(Failure::failed)?;
            let routes = server.web_addr().map(|it| format!("\nroutes on {web_scheme}://{it}"));
            warn_of_unreachable_routes(&dispatcher, routes.is_some(), has_token);
            say(format!("listening on {scheme}://{address}{}", routes.unwrap_or_default()))?;
            let (backends, data_dir) = (dispatcher.backends().join(", "), data_dir.display());
            tracing::info!(backends, %data_dir, "serving; the console is at {scheme}://{address}/");
            let outcome = serve_until_stopped(server, signals, cluster, drain_timeout).await;
            telemetry.flush();
            outcome
        })
    }
}

fn warn_of_unreachable_routes(dispatcher: &Dispatcher, is_listening: bool, has_token: bool) {
    for app in dispatcher.apps().iter().filter(|app| !app.routes.is_empty()) {
        let name = &app.name;
        if !is_listening {
            tracing::warn!("the routes of `{name}` are not served here; add --web-listen");
        } else if !has_token && app.routes.iter().any(|route| !route.public) {
            tracing::warn!(
                "`{name}` has private routes, and the worker has no token that they could take; add \
                 --token, or set `public = true` on them"
            );
        }
    }
}

/// Gives the cluster this worker's `--tenants`, for the workers that have none.
fn share_tenants(cluster: &Cluster, file: &TomlFile) -> Result {
    let path = path::absolute(file.path()).map_err(Failure::reading(file.path()))?;
    Ok(cluster.share_tenants(&path, file.text())?)
}

/// Serves until a signal comes or the cluster fails, and then drains and leaves the cluster.
async fn serve_until_stopped(
    server: Server,
    signals: Signals,
    cluster: Option<Arc<Cluster>>,
    drain_timeout: Duration,
) -> Result {
    let mut outcome = Ok(());
    let stop = async {
        let failure = OptionFuture::from(cluster.as_deref().map(Cluster::failure));
        tokio::select! {
            () = signals.first() => {}
            Some(failure) = failure => outcome = Err(failure.into()),
        }
        cluster.iter().for_each(|cluster| cluster.drain());
    };
    server.run(stop).await;
    if let Some(cluster) = cluster {
        let _ = tokio::task::spawn_blocking(move || cluster.leave(drain_timeout)).await;
    }
    outcome
}
