//! The keys of a manifest that name files: a function's sources, and the files that it can read.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use dandelion_data::wording::did_you_mean;
use dandelion_dispatcher::Runtime;
use dandelion_libc::Target;
use dandelion_libc::bundle::Root;
use toml::de::DeTable;

use super::manifest::FILE_NAME;
use super::targets;
use crate::binaries::linux::Located;
use crate::binaries::{CARGO_MANIFEST, Recipe, go};
use crate::files::folder_of;
use crate::toml_file::{Key, TomlFile, Value};
use crate::values;

/// The recipe that the `table` of the function `name` gives, and one for each further binary.
pub fn recipes(
    file: &TomlFile,
    name: &Key,
    table: &DeTable,
    runtime: Option<Runtime>,
    root: &Root,
) -> (Recipe, Vec<Recipe>) {
    let folder = file.folder();
    let paths = match (table.get("binary"), table.get("source")) {
        (Some(value), _) => some(file, value, "file", |path| binary(root, folder, path)),
        (None, Some(value)) => some(file, value, "file", |path| source(folder, path)),
        (None, None) => Vec::from_iter(default_source(file, name)),
    };
    let Some(first) = paths.first() else { return (Recipe::Binary(PathBuf::new()), Vec::new()) };
    let mut recipe = match Recipe::of_file(first, runtime) {
        // Assembly and objects are for the C compiler too.
        Recipe::Binary(_) | Recipe::C { .. } if !table.contains_key("binary") => {
            Recipe::C { sources: paths.clone(), flags: Vec::new() }
        }
        script @ (Recipe::Python(_) | Recipe::JavaScript(_)) => script,
        _ if table.contains_key("binary") => Recipe::Binary(first.clone()),
        other => other,
    };
    for (key, value) in table {
        match (&**key.get_ref(), &mut recipe) {
            (word @ ("source" | "cflags" | "bin" | "targets"), _)
                if table.contains_key("binary") =>
            {
                let message = format!("`{word}` has no use beside `binary`");
                file.complain(key.span(), message, "remove one of the two");
            }
            (
                "source",
                Recipe::Python(_) | Recipe::JavaScript(_) | Recipe::Rust { .. } | Recipe::Go(_),
            ) if paths.len() > 1 => {
                let help = "name only the script, or the package";
                file.complain(value.span(), "only C and C++ have several sources", help);
            }
            ("binary", Recipe::Python(_)) if paths.len() > 1 => {
                file.complain(value.span(), "a Python function has one script", "name only that");
            }
            ("targets", Recipe::Python(_)) => {
                file.complain(key.span(), "a Python script is not built for a target", "remove it");
            }
            ("binary", Recipe::JavaScript(_)) if paths.len() > 1 => {
                file.complain(
                    value.span(),
                    "a JavaScript function has one script",
                    "name only that",
                );
            }
            ("targets", Recipe::JavaScript(_)) => {
                file.complain(key.span(), "JavaScript is not built for a target", "remove it");
            }
            ("cflags", Recipe::C { flags, .. }) => *flags = words(file, value),
            ("bin", Recipe::Rust { bin, .. }) => *bin = file.scalar(value, values::text),
            ("cflags", _) => file.complain(key.span(), "`cflags` is for C and C++", "remove it"),
            ("bin", _) => {
                let help = "for a finished executable, write `binary`";
                file.complain(key.span(), "`bin` picks a target of a Cargo package", help);
            }
            _ => {}
        }
    }
    let others = paths.into_iter().skip(1).filter(|_| table.contains_key("binary"));
    (recipe, others.map(Recipe::Binary).collect())
}

/// The targets that `value` lists, for a function that is pinned to `backend`, if to any.
pub fn targets(file: &TomlFile, value: &Value, backend: Option<&str>) -> Vec<Target> {
    some(file, value, "target", |text| {
        let target = text.parse::<Target>().map_err(|error| error.to_string())?;
        match backend.filter(|name| !targets::runs(name, target)) {
            Some(name) => Err(format!(
                "the backend `{name}` cannot run code for {target}; remove this target, or `backend`"
            )),
            None => Ok(target),
        }
    })
}

/// The files and folders that `value` lists: those in the app, and those with absolute paths in `root`. All
/// keep their paths.
pub fn files(file: &TomlFile, value: &Value, root: &Root) -> (Vec<PathBuf>, Vec<String>) {
    let mut absolute = Vec::new();
    let relative = file.list(value, |text| {
        if text.starts_with('/') {
            root.resolve(text).map_err(|error| format!("{error}; see that the path is right"))?;
            absolute.push(text.into());
            return Ok(None);
        }
        let parts = Path::new(text).components().filter(|&part| part != Component::CurDir);
        if !parts.clone().all(|part| matches!(part, Component::Normal(_))) {
            return Err(format!("`{text}` is not a path within the app; copy or link it there"));
        }
        metadata(file.folder(), text).map(|_| Some(parts.collect()))
    });
    (relative.into_iter().flatten().collect(), absolute)
}

/// The tree at `path`, which starts from `folder`.
pub fn root(folder: &Path, path: &str) -> Result<Root, String> {
    Root::tree(&folder.join(path)).map_err(|error| {
        format!("cannot read the folder `{path}`: {error}; name an unpacked tree, as from `docker export` or debootstrap")
    })
}

fn binary(root: &Root, folder: &Path, path: &str) -> Result<PathBuf, String> {
    match Located::new(root, folder, path.as_ref()).filter(|_| !root.is_host()) {
        Some(located) => match located.source() {
            Ok(_) => Ok(path.into()),
            Err(error) => Err(format!("{error}; see that the path is right")),
        },
        None => regular_file(folder, path),
    }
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

/// One text is split at spaces; in a list, each element is one word.
fn words(file: &TomlFile, value: &Value) -> Vec<String> {
    match value.get_ref().as_str() {
        Some(words) => words.split_whitespace().map(String::from).collect(),
        None => file.list(value, values::text),
    }
}

fn default_source(file: &TomlFile, key: &Key) -> Option<PathBuf> {
    let name = key.get_ref();
    let files = ["c", "cpp", "cc", "cxx", "py", "ts", "js", "mjs", "cjs"]
        .map(|end| PathBuf::from(format!("{name}.{end}")));
    let packages = [Path::new(&**name).join(CARGO_MANIFEST), CARGO_MANIFEST.into()];
    let modules = [
        format!("{name}.go").into(),
        Path::new(&**name).join(go::MODULE_FILE),
        go::MODULE_FILE.into(),
    ];
    let found = files
        .into_iter()
        .chain(packages)
        .chain(modules)
        .find(|path| file.folder().join(path).is_file());
    if found.is_none() {
        let message = format!(
            "there is no {name}.c, {name}.cpp, {name}.py, {name}.js, {name}.ts, Cargo package or Go module for this function"
        );
        file.complain(key.span(), message, "write it, or set `source` or `binary`");
    }
    found
}

fn source(folder: &Path, path: &str) -> Result<PathBuf, String> {
    let package = Path::new(path).join(CARGO_MANIFEST);
    if folder.join(&package).is_file() {
        return Ok(package);
    } else if let Some(package) = go::package(folder, path.as_ref()) {
        return Ok(package);
    } else if path.ends_with(".rs") {
        return Err(format!("Rust is built by Cargo; name the package's {CARGO_MANIFEST}"));
    }
    regular_file(folder, path)
}

fn regular_file(folder: &Path, path: &str) -> Result<PathBuf, String> {
    match metadata(folder, path)?.is_file() {
        true => Ok(path.into()),
        false => Err(format!("`{path}` is not a file; name each file")),
    }
}

fn metadata(folder: &Path, path: &str) -> Result<fs::Metadata, String> {
    let full = folder.join(path);
    fs::metadata(&full).map_err(|error| {
        if error.kind() != io::ErrorKind::NotFound {
            return format!("cannot read `{path}`: {error}");
        }
        let entries = fs::read_dir(folder_of(&full)).into_iter().flatten().flatten();
        let beside = entries.map(|entry| Path::new(path).with_file_name(entry.file_name()));
        let beside: Vec<_> = beside.map(|path| path.display().to_string()).collect();
        let fix = did_you_mean(path, &beside)
            .unwrap_or_else(|| format!("paths start from the folder of {FILE_NAME}"));
        format!("there is no file `{path}`; {fix}")
    })
}
