//! `dandelion.toml`: an app's name, its entry, its functions, the settings of its compositions, and its routes.

use std::collections::BTreeMap;
use std::mem;

use dandelion_data::wording::choose_from;
use dandelion_dispatcher::{CompositionConfig, FunctionConfig, RouteConfig};
use dandelion_libc::bundle::{Root, is_dynamic};
use dandelion_registry::settings::{Arity, Config, Kind, Setting};
use serde_json::json;

use super::{Function, environments, routes, sources};
use crate::toml_file::{Key, TomlFile, Value};
use crate::values;

pub const FILE_NAME: &str = "dandelion.toml";

const TOP_KEYS: [&str; 6] = ["name", "main", "functions", "compositions", "routes", "environments"];
/// The keys of a function that say what it is made of. Its other keys are its settings.
const SOURCE_KEYS: [&str; 7] = ["source", "binary", "cflags", "targets", "bin", "files", "root"];
const EXAMPLE: &str = "[functions.NAME]";
const COMPOSITION_EXAMPLE: &str = "[compositions.NAME]";

/// As much of a manifest as could be read. Its mistakes are left in the file.
#[derive(Default)]
pub struct Manifest {
    pub name: Option<String>,
    pub main: Option<String>,
    pub functions: Vec<Function>,
    /// By the name of each one's file.
    pub compositions: BTreeMap<String, CompositionConfig>,
    pub routes: Vec<RouteConfig>,
    /// The names of its environments.
    pub environments: Vec<String>,
    /// Functions whose inputs and outputs may not be what the author meant.
    pub unknown_signatures: Vec<String>,
}

impl Manifest {
    /// `None` if it is too broken to tell which functions there are. `root` replaces that of each.
    pub fn read(
        file: &TomlFile,
        compositions: &[&str],
        root: Option<&Root>,
        environment: Option<&str>,
    ) -> Option<Self> {
        let (mut manifest, mut is_whole) = (Self::default(), true);
        let mut top = file.parse()?;
        manifest.environments = environments::apply(file, &mut top, environment);
        for (key, value) in &top {
            match &**key.get_ref() {
                "name" => manifest.name = file.scalar(value, values::name),
                "main" | "routes" => {}
                "environments" => {
                    file.complain(key.span(), "an environment cannot have others", "remove this")
                }
                "functions" => {
                    for (name, table) in file.table(value, EXAMPLE)? {
                        manifest.add_function(file, (name, table), compositions, root);
                    }
                }
                "compositions" => {
                    for (name, table) in
                        file.table(value, COMPOSITION_EXAMPLE).into_iter().flatten()
                    {
                        manifest.add_composition(file, name, table, compositions);
                    }
                }
                other if function_keys().contains(&other) => {
                    let help = format!("put it below a line like `{EXAMPLE}`");
                    file.complain(key.span(), format!("`{other}` belongs to a function"), help);
                }
                _ => {
                    file.unknown_key(key, &TOP_KEYS);
                    is_whole &= !value.get_ref().is_table();
                }
            }
        }
        if !is_whole {
            return None;
        }
        let functions = manifest.functions.iter().map(|function| function.name.as_str());
        let names: Vec<_> = functions.chain(compositions.iter().copied()).collect();
        let known = |name: &str| match names.contains(&name) {
            true => Ok(name.to_owned()),
            false => {
                Err(format!("the app has nothing called `{name}`; {}", choose_from(name, &names)))
            }
        };
        manifest.main = top.get("main").and_then(|value| file.scalar(value, known));
        manifest.routes =
            top.get("routes").map(|it| routes::read(file, it, &names)).unwrap_or_default();
        Some(manifest)
    }

    fn add_composition(&mut self, file: &TomlFile, key: &Key, value: &Value, known: &[&str]) {
        let name = key.get_ref().to_string();
        if !known.contains(&name.as_str()) {
            let message =
                format!("the app has no composition `{name}`, which would be a .flow file");
            file.complain(key.span(), message, choose_from(&name, known));
        }
        let config = self.compositions.entry(name).or_default();
        for (key, value) in file.table(value, COMPOSITION_EXAMPLE).into_iter().flatten() {
            match Setting::named(key.get_ref()) {
                Some(setting) => read_setting(file, setting, value, config),
                None => {
                    file.unknown_key(key, &Vec::from_iter(Setting::<CompositionConfig>::names()))
                }
            }
        }
    }

    fn add_function(
        &mut self,
        file: &TomlFile,
        (key, value): (&Key, &Value),
        compositions: &[&str],
        root: Option<&Root>,
    ) {
        let name = key.get_ref().to_string();
        if let Err(problem) = values::own_name(&name) {
            file.complain(key.span(), problem, "");
        } else if compositions.contains(&name.as_str()) {
            let message = format!("`{name}` names both this function and {name}.flow");
            file.complain(key.span(), message, "rename one of them");
        }
        let Some(table) = file.table(value, EXAMPLE) else {
            return self.unknown_signatures.push(name);
        };
        let mut config = FunctionConfig::default();
        for (key, value) in table {
            let (before, word) = (file.mistakes(), &**key.get_ref());
            let setting = Setting::named(word);
            match setting {
                Some(setting) => read_setting(file, setting, value, &mut config),
                None if SOURCE_KEYS.contains(&word) => {}
                None if TOP_KEYS.contains(&word) => {
                    let help = "move it above the first line in square brackets";
                    file.complain(key.span(), format!("`{word}` belongs to the whole app"), help);
                }
                None => file.unknown_key(key, &function_keys()),
            }
            // An unknown key may be a misspelt `inputs`.
            let is_about_sets = setting.is_none_or(|it| matches!(it.kind, Kind::SetNames));
            if is_about_sets && file.mistakes() > before {
                self.unknown_signatures.push(name.clone());
            }
        }
        let before = file.mistakes();
        let own = || file.scalar(table.get("root")?, |text| sources::root(file.folder(), text));
        let root = root.cloned().or_else(own).unwrap_or_else(Root::host);
        let (recipe, others) = sources::recipes(file, key, table, config.runtime, &root);
        let mut function =
            Function { others, ..Function::new(name, recipe, config, file.folder()) };
        if file.mistakes() > before && !table.contains_key("inputs") {
            // Its source might have named them.
            self.unknown_signatures.push(function.name.clone());
        }
        function.system.root = root;
        if table.contains_key("args")
            || function.binary_file(file.folder()).is_some_and(|it| is_dynamic(&it))
        {
            // In a manifest, they follow `argv[0]`.
            let arguments = mem::take(&mut function.config.args);
            function.set_arguments(&arguments);
        }
        if let Some(value) = table.get("targets") {
            function.targets = sources::targets(file, value, function.config.backend.as_deref());
        }
        if let Some(value) = table.get("files") {
            (function.files, function.system.files) =
                sources::files(file, value, &function.system.root);
        }
        self.functions.push(function);
    }
}

fn function_keys() -> Vec<&'static str> {
    SOURCE_KEYS.into_iter().chain(Setting::<FunctionConfig>::names()).collect()
}

/// Reads a TOML `value` into `config`. A mistake is shown at the element that has it, if one does.
fn read_setting<C: Config>(file: &TomlFile, setting: &Setting<C>, value: &Value, config: &mut C) {
    let check = |text: &str| setting.read(&mut C::default(), &[text]).map(|()| text.to_owned());
    let before = file.mistakes();
    let texts = match setting.kind {
        Kind::Boolean => Vec::from_iter(file.boolean(value).map(|it| it.to_string())),
        Kind::Environment => variables(file, setting, value),
        _ if setting.kind.arity() == Arity::One => Vec::from_iter(file.scalar(value, check)),
        _ => file.list(value, check),
    };
    if file.mistakes() == before
        && let Err(error) = setting.read(config, &texts)
    {
        file.complain_with(value.span(), &error);
    }
}

/// The entries of a table, each as `NAME=value`.
fn variables<C: Config>(file: &TomlFile, setting: &Setting<C>, value: &Value) -> Vec<String> {
    let table = file.table(value, &format!(r#"{} = {{ LANG = "C" }}"#, setting.name()));
    let read = |(key, value): (&Key, &Value)| {
        let name = &**key.get_ref();
        let checked = setting.check(&json!({name: ""}));
        checked.map_err(|error| file.complain_with(key.span(), &error)).ok()?;
        file.scalar(value, |text| {
            setting.check(&json!({name: text})).map(|()| format!("{name}={text}"))
        })
    };
    table.into_iter().flatten().filter_map(read).collect()
}
