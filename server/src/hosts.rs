//! Which tenant each host of the web listener belongs to.

use std::collections::HashMap;

use dandelion_data::wording::listed;
use dandelion_dispatcher::{Code, Error, RouteConfig};
use dandelion_registry::routes::HostPattern;

use crate::options::Tenant;

/// The hosts that the operator has given to tenants. All others are the default tenant's.
pub(crate) struct Hosts {
    /// The tenant's index by [`HostPattern::key`].
    owners: HashMap<Box<str>, usize>,
    /// Each tenant's hosts, as they were written.
    patterns: Vec<Vec<HostPattern>>,
}

impl Hosts {
    /// The error is a host that two tenants have.
    pub fn new(others: &[Tenant]) -> Result<Self, String> {
        let others = others.iter().map(|tenant| tenant.web_hosts.clone());
        let patterns: Vec<_> = [Vec::new()].into_iter().chain(others).collect();
        let mut owners = HashMap::new();
        for (tenant, hosts) in patterns.iter().enumerate() {
            for host in hosts {
                if owners.insert(host.key().into(), tenant).is_some_and(|other| other != tenant) {
                    return Err(host.as_str().into());
                }
            }
        }
        Ok(Self { owners, patterns })
    }

    /// The index of the tenant that has the closest pattern for `host`.
    #[inline]
    pub fn owner(&self, host: &str) -> usize {
        if self.owners.is_empty() {
            return 0;
        }
        HostPattern::keys_of(host).find_map(|key| self.owners.get(key)).copied().unwrap_or(0)
    }

    /// Refuses a route of `tenant` that no request could reach.
    pub fn check(&self, tenant: usize, routes: &[RouteConfig]) -> Result<(), Error> {
        let own = self.patterns.get(tenant).map_or(&[][..], Vec::as_slice);
        for route in routes {
            let host = route.host.as_deref().map(str::parse::<HostPattern>).transpose();
            let problem = match host.map_err(|problem| route.mistake(problem))? {
                _ if tenant > 0 && own.is_empty() => {
                    "this tenant has no host; ask the operator to \
                    give it one with `web_hosts` in the file of --tenants"
                        .into()
                }
                Some(host) if self.owner(host.key()) != tenant && tenant == 0 => {
                    "its host is in another tenant's `web_hosts`; choose another".into()
                }
                Some(host) if self.owner(host.key()) != tenant => format!(
                    "its host is not this tenant's, whose `web_hosts` are {}; use one of those, or \
                     ask the operator to add it",
                    listed(own.iter().map(HostPattern::as_str))
                ),
                _ => continue,
            };
            return Err(Error::new(Code::HostNotAllowed, route.mistake(problem).detail()));
        }
        Ok(())
    }
}
