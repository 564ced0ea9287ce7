//! `[environments.NAME]` in a manifest: settings that replace others in one environment.

use dandelion_data::wording::choose_from;
use toml::de::{DeTable, DeValue};

use crate::toml_file::{Key, TomlFile};
use crate::values;

const KEY: &str = "environments";
const EXAMPLE: &str = "[environments.NAME.functions.NAME]";

#[derive(clap::Args)]
pub struct EnvironmentFlag {
    /// Apply the manifest's [environments.NAME] on top of the rest
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    environment: Option<String>,
}

impl EnvironmentFlag {
    pub fn name(&self) -> Option<&str> {
        self.environment.as_deref()
    }
}

/// Takes the environments out of a manifest's `top` table, and merges the `chosen` one into that. Returns all their names.
pub fn apply(file: &TomlFile, top: &mut DeTable<'_>, chosen: Option<&str>) -> Vec<String> {
    let Some((key, value)) = top.remove_entry(KEY) else { return Vec::new() };
    let mut names = Vec::new();
    for (name, value) in file.table(&value, EXAMPLE).into_iter().flatten() {
        names.push(name.get_ref().to_string());
        if let Err(problem) = values::name(name.get_ref()) {
            file.complain(name.span(), problem, "");
        } else if let Some(own) =
            file.table(value, EXAMPLE).filter(|_| chosen == Some(name.get_ref()))
        {
            check_functions(file, top, own);
            merge(top, own);
        }
    }
    if let Some(chosen) = chosen.filter(|chosen| !names.iter().any(|it| it == chosen)) {
        file.complain(
            key.span(),
            format!("there is no environment `{chosen}`"),
            choose_from(chosen, &names),
        );
    }
    names
}

/// A function that only an environment names is most likely misspelt.
fn check_functions(file: &TomlFile, top: &DeTable<'_>, own: &DeTable<'_>) {
    let known = Vec::from_iter(functions_of(top).map(|name| name.get_ref().to_string()));
    for name in functions_of(own).filter(|name| !known.iter().any(|it| it == name.get_ref())) {
        let word = name.get_ref();
        file.complain(
            name.span(),
            format!("the app has no function `{word}`"),
            choose_from(word, &known),
        );
    }
}

fn functions_of<'a, 'b>(table: &'a DeTable<'b>) -> impl Iterator<Item = &'a Key<'b>> {
    table
        .get("functions")
        .and_then(|it| it.get_ref().as_table())
        .into_iter()
        .flat_map(DeTable::keys)
}

/// Tables are merged key by key. Any other value replaces the one that was there.
fn merge<'a>(base: &mut DeTable<'a>, own: &DeTable<'a>) {
    for (key, value) in own {
        match (base.get_mut(key).map(|it| it.get_mut()), value.get_ref()) {
            (Some(DeValue::Table(inner)), DeValue::Table(own)) => merge(inner, own),
            _ => _ = base.insert(key.clone(), value.clone()),
        }
    }
}
