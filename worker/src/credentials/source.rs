//! Reads a token or a secret from the variable or file that its table names. No error message shows
//! the value.

use std::env;
use std::path::Path;

use dandelion_data::decode_text;
use dandelion_data::file::{self, MAX_TEXT};
use dandelion_data::wording::{choose_from, listed};
use toml::de::DeTable;

use crate::failure::Result;
use crate::toml_file::{TomlFile, Value};

/// The first words of the lines that an error may quote in full. Other lines are redacted.
const PUBLIC: &str = "[tenants [[tenants [secrets memory concurrency stored weight allow_host \
                      allow-host role hosts functions file [buckets region read_only read-only http_cache \
                      http-cache";

/// The keys of a table that describes a token or a secret. It has exactly one of `sources`, and at
/// least one of `others`.
pub struct CredentialTable {
    pub noun: &'static str,
    pub sources: &'static [&'static str],
    pub others: &'static [&'static str],
}

impl CredentialTable {
    /// The token or secret. `whole` is `table` with its span.
    pub fn read(&self, file: &TomlFile, whole: &Value, table: &DeTable) -> Option<String> {
        let Self { noun, sources, others } = *self;
        let keys = [sources, others].concat();
        let before = file.mistakes();
        for key in table.keys().filter(|key| !keys.contains(&&**key.get_ref())) {
            let message = format!("a {noun} has no such key");
            file.complain(key.span(), message, choose_from(key.get_ref(), &keys));
        }
        if file.mistakes() > before {
            return None;
        }
        let given: Vec<_> =
            sources.iter().filter_map(|&key| Some((key, table.get(key)?))).collect();
        let has_other = others.iter().any(|&key| table.contains_key(key));
        let (&[(source, value)], true) = (&given[..], has_other) else {
            let others = others.join("` or `");
            let message = format!("a {noun} needs `{others}`, and one place to be read from");
            file.complain(
                whole.span(),
                message,
                format!("give exactly one of {}", listed(sources)),
            );
            return None;
        };
        read_from(file, noun, source, value)
    }
}

/// Reads a credential. `source` is `env`, `file` or `value`, and `value` is what follows that key.
pub fn read_from(file: &TomlFile, noun: &str, source: &str, value: &Value) -> Option<String> {
    file.scalar(value, |text| match source {
        "env" => from_variable(text),
        "file" => from_file(&file.folder().join(text)),
        // TOML would have normalised a number, and so changed the credential.
        _ if !value.get_ref().is_str() => Err(format!("a {noun} is text; put it in quotes")),
        _ => Ok(text.into()),
    })
}

/// Fails with every mistake in `file`, with any line that may hold a credential redacted.
pub fn finish(file: &TomlFile) -> Result {
    file.finish_showing(|word| PUBLIC.split(' ').any(|public| public == word))
}

fn from_variable(name: &str) -> Result<String, String> {
    // What does not look like a variable's name may be the value, put here by mistake.
    let is_usual = name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
    let variable = if is_usual { format!("the variable {name}") } else { "this variable".into() };
    let value = env::var(name).ok().map(|value| value.trim().to_owned());
    value.filter(|value| !value.is_empty()).ok_or_else(|| {
        format!("{variable} is not set, or is empty; set it in the worker's environment")
    })
}

fn from_file(path: &Path) -> Result<String, String> {
    let bytes =
        file::read(path, MAX_TEXT).map_err(|it| format!("cannot read {}: {it}", path.display()))?;
    match decode_text(&bytes).map_err(|error| format!("{}: {error}", path.display()))?.trim() {
        "" => Err(format!("{} holds no text; write one line there", path.display())),
        text => Ok(text.into()),
    }
}
