//! The flags of the listener that serves routes.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use dandelion_server::{IpNet, Tls, WebOptions};

use crate::failure::{Failure, Result};
use crate::values::address;

#[derive(clap::Args)]
#[command(next_help_heading = "Routes")]
pub(super) struct WebFlags {
    /// The address on which the apps' routes are served, and nothing else [default: none]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    web_listen: Option<SocketAddr>,
    /// A certificate for routes, as for --tls-cert; repeat it for further hosts [default: that of --tls-cert]
    #[arg(long, value_name = "FILE")]
    web_tls_cert: Vec<PathBuf>,
    /// The private key of each of those, in the same order
    #[arg(long, value_name = "FILE")]
    web_tls_key: Vec<PathBuf>,
    /// With off, routes are served in plain HTTP even if there is a --tls-cert
    #[arg(long, value_name = "MODE", default_value = "auto", value_parser = ["auto", "off"])]
    web_tls: String,
    /// A proxy whose X-Forwarded-For, -Proto and -Host are believed; repeat it, or separate them with commas
    #[arg(long, value_name = "ADDRESS[/BITS]", value_delimiter = ',', value_parser = network)]
    web_trusted_proxy: Vec<IpNet>,
}

impl WebFlags {
    /// `inherited` is the API's certificate.
    pub fn options(&self, inherited: Option<&Tls>) -> Result<Option<WebOptions>> {
        let Self { web_tls_cert: certificates, web_tls_key: keys, .. } = self;
        let Some(address) = self.web_listen else {
            if certificates.is_empty() && keys.is_empty() && self.web_trusted_proxy.is_empty() {
                return Ok(None);
            }
            return Err(Failure::invalid("the flags for routes need an address; add --web-listen"));
        };
        if certificates.len() != keys.len() {
            return Err(Failure::invalid("TLS needs one --web-tls-key for each --web-tls-cert"));
        }
        let mut pairs = certificates.iter().zip(keys).map(|(chain, key)| (&**chain, &**key));
        let mut options = WebOptions::new(address);
        options.trusted_proxies.clone_from(&self.web_trusted_proxy);
        options.tls = match (pairs.next(), self.web_tls == "off") {
            (None, is_off) => inherited.filter(|_| !is_off).cloned(),
            (Some(first), false) => {
                Some(Tls::from_pem_pairs(first, pairs).map_err(Failure::invalid)?)
            }
            (Some(_), true) => {
                return Err(Failure::invalid(
                    "there is a --web-tls-cert, and --web-tls is off; keep one",
                ));
            }
        };
        Ok(Some(options))
    }
}

fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(|it| it.to_canonical().into())).map_err(
        |_| {
            format!(
                "`{text}` is not an address or a network; write one like 10.0.0.5 or 10.0.0.0/8"
            )
        },
    )
}
