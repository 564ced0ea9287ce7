//! The flags that make a worker a member of a cluster, and the connection to it.

mod sync_check;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dandelion_cluster::{Cluster, ClusterError, Options};
use dandelion_data::units::{Size, Span};
use dandelion_dispatcher::Dispatcher;
use dandelion_service::DispatcherExt;

use crate::failure::{Failure, Result};
use crate::values::positive;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The NATS servers of the cluster to join; repeat it, or separate them with commas
    #[arg(long, value_name = "URL", value_delimiter = ',', hide_env_values = true)]
    nats: Vec<String>,
    /// A .creds file, or one with the seed of an NKey
    #[arg(long, value_name = "FILE")]
    nats_credentials: Option<PathBuf>,
    /// Speak TLS to NATS, and trust the authority in this PEM file
    #[arg(long, value_name = "FILE")]
    nats_ca_cert: Option<PathBuf>,
    /// The PEM file with the certificate to show to NATS
    #[arg(long, value_name = "FILE")]
    nats_cert: Option<PathBuf>,
    /// The PEM file with its private key
    #[arg(long, value_name = "FILE")]
    nats_key: Option<PathBuf>,
    /// The servers' monitoring ports, at which to check that they sync every write [default: port 8222 of each]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    nats_monitor: Vec<String>,
    /// Start without that check; if NATS does not sync every write, a power cut can lose answered changes
    #[arg(long)]
    nats_skip_sync_check: bool,
    /// How many copies a new stream has [default: 3, or 1 on a single server]
    #[arg(long, value_name = "N", value_parser = positive)]
    nats_replicas: Option<usize>,
    /// How long this worker may be silent before others take over its runs
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = lease)]
    lease: Duration,
    /// When cut off from NATS for longer than that, go on with the code at hand, which may be out of date
    #[arg(long)]
    serve_stale: bool,
    /// Disk, for each tenant, for copies of the cluster's objects
    #[arg(long, value_name = "SIZE", default_value = "16GiB")]
    object_cache: Size,
    /// The size at which a log is replaced by a snapshot
    #[arg(long, value_name = "SIZE", default_value = "64MiB", hide = true)]
    nats_compact_at: Size,
    /// How calls are placed; `random` is there to be compared with
    #[arg(long, default_value = "nearest", value_parser = ["nearest", "random"], hide = true)]
    placement: String,
}

impl ClusterFlags {
    /// Connects to the cluster, or returns `None` without `--nats`.
    pub fn connect(
        &self,
        data_dir: &Path,
        cache_budget: Option<Size>,
    ) -> Result<Option<Arc<Cluster>>> {
        if self.nats.is_empty() {
            return Ok(None);
        } else if self.nats_cert.is_some() != self.nats_key.is_some() {
            return Err(Failure::invalid("give both --nats-cert and --nats-key, or neither"));
        }
        let options = Options {
            urls: self.nats.clone(),
            credentials: self.nats_credentials.clone(),
            ca_cert: self.nats_ca_cert.clone(),
            identity: self.nats_cert.clone().zip(self.nats_key.clone()),
            replicas: self.nats_replicas,
            lease: self.lease,
            serves_stale: self.serve_stale,
            object_cache: self.object_cache.0,
            cache_budget: cache_budget.map_or(1 << 30, |size| size.0),
            compact_at: self.nats_compact_at.0,
            places_at_random: self.placement == "random",
        };
        let check = |connection: &_| match self.nats_skip_sync_check {
            true => Ok(()),
            false => {
                sync_check::check(connection, &self.nats_monitor, self.nats_ca_cert.as_deref())
            }
        };
        Ok(Some(Cluster::connect(options, data_dir, check)?.into()))
    }
}

/// Announces this worker, which listens at `place`, to the cluster.
pub fn announce(cluster: &Cluster, dispatcher: &Dispatcher, place: &str) -> Result {
    let name = format!("{} {place}", rustix::system::uname().nodename().to_string_lossy());
    let backends = dispatcher.backends().iter().map(|it| it.to_string()).collect();
    Ok(cluster.announce(name, backends, dispatcher.executor().scheduler.slots())?)
}

impl From<ClusterError> for Failure {
    fn from(error: ClusterError) -> Self {
        Self::failed(error)
    }
}

fn lease(text: &str) -> Result<Duration, String> {
    let Span(lease) = text.parse::<Span>().map_err(|error| error.to_string())?;
    let is_allowed = (Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&lease);
    is_allowed.then_some(lease).ok_or("it must lie between 1s and 1h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_lasts_from_a_second_to_an_hour() {
        assert_eq!(lease("1s"), Ok(Duration::from_secs(1)));
        assert_eq!(lease("1h"), Ok(Duration::from_secs(3600)));
        for text in ["999ms", "3600001ms"] {
            assert!(lease(text).unwrap_err().contains("between 1s and 1h"), "{text}");
        }
    }
}
