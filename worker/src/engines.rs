//! What `run`, `serve` and `demo` share: setting up a dispatcher, and a runtime around it.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::PossibleValuesParser;
use dandelion_dispatcher::io::{AllowedHost, HttpOptions, IoFunction, standard};
use dandelion_dispatcher::{Builder, Dispatcher};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{self, Runtime};

use crate::app::{Destination, values};
use crate::failure::{Failure, Result};
use crate::tenants::buckets::BucketFlags;
use crate::tenants::secrets;

#[derive(clap::Args)]
pub struct BackendFlag {
    /// How functions are isolated; auto gives each the fastest backend that can hold it
    #[arg(long, default_value = "auto", value_parser = PossibleValuesParser::new(values::backends()))]
    pub backend: String,
}

impl BackendFlag {
    pub fn destination(&self) -> Destination<'_> {
        Destination::Here(&self.backend)
    }
}

#[derive(clap::Args)]
pub struct EngineFlags {
    #[command(flatten)]
    pub backend: BackendFlag,
    /// How many calls run at once [default: one for each core]
    #[arg(long, value_name = "N", value_parser = positive)]
    engines: Option<usize>,
    /// A host that compositions may fetch from; repeat it, or separate them with commas
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = host)]
    allow_host: Vec<AllowedHost>,
    /// A TOML file of the secrets that requests may name as {{secret:NAME}}, and of buckets
    #[arg(long, value_name = "FILE")]
    secrets: Option<PathBuf>,
    #[command(flatten)]
    buckets: BucketFlags,
}

impl EngineFlags {
    pub fn builder(&self, http: HttpOptions) -> Result<Builder> {
        self.builder_with(http, |all| all)
    }

    /// The same with what `replace` makes of the standard I/O functions.
    pub fn builder_with(
        &self,
        mut http: HttpOptions,
        replace: impl FnOnce(IoFunctions) -> IoFunctions,
    ) -> Result<Builder> {
        http.allow.clone_from(&self.allow_host);
        (http.secrets, http.buckets) =
            self.secrets.as_deref().map(secrets::read).transpose()?.unwrap_or_default();
        self.buckets.add_to(&mut http.buckets)?;
        let builder = builder_of(&self.backend, replace(standard(http)));
        Ok(self.engines.into_iter().fold(builder, Builder::engines))
    }
}

/// A dispatcher with the standard I/O functions.
pub fn builder(backend: &BackendFlag, http: HttpOptions) -> Builder {
    builder_of(backend, standard(http))
}

pub type IoFunctions = Vec<Arc<dyn IoFunction>>;

pub fn builder_of(backend: &BackendFlag, functions: IoFunctions) -> Builder {
    raise_descriptor_limit();
    harmful_limits().iter().for_each(|limit| tracing::warn!("{limit}"));
    Dispatcher::builder().backend(&backend.backend).io_functions(functions)
}

/// Room for the default number of connections, in and out.
const DESCRIPTORS: i32 = 16_384;

/// Gives the new limit, or `None` if there is none. The usual 1024 is soon spent on connections.
pub fn raise_descriptor_limit() -> Option<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let limit = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .map_or(current, |()| maximum);
    // Once there are threads, each doubling of the table of descriptors stalls them for milliseconds.
    let highest = limit
        .and_then(|limit| i32::try_from(limit).ok())
        .map_or(DESCRIPTORS, |limit| limit.min(DESCRIPTORS))
        - 1;
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest));
    limit
}

/// The resource limits in force under which a worker fails sooner or later, each with what it does.
pub fn harmful_limits() -> Vec<String> {
    let limits = [
        (
            Resource::Cpu,
            't',
            "the kernel kills the worker once it has used that much processor time",
        ),
        (Resource::Fsize, 'f', "no file can be larger, on disk or in memory"),
        (
            Resource::As,
            'v',
            "it counts addresses that are only reserved, and the worker aborts at it",
        ),
        (
            Resource::Data,
            'd',
            "it counts memory that is only reserved, and the worker aborts at it",
        ),
    ];
    let set = limits.into_iter().filter(|&(resource, ..)| getrlimit(resource).current.is_some());
    set.map(|(_, flag, harm)| format!("`ulimit -{flag}` is set: {harm}; make it `unlimited`"))
        .collect()
}

pub fn runtime(mut kind: runtime::Builder) -> Result<Runtime> {
    kind.enable_all().build().map_err(|error| {
        Failure::failed(format!(
            "cannot start a runtime: {error}; check `ulimit -n` and `ulimit -u`"
        ))
    })
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|&number| number > 0);
    number.ok_or_else(|| format!("`{text}` is not a count; write a whole number from 1 up"))
}

pub fn host(text: &str) -> Result<AllowedHost, String> {
    text.trim().parse().map_err(|error| format!("`{text}` cannot be allowed: {error}"))
}
