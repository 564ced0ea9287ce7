//! `dandelion.toml`: an app's name, its entry, its functions, and the settings of its compositions.

use std::collections::BTreeMap;

use dandelion_abi::layout::MAX_SETS;
use dandelion_data::wording::choose_from;
use dandelion_dispatcher::{CompositionConfig, FunctionConfig};

use super::{Function, sources};
use crate::toml_file::{Key, TomlFile, Value};
use crate::values;

pub const FILE_NAME: &str = "dandelion.toml";

const TOP_KEYS: [&str; 4] = ["name", "main", "functions", "compositions"];
const FUNCTION_KEYS: [&str; 20] = [
    "source",
    "binary",
    "inputs",
    "outputs",
    "memory",
    "timeout",
    "backend",
    "ok_exit",
    "content_type",
    "cflags",
    "targets",
    "bin",
    "args",
    "env",
    "join",
    "snapshot",
    "runtime",
    "files",
    "memoize",
    "deterministic",
];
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
    /// Functions whose inputs and outputs may not be what the author meant.
    pub unknown_signatures: Vec<String>,
}

impl Manifest {
    /// `None` if it is too broken to tell which functions there are.
    pub fn read(file: &TomlFile, compositions: &[&str]) -> Option<Self> {
        let (mut manifest, mut is_whole) = (Self::default(), true);
        let top = file.parse()?;
        for (key, value) in &top {
            match &**key.get_ref() {
                "name" => manifest.name = file.scalar(value, values::name),
                "main" => {}
                "functions" => {
                    for (name, table) in file.table(value, EXAMPLE)? {
                        manifest.add_function(file, name, table, compositions);
                    }
                }
                "compositions" => {
                    for (name, table) in
                        file.table(value, COMPOSITION_EXAMPLE).into_iter().flatten()
                    {
                        manifest.add_composition(file, name, table, compositions);
                    }
                }
                other if FUNCTION_KEYS.contains(&other) => {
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
            match &**key.get_ref() {
                "memoize" => config.memoize = file.boolean(value).unwrap_or_default(),
                word if CompositionConfig::KEYS.contains(&word) => {
                    _ = file.scalar(value, |text| config.set(word, text))
                }
                _ => file.unknown_key(key, &CompositionConfig::KEYS),
            }
        }
    }

    fn add_function(&mut self, file: &TomlFile, key: &Key, value: &Value, compositions: &[&str]) {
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
            set(file, &mut config, key, value);
            let is_about_sets = word.ends_with("puts") || !FUNCTION_KEYS.contains(&word);
            if is_about_sets && file.mistakes() > before {
                self.unknown_signatures.push(name.clone());
            }
        }
        let before = file.mistakes();
        let (recipe, others) = sources::recipes(file, key, table, config.runtime);
        let mut function =
            Function { others, ..Function::new(name, recipe, config, file.folder()) };
        if file.mistakes() > before && !table.contains_key("inputs") {
            // Its source might have named them.
            self.unknown_signatures.push(function.name.clone());
        }
        if let Some(value) = table.get("args") {
            function.set_arguments(&file.list(value, values::text));
        }
        if let Some(value) = table.get("targets") {
            function.targets = sources::targets(file, value, function.config.backend.as_deref());
        }
        if let Some(value) = table.get("files") {
            function.files = sources::files(file, value);
        }
        self.functions.push(function);
    }
}

fn set(file: &TomlFile, config: &mut FunctionConfig, key: &Key, value: &Value) {
    match &**key.get_ref() {
        "inputs" => config.inputs = sets(file, value),
        "outputs" => config.outputs = sets(file, value),
        "memory" => config.memory = file.scalar(value, values::memory).unwrap_or_default(),
        "timeout" => config.timeout = file.scalar(value, values::timeout).unwrap_or_default(),
        "backend" => config.backend = file.scalar(value, values::backend),
        "ok_exit" => config.ok_exit = some(file, value, "exit code", values::exit_code),
        "content_type" => config.content_type = file.scalar(value, values::content_type),
        "env" => config.env = variables(file, value),
        "join" => config.join = file.scalar(value, values::join),
        "snapshot" => config.snapshot = file.boolean(value).unwrap_or_default(),
        "memoize" => config.memoize = file.boolean(value).unwrap_or_default(),
        "deterministic" => config.deterministic = file.boolean(value).unwrap_or_default(),
        "runtime" => config.runtime = file.scalar(value, values::runtime),
        "source" | "binary" | "cflags" | "targets" | "bin" | "args" | "files" => {}
        word if TOP_KEYS.contains(&word) => {
            let help = "move it above the first line in square brackets";
            file.complain(key.span(), format!("`{word}` belongs to the whole app"), help);
        }
        _ => file.unknown_key(key, &FUNCTION_KEYS),
    }
}

fn variables(file: &TomlFile, value: &Value) -> BTreeMap<String, String> {
    let table = file.table(value, r#"env = { LANG = "C" }"#);
    let read = |(key, value): (&Key, &Value)| {
        let name = values::variable_name(key.get_ref());
        let name = name.map_err(|problem| file.complain(key.span(), problem, "")).ok();
        name.zip(file.scalar(value, values::text))
    };
    table.into_iter().flatten().filter_map(read).collect()
}

fn sets(file: &TomlFile, value: &Value) -> Vec<String> {
    let mut seen = Vec::new();
    file.list(value, |text| {
        let name = values::name(text)?;
        if seen.contains(&name) {
            return Err(format!("`{name}` is listed twice; rename one"));
        }
        seen.push(name.clone());
        if seen.len() == MAX_SETS + 1 {
            return Err(format!("that is more than {MAX_SETS} sets; put several items in one set"));
        }
        Ok(name)
    })
}

/// A list that must not be empty.
pub fn some<T>(
    file: &TomlFile,
    value: &Value,
    noun: &str,
    read: impl FnMut(&str) -> Result<T, String>,
) -> Vec<T> {
    if value.get_ref().as_array().is_some_and(|list| list.is_empty()) {
        file.complain(value.span(), "the list is empty", format!("give at least one {noun}"));
    }
    file.list(value, read)
}
