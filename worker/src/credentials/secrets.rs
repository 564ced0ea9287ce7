//! A table of secrets: a tenant's, or the one in the file of `--secrets`.

use std::path::Path;

use dandelion_dispatcher::io::{Bucket, InvalidSecret, Secret};

use super::buckets;
use super::source::{CredentialTable, finish};
use crate::failure::{Failure, Result};
use crate::toml_file::{Key, TomlFile, Value};
use crate::values;

const EXAMPLE: &str = r#"secrets.NAME = { env = "VARIABLE", hosts = ["api.example.com"] }"#;

/// The secrets and the buckets in the file at `path`.
pub fn read(path: &Path) -> Result<(Vec<Secret>, Vec<Bucket>)> {
    let file = TomlFile::read(path)?;
    let (mut secrets, mut buckets) = (Vec::new(), Vec::new());
    for (key, value) in &file.parse().unwrap_or_default() {
        if key.get_ref() == "secrets" {
            secrets = of_table(&file, value);
        } else if key.get_ref() == "buckets" {
            buckets = buckets::of_table(&file, value);
        } else {
            file.complain(key.span(), "unknown key", format!("write each secret like `{EXAMPLE}`"));
        }
    }
    finish(&file)?;
    if secrets.is_empty() && buckets.is_empty() {
        let path = path.display();
        return Err(Failure::invalid(format!("{path} has no secret; write one like `{EXAMPLE}`")));
    }
    Ok((secrets, buckets))
}

pub fn of_table(file: &TomlFile, table: &Value) -> Vec<Secret> {
    let entries = file.table(table, EXAMPLE).into_iter().flatten();
    entries.filter_map(|(name, value)| secret(file, name, value)).collect()
}

fn secret(file: &TomlFile, name: &Key, value: &Value) -> Option<Secret> {
    let table = file.table(value, EXAMPLE)?;
    let secret = CredentialTable {
        noun: "secret",
        sources: &["env", "file"],
        others: &["hosts", "functions"],
    };
    let text = secret.read(file, value, table)?;
    let before = file.mistakes();
    let hosts = table.get("hosts").map(|hosts| file.list(hosts, str::parse));
    let functions = table.get("functions").map(|names| file.list(names, values::name));
    if file.mistakes() > before {
        return None;
    }
    let complain = |error: InvalidSecret| {
        let span = if error == InvalidSecret::Name { name.span() } else { value.span() };
        file.complain_with(span, &error.to_string());
    };
    let (hosts, functions) = (hosts.unwrap_or_default(), functions.unwrap_or_default());
    Secret::with_functions(name.get_ref(), &text, hosts, functions).map_err(complain).ok()
}
