//! The flags that configure a dispatcher, for the commands that start one.

use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::PossibleValuesParser;
use dandelion_dispatcher::io::{AllowedHost, HttpOptions, IoFunction, standard};
use dandelion_dispatcher::{Builder, Dispatcher};
use dandelion_registry::settings::backend_names;

use crate::app::Destination;
use crate::credentials::buckets::BucketFlags;
use crate::credentials::secrets;
use crate::failure::Result;
use crate::resource_limits::{harmful_limits, raise_descriptor_limit};
use crate::values::{host, positive};

#[derive(clap::Args)]
pub struct BackendFlag {
    /// How functions are isolated; auto gives each the fastest backend that can hold it
    #[arg(long, default_value = "auto", value_parser = PossibleValuesParser::new(backend_names()))]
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
    /// A host that compositions and functions may fetch from; repeat it, or separate them with commas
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

    /// Like [`Self::builder`], but `replace` may substitute the standard I/O functions.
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
    dandelion_buffers::limit_free_heap();
    harmful_limits().iter().for_each(|limit| tracing::warn!("{limit}"));
    Dispatcher::builder().backend(&backend.backend).io_functions(functions)
}
