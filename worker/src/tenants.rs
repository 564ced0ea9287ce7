//! The file of `--tenants`: a table for each tenant, with its tokens, quotas, hosts and secrets.

use std::collections::HashSet;

use dandelion_data::units::Size;
use dandelion_data::wording::choose_from;
use dandelion_dispatcher::io::{AllowedHost, Bucket, HttpOptions, Secret, standard};
use dandelion_dispatcher::{Dispatcher, TenantConfig};
use dandelion_server::{HostPattern, Role, is_token};

use crate::credentials::source::{CredentialTable, finish};
use crate::credentials::{buckets, secrets};
use crate::failure::{Failure, Result};
use crate::toml_file::{Key, TomlFile, Value};
use crate::values::{self, host, positive};

const EXAMPLE: &str = "[tenants.NAME]";
const TOKEN_EXAMPLE: &str = r#"tokens = [{ role = "deploy", env = "VARIABLE" }]"#;
const KEYS: [&str; 11] = [
    "tokens",
    "memory",
    "concurrency",
    "stored",
    "log_budget",
    "weight",
    "allow_host",
    "web_hosts",
    "secrets",
    "buckets",
    "http_cache",
];
const ROLES: [(&str, Role); 2] = [("invoke", Role::Invoke), ("deploy", Role::Deploy)];
const MAX_WEIGHT: u32 = 1000;

/// A tenant's limits on outgoing requests and connections are the default tenant's, divided by
/// this.
const HTTP_LIMIT_DIVISOR: usize = 4;

pub struct Tenant {
    config: TenantConfig,
    tokens: Vec<(String, Role)>,
    allow: Vec<AllowedHost>,
    web_hosts: Vec<HostPattern>,
    secrets: Vec<Secret>,
    buckets: Vec<Bucket>,
    http_cache: Option<usize>,
}

/// The tenants in `file`, none of whose tokens may be the default tenant's.
pub fn read(file: &TomlFile, default_token: Option<&str>) -> Result<Vec<Tenant>> {
    let mut taken = default_token.into_iter().map(String::from).collect();
    let mut tenants = Vec::new();
    for (key, value) in &file.parse().unwrap_or_default() {
        match &**key.get_ref() {
            "tenants" => {
                let tables = file.table(value, EXAMPLE).into_iter().flatten();
                tenants.extend(tables.map(|(name, it)| Tenant::read(file, name, it, &mut taken)));
            }
            word if KEYS.contains(&word) => {
                let help = format!("put it below a line like `{EXAMPLE}`");
                file.complain(key.span(), format!("`{word}` belongs to a tenant"), help);
            }
            _ => file.unknown_key(key, &["tenants"]),
        }
    }
    finish(file)?;
    if tenants.is_empty() {
        let path = file.path().display();
        return Err(Failure::invalid(format!("{path} has no tenant; start one with `{EXAMPLE}`")));
    }
    Ok(tenants)
}

impl Tenant {
    /// Starts the tenant's dispatcher, which opens its data folder. `http` has the limits on
    /// outgoing requests.
    pub fn start(
        self,
        parent: &Dispatcher,
        mut http: HttpOptions,
    ) -> Result<dandelion_server::Tenant> {
        let Self { mut config, tokens, allow, web_hosts, secrets, buckets, http_cache } = self;
        (http.allow, http.secrets, http.buckets) = (allow, secrets, buckets);
        http.cache = http_cache.unwrap_or(http.cache);
        http.max_in_flight /= HTTP_LIMIT_DIVISOR;
        http.max_pooled /= HTTP_LIMIT_DIVISOR;
        config.io_functions = standard(http);
        let name = config.name.clone();
        let mut tenant = dandelion_server::Tenant::new(&name, parent.tenant(config)?);
        (tenant.tokens, tenant.web_hosts) = (tokens, web_hosts);
        Ok(tenant)
    }

    fn read(file: &TomlFile, name: &Key, table: &Value, taken: &mut HashSet<String>) -> Self {
        if let Err(problem) = values::name(name.get_ref()) {
            file.complain(name.span(), problem, "");
        }
        let mut config = TenantConfig::new(name.get_ref());
        let (mut tokens, mut allow, mut secrets, mut buckets, mut http_cache) = Default::default();
        let (mut web_hosts, before) = (Vec::new(), file.mistakes());
        for (key, value) in file.table(table, EXAMPLE).into_iter().flatten() {
            let size = || file.scalar(value, |text| text.parse().map(Size::bytes));
            match &**key.get_ref() {
                "tokens" => tokens = read_tokens(file, value, taken),
                "memory" => config.memory = file.scalar(value, memory),
                "concurrency" => config.concurrency = file.scalar(value, positive),
                "stored" => config.stored = size(),
                "log_budget" | "log-budget" => config.log_budget = size(),
                "weight" => config.weight = file.scalar(value, weight).unwrap_or(1),
                "allow_host" | "allow-host" => Vec::extend(&mut allow, file.list(value, host)),
                "web_hosts" | "web-hosts" => {
                    web_hosts.extend(file.list(value, str::parse::<HostPattern>))
                }
                "secrets" => secrets = secrets::of_table(file, value),
                "buckets" => buckets = buckets::of_table(file, value),
                "http_cache" | "http-cache" => http_cache = size(),
                _ => file.unknown_key(key, &KEYS),
            }
        }
        if Vec::is_empty(&tokens) && file.mistakes() == before {
            let message = format!("the tenant `{}` has no token", config.name);
            file.complain(name.span(), message, format!("give it one with `{TOKEN_EXAMPLE}`"));
        }
        Self { config, tokens, allow, web_hosts, secrets, buckets, http_cache }
    }
}

fn read_tokens(file: &TomlFile, list: &Value, taken: &mut HashSet<String>) -> Vec<(String, Role)> {
    let read = |value: &Value| {
        let table = file.table(value, TOKEN_EXAMPLE)?;
        let token = CredentialTable {
            noun: "token",
            sources: &["value", "env", "file"],
            others: &["role"],
        };
        let (token, role) = (token.read(file, value, table)?, table.get("role")?);
        let role = file.scalar(role, |word| {
            let role = ROLES.iter().find(|(name, _)| *name == word).map(|&(_, role)| role);
            let names = ROLES.map(|(name, _)| name);
            role.ok_or_else(|| format!("this is not a role; {}", choose_from(word, &names)))
        })?;
        if !is_token(&token) {
            let help = "a token is visible ASCII, with no spaces";
            file.complain(value.span(), "no client could send this token", help);
        } else if !taken.insert(token.clone()) {
            let help = "it is --token, or is given above; make each token different";
            file.complain(value.span(), "this token is in use already", help);
        }
        Some((token, role))
    };
    let values = list.get_ref().as_array().map_or(std::slice::from_ref(list), |all| all);
    values.iter().filter_map(read).collect()
}

/// A bare number is more likely meant as megabytes than as bytes.
fn memory(text: &str) -> Result<usize, String> {
    let (size, least) = (text.parse::<Size>().map_err(|error| error.to_string())?, Size(64 << 10));
    let too_little = || format!("no function could run in {size}; give at least {least}");
    (size >= least).then(|| size.bytes()).ok_or_else(too_little)
}

fn weight(text: &str) -> Result<u32, String> {
    let weight = text.trim().parse().ok().filter(|weight| (1..=MAX_WEIGHT).contains(weight));
    weight.ok_or_else(|| format!("`{text}` is not a weight; write 1 to {MAX_WEIGHT}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_lies_between_1_and_1000() {
        assert_eq!(["1", "1000"].map(weight), [Ok(1), Ok(1000)]);
        for text in ["0", "1001"] {
            assert!(weight(text).unwrap_err().contains("1 to 1000"), "{text}");
        }
    }
}
