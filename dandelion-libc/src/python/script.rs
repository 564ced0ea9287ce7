//! Gives a script its place among a function's files.

use dandelion_data::Bytes;
use dandelion_data::archive::{BadPath, Files};

/// The file in `/app` that tells the runtime which of the others is the script.
const POINTER: &str = ".dandelion-script";

/// Adds `script` to the `files` of the function `name`. `lower` are the paths in its layers.
///
/// A script that is among the files keeps its path. Any other is called after the function, but must not hide a
/// module: a function `json` is likely to import the real one.
pub fn add_script<'a>(
    files: &mut Files,
    name: &str,
    script: &Bytes,
    lower: impl IntoIterator<Item = &'a [u8]>,
) -> Result<(), BadPath> {
    let own = files.iter().find(|(path, node)| {
        path.ends_with(".py")
            && node.contents.size() == script.len()
            && node.contents.read().is_ok_and(|it| it == script)
    });
    let is_module = |entry: &str| entry.split(['/', '.']).next() == Some(name);
    let has_module = |path: &str| {
        let holds_modules = |it: &str| {
            it.ends_with("-packages") || it.starts_with("python3.") || it == "lib-dynload"
        };
        path.contains(name)
            && path
                .split('/')
                .zip(path.split('/').skip(1))
                .any(|(it, entry)| holds_modules(it) && is_module(entry))
    };
    let path = match own.map(|(path, _)| path.to_owned()) {
        Some(path) => path,
        None if files.iter().any(|(path, _)| is_module(path) || has_module(path))
            || lower.into_iter().flat_map(str::from_utf8).any(has_module) =>
        {
            format!("{name}.function.py")
        }
        None => format!("{name}.py"),
    };
    files.add(&path, script.clone())?;
    files.add(POINTER, path)
}
