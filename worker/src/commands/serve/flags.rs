//! The flags of `dandelion serve`, and the options of the dispatcher and the server that they set.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint;
use dandelion_data::file::MAX_TEXT;
use dandelion_data::units::{Size, Span};
use dandelion_data::{decode_text, file};
use dandelion_dispatcher::Builder;
use dandelion_dispatcher::io::HttpOptions;
use dandelion_dispatcher::limits::MAX_TIMEOUT;
use dandelion_server::Tls;
use dandelion_service::{AnySharding, BuilderExt};

use super::web::WebFlags;
use crate::app::EnvironmentFlag;
use crate::cluster::ClusterFlags;
use crate::engines::EngineFlags;
use crate::failure::{Failure, Result};
use crate::telemetry::TelemetryFlags;
use crate::values::{address, positive};

/// `flag_defaults` fills these in from the environment and the config file. It knows a path by its
/// `AnyPath` hint, which a `PathBuf` has by default, and a secret by `hide_env_values`.
#[derive(clap::Args)]
#[command(after_help = "Each flag can also be set by a variable (DANDELION_MAX_BODY=1GiB) or in \
    the config file (max-body = \"1GiB\").\nA flag overrides a variable, which overrides the file.")]
pub struct Args {
    /// Apps or files to register first
    #[arg(value_name = "APP", value_hint = ValueHint::AnyPath)]
    pub(super) apps: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) environment: EnvironmentFlag,
    /// The address to listen on; any but loopback needs a token, and port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080", value_parser = address)]
    pub(super) listen: SocketAddr,
    /// Where registrations, objects and state are kept [default: $XDG_STATE_HOME/dandelion, ~/.local/state/dandelion]
    #[arg(long, value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) engines: EngineFlags,
    /// The bearer token that requests must carry; other users can see it here, so prefer a file
    #[arg(long, hide_env_values = true, conflicts_with = "token_file")]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// A TOML file of further tenants, each with its tokens, quotas, hosts and secrets
    #[arg(long, value_name = "FILE")]
    pub(super) tenants: Option<PathBuf>,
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
    pub(super) telemetry: TelemetryFlags,
    #[command(flatten)]
    web: WebFlags,
    #[command(flatten)]
    pub(super) limits: Limits,
    #[command(flatten)]
    pub(super) cluster: ClusterFlags,
    #[command(flatten)]
    pub(super) reference: Reference,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(super) struct Limits {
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
    pub(super) cache_budget: Option<Size>,
    /// Disk, for each tenant, for what functions print and the traces of failures; 0 keeps none [default: 256MiB]
    #[arg(long, value_name = "SIZE")]
    log_budget: Option<Size>,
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
pub(super) struct Reference {
    /// A JSON file of functions and compositions to register first
    #[arg(long, value_name = "FILE")]
    pub(super) bin_preload_path: Option<PathBuf>,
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
    pub(super) fn http(&self) -> HttpOptions {
        let limits = &self.limits;
        let mut http = HttpOptions::default();
        http.timeout = limits.http_timeout.map_or(http.timeout, |span| span.0);
        http.max_response = limits.max_response.map_or(http.max_response, Size::bytes);
        http.cache = limits.http_cache.map_or(0, Size::bytes);
        http
    }

    pub(super) fn builder(&self) -> Result<Builder> {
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
        builder = size(limits.log_budget).fold(builder, Builder::log_budget);
        Ok(size(limits.data_budget).fold(builder, Builder::data_budget))
    }

    pub(super) fn server_options(&self) -> Result<dandelion_server::Options> {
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
        options.web = self.web.options(options.tls.as_ref())?;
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
        let mistake = |what: String| Failure::invalid(format!("{}{what}", path.display()));
        match decode_text(&bytes).map_err(|error| mistake(format!(": {error}")))?.trim() {
            "" => Err(mistake(" holds no token; write one there, as a line of text".into())),
            token => Ok(Some(token.into())),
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
