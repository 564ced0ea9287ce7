//! `dandelion.toml`: an app's name, its entry, and its functions.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::{fs, io};

use dandelion_abi::layout::MAX_SETS;
use dandelion_dispatcher::FunctionConfig;
use toml::Spanned;
use toml::de::{DeString, DeTable};

use super::{Function, values};
use crate::binaries::Recipe;
use crate::toml_file::{TomlFile, Value, folder_of};
use crate::wording::{choose_from, did_you_mean};

pub const FILE_NAME: &str = "dandelion.toml";

const TOP_KEYS: [&str; 3] = ["name", "main", "functions"];
const FUNCTION_KEYS: [&str; 10] = [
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
];
const EXAMPLE: &str = "[functions.NAME]";

type Key<'a> = Spanned<DeString<'a>>;

/// As much of a manifest as could be read. Its mistakes are left in the file.
#[derive(Default)]
pub struct Manifest {
    pub name: Option<String>,
    pub main: Option<String>,
    pub functions: Vec<Function>,
    /// Functions whose inputs and outputs may not be what the author meant.
    pub doubtful: Vec<String>,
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
                other if FUNCTION_KEYS.contains(&other) => {
                    let help = format!("put it below a line like `{EXAMPLE}`");
                    file.complain(key.span(), format!("`{other}` belongs to a function"), help);
                }
                _ => {
                    unknown_key(file, key, &TOP_KEYS);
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

    fn add_function(&mut self, file: &TomlFile, key: &Key, value: &Value, compositions: &[&str]) {
        let name = key.get_ref().to_string();
        if let Err(problem) = values::own_name(&name) {
            file.complain(key.span(), problem, "");
        } else if compositions.contains(&name.as_str()) {
            let message = format!("`{name}` names both this function and {name}.flow");
            file.complain(key.span(), message, "rename one of them");
        }
        let Some(table) = file.table(value, EXAMPLE) else {
            return self.doubtful.push(name);
        };
        let mut config = FunctionConfig::default();
        for (key, value) in table {
            let (before, word) = (file.mistakes(), &**key.get_ref());
            set(file, &mut config, key, value);
            let is_about_sets = word.ends_with("puts") || !FUNCTION_KEYS.contains(&word);
            if is_about_sets && file.mistakes() > before {
                self.doubtful.push(name.clone());
            }
        }
        self.functions.push(Function { recipe: recipe(file, key, table), name, config });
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
        "source" | "binary" | "cflags" => {}
        word if TOP_KEYS.contains(&word) => {
            let help = "move it above the first line in square brackets";
            file.complain(key.span(), format!("`{word}` belongs to the whole app"), help);
        }
        _ => unknown_key(file, key, &FUNCTION_KEYS),
    }
}

fn recipe(file: &TomlFile, name: &Key, table: &DeTable) -> Recipe {
    let existing = |path: &str| existing_file(file.folder(), path);
    if let Some(binary) = table.get("binary") {
        for (key, _) in ["source", "cflags"].iter().filter_map(|&key| table.get_key_value(key)) {
            let message = format!("`{}` has no use beside `binary`", key.get_ref());
            file.complain(key.span(), message, "remove one of the two");
        }
        return Recipe::Binary(file.scalar(binary, existing).unwrap_or_default());
    }
    let sources = match table.get("source") {
        Some(value) => some(file, value, "file", existing),
        None => {
            let path = format!("{}.c", name.get_ref());
            if existing(&path).is_err() {
                let message = format!("there is no {path} for this function");
                file.complain(name.span(), message, "write it, or set `source` or `binary`");
            }
            vec![path.into()]
        }
    };
    // One text is split as a shell would; in a list, each element is one argument.
    let flags = table.get("cflags").map(|value| match value.get_ref().as_str() {
        Some(words) => words.split_whitespace().map(String::from).collect(),
        None => file.list(value, |flag| Ok::<_, Infallible>(flag.to_owned())),
    });
    Recipe::C { sources, flags: flags.unwrap_or_default() }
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
fn some<T>(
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

fn existing_file(folder: &Path, path: &str) -> Result<PathBuf, String> {
    let full = folder.join(path);
    match fs::metadata(&full) {
        Ok(metadata) if metadata.is_file() => Ok(path.into()),
        Ok(_) => Err(format!("`{path}` is not a file; name each file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let entries = fs::read_dir(folder_of(&full)).into_iter().flatten().flatten();
            let beside = entries.map(|entry| Path::new(path).with_file_name(entry.file_name()));
            let beside: Vec<_> = beside.map(|path| path.display().to_string()).collect();
            let fix = did_you_mean(path, &beside)
                .unwrap_or_else(|| format!("paths start from the folder of {FILE_NAME}"));
            Err(format!("there is no file `{path}`; {fix}"))
        }
        Err(error) => Err(format!("cannot read `{path}`: {error}")),
    }
}

fn unknown_key(file: &TomlFile, key: &Key, known: &[&str]) {
    let word = key.get_ref();
    file.complain(key.span(), format!("unknown key `{word}`"), choose_from(word, known));
}
