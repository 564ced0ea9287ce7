//! `dandelion serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{self, PathBuf};
use std::time::Duration;
use std::{io, process};

use clap::ValueHint;
use dandelion_cluster::Cluster;
use dandelion_data::file::{self, MAX_TEXT};
use dandelion_data::text::decode;
use dandelion_data::units::{Size, Span};
use dandelion_dispatcher::Builder;
use dandelion_dispatcher::io::HttpOptions;
use dandelion_dispatcher::limits::MAX_TIMEOUT;
use dandelion_dispatcher::reference::AnySharding;
use dandelion_server::{Server, Tls, preload};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::app::{App, Options};
use crate::cluster::{ClusterFlags, announce};
use crate::engines::{EngineFlags, positive, runtime};
use crate::failure::{Failure, Result};
use crate::settings::default_data_dir;
use crate::telemetry::TelemetryFlags;
use crate::tenants;
use crate::terminal::say;
use crate::toml_file::TomlFile;

/// The flags. `settings` fills them in from the environment and the config file: a path there is
/// known by its `AnyPath` hint, which a `PathBuf` has by default, and a secret by `hide_env_values`.
#[derive(clap::Args)]
#[command(after_help = "Each flag can also be set by a variable (DANDELION_MAX_BODY=1GiB) or in \
    the config file (max-body = \"1GiB\").\nA flag overrides a variable, which overrides the file.")]
pub struct Args {
    /// Apps or files to register first
    #[arg(value_name = "APP", value_hint = ValueHint::AnyPath)]
    apps: Vec<PathBuf>,
    /// The address to listen on; any but loopback needs a token, and port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,
    /// Where registrations, objects and state are kept [default: $XDG_STATE_HOME/dandelion, ~/.local/state/dandelion]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    engines: EngineFlags,
    /// The bearer token that requests must carry; other users can see it here, so prefer a file
    #[arg(long, hide_env_values = true, conflicts_with = "token_file")]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// A TOML file of further tenants, each with its tokens, quotas, hosts and secrets
    #[arg(long, value_name = "FILE")]
    tenants: Option<PathBuf>,
    /// Speak TLS, with the certificate and its issuers in this PEM file
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The PEM file with the certificate's private key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Pause a call that has run this long while others wait [default: 10ms, and only for other tenants]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    time_slice: Option<Duration>,
    /// A TOML file with values for these flags
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    telemetry: TelemetryFlags,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    reference: Reference,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// The largest request body [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    max_body: Option<Size>,
    /// Open connections from clients [default: 8192]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_connections: Option<usize>,
    /// Runs under way; further ones get a 503 [default: 4096]
    #[arg(long, value_name = "N", value_parser = positive)]
    max_runs: Option<usize>,
    /// A run that would wait longer than this for an engine gets a 503 [default: 10s]
    #[arg(long, value_name = "DURATION")]
    max_wait: Option<Span>,
    /// Memory for loaded code and idle contexts [default: a sixth of the memory, up to 1GiB]
    #[arg(long, value_name = "SIZE")]
    code_budget: Option<Size>,
    /// Memory for the items of all runs together [default: a third of the memory, up to 2GiB]
    #[arg(long, value_name = "SIZE")]
    data_budget: Option<Size>,
    /// Disk for the large items that do not fit in that [default: 64GiB]
    #[arg(long, value_name = "SIZE")]
    spill_budget: Option<Size>,
    /// Disk for cached results [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    cache_budget: Option<Size>,
    /// How long a durable run is kept after it has ended [default: 7d]
    #[arg(long, value_name = "DURATION")]
    run_retention: Option<Span>,
    /// The time for one outgoing request [default: 30s]
    #[arg(long, value_name = "DURATION")]
    http_timeout: Option<Span>,
    /// The largest response to an outgoing request [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    max_response: Option<Size>,
    /// Memory, for each tenant, in which system_HTTPGet keeps responses as they allow [default: none]
    #[arg(long, value_name = "SIZE")]
    http_cache: Option<Size>,
    /// How long requests in flight may go on after SIGTERM [default: 30s]
    #[arg(long, value_name = "DURATION")]
    drain_timeout: Option<Span>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For users of the reference implementation")]
struct Reference {
    /// A JSON file of functions and compositions to register first
    #[arg(long, value_name = "FILE")]
    bin_preload_path: Option<PathBuf>,
    /// The folder beneath which /register/function may read a `local_path` [default: none]
    #[arg(long, value_name = "DIR")]
    local_path_root: Option<PathBuf>,
    /// The timeout of functions from /register/function and the preload file [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    bson_timeout: Option<Duration>,
    /// How many calls `anyEach` and `anyKeyed` make: auto (one for each engine), max or fixed:N
    #[arg(long, value_name = "MODE", default_value = "auto", value_parser = any_sharding)]
    any_sharding_mode: AnySharding,
}

impl Args {
    pub fn execute(self) -> Result {
        let telemetry = self.telemetry.start()?;
        let (mut options, data_dir) =
            (self.server_options()?, self.data_dir.clone().map_or_else(default_data_dir, Ok)?);
        let own_tenants = self.tenants.as_deref().map(TomlFile::read).transpose()?;
        let read = |file: &TomlFile| tenants::read(file, options.token.as_deref());
        let (mut tenants, builder) = (own_tenants.as_ref().map(read).transpose()?, self.builder()?);
        let load = |path: &PathBuf| {
            let app = App::load(path, &Options::default())?;
            Ok((app.build(self.engines.backend.destination())?, app))
        };
        let apps = self.apps.iter().map(load).collect::<Result<Vec<_>>>()?;
        let cluster = self.cluster.connect(&data_dir, self.limits.cache_budget)?;
        let dispatcher = match &cluster {
            None => builder.data_dir(&data_dir).build()?,
            Some(cluster) => {
                if tenants.is_none() {
                    tenants = cluster
                        .tenants()?
                        .map(|(path, text)| read(&TomlFile::of(path, text)))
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
        let scheme = if options.tls.is_some() { "https" } else { "http" };

        runtime(tokio::runtime::Builder::new_current_thread())?.block_on(async {
            let (bson_timeout, drain_timeout) = (options.bson_timeout, options.drain_timeout);
            // Bound first, so that a worker that cannot start changes no registration.
            let server = Server::bind(self.listen, dispatcher.clone(), options)?;
            if let Some(cluster) = &cluster {
                if let Some(file) = &own_tenants {
                    let path =
                        path::absolute(file.path()).map_err(Failure::reading(file.path()))?;
                    cluster.share_tenants(&path, file.text())?;
                }
                announce(cluster, &dispatcher, &server.local_addr().to_string())?;
            }
            for (built, app) in apps {
                app.register(built, &dispatcher)?;
            }
            if let Some(path) = &self.reference.bin_preload_path {
                preload(&dispatcher, path, bson_timeout)?;
            }
            let signals = Signals::catch().map_err(Failure::failed)?;
            say(format!("listening on {scheme}://{}", server.local_addr()))?;
            let (backends, data_dir) = (dispatcher.backends().join(", "), data_dir.display());
            tracing::info!(backends, %data_dir, "serving; the console is at {scheme}://{}/", server.local_addr());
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
            telemetry.flush();
            outcome
        })
    }

    fn http(&self) -> HttpOptions {
        let limits = &self.limits;
        let mut http = HttpOptions::default();
        http.timeout = limits.http_timeout.map_or(http.timeout, |span| span.0);
        http.max_response = limits.max_response.map_or(http.max_response, Size::bytes);
        http.cache = limits.http_cache.map_or(0, Size::bytes);
        http
    }

    fn builder(&self) -> Result<Builder> {
        let (limits, mut builder) = (&self.limits, self.engines.builder(self.http())?);
        builder = builder.any_sharding(self.reference.any_sharding_mode);
        builder = self.time_slice.into_iter().fold(builder, Builder::time_slice);
        builder = limits.max_runs.into_iter().fold(builder, Builder::max_runs);
        let (span, size) = (
            |span: Option<Span>| span.map(|it| it.0).into_iter(),
            |size: Option<Size>| size.map(Size::bytes).into_iter(),
        );
        builder = span(limits.max_wait).fold(builder, Builder::max_wait);
        builder = span(limits.run_retention).fold(builder, Builder::run_retention);
        builder = size(limits.code_budget).fold(builder, Builder::code_budget);
        builder = size(limits.spill_budget).fold(builder, Builder::spill_budget);
        builder = size(limits.cache_budget).fold(builder, Builder::cache_budget);
        Ok(size(limits.data_budget).fold(builder, Builder::data_budget))
    }

    fn server_options(&self) -> Result<dandelion_server::Options> {
        let limits = &self.limits;
        let mut options = dandelion_server::Options::default();
        options.token = self.token()?;
        options.tls = match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => {
                Some(Tls::from_pem_files(cert, key).map_err(Failure::invalid)?)
            }
            (None, None) => None,
            _ => return Err(Failure::invalid("TLS needs both --tls-cert and --tls-key")),
        };
        options.max_body = limits.max_body.map_or(options.max_body, Size::bytes);
        options.max_connections = limits.max_connections.unwrap_or(options.max_connections);
        options.drain_timeout = limits.drain_timeout.map_or(options.drain_timeout, |span| span.0);
        options.bson_timeout = self.reference.bson_timeout.unwrap_or(options.bson_timeout);
        options.local_path_root.clone_from(&self.reference.local_path_root);
        if let Some(root) = options.local_path_root.as_ref().filter(|root| !root.is_dir()) {
            return Err(Failure::invalid(format!(
                "{} is not a folder; give --local-path-root one that exists",
                root.display()
            )));
        }
        Ok(options)
    }

    fn token(&self) -> Result<Option<String>> {
        let Some(path) = &self.token_file else { return Ok(self.token.clone()) };
        if self.token.is_some() {
            return Err(Failure::invalid("both a token and a token file are set; keep one"));
        }
        let bytes = file::read(path, MAX_TEXT).map_err(Failure::reading(path))?;
        match decode(&bytes).as_deref().map(str::trim) {
            Ok("") | Err(_) => Err(Failure::invalid(format!(
                "{} holds no token; write one there, as a line of text",
                path.display()
            ))),
            Ok(token) => Ok(Some(token.into())),
        }
    }
}

/// The signals that stop a worker.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn catch() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    /// Waits for one. The next then ends the process.
    async fn first(mut self) {
        self.next().await;
        tracing::info!("finishing the requests in flight; signal again to stop at once");
        tokio::spawn(async move {
            self.next().await;
            process::exit(1)
        });
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

fn timeout(text: &str) -> Result<Duration, String> {
    let Span(timeout) = text.parse::<Span>().map_err(|error| error.to_string())?;
    let is_allowed = (Duration::from_millis(1)..=MAX_TIMEOUT).contains(&timeout);
    is_allowed
        .then_some(timeout)
        .ok_or(format!("it must lie between 1ms and {}", Span(MAX_TIMEOUT)))
}

fn any_sharding(text: &str) -> Result<AnySharding, String> {
    let mode = match text {
        "auto" => Some(AnySharding::Auto),
        "max" => Some(AnySharding::Max),
        _ => text.strip_prefix("fixed:").and_then(|n| n.parse().ok()).map(AnySharding::Fixed),
    };
    mode.ok_or_else(|| format!("`{text}` is not a mode; write auto, max or fixed:N, with N from 1"))
}

/// A port by itself is on loopback. Of a name's addresses, one of IPv4 is preferred.
fn address(text: &str) -> Result<SocketAddr, String> {
    let found = match text.parse::<u16>() {
        Ok(port) => ("127.0.0.1", port).to_socket_addrs(),
        Err(_) => text.to_socket_addrs(),
    };
    found.ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6)).ok_or_else(|| {
        format!("`{text}` is not an address to listen on; write one like 127.0.0.1:8080")
    })
}
