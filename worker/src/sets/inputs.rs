//! `set=text`, `set=@path` and standard input.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use dandelion_data::{Item, is_name};
use dandelion_dispatcher::{Port, Shape};

use super::Sets;
use crate::failure::{Failure, Result};
use crate::wording::{choose_from, counted};

#[derive(clap::Args)]
pub struct InputFlags {
    /// An item: set=text, set=@file, or set=@- for standard input; set=@folder adds each file
    #[arg(value_name = "SET=VALUE")]
    items: Vec<OsString>,
}

impl InputFlags {
    /// Finds the mistakes that show without knowing the target, before any slow work.
    pub fn check(&self) -> Result {
        self.items.iter().try_for_each(|argument| split(argument).map(drop))
    }

    /// A set for each of the `ports` of `target`.
    pub fn read(&self, target: &str, ports: &[Port]) -> Result<Sets> {
        let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).collect();
        let mut given: Vec<Option<Vec<Item>>> = vec![None; ports.len()];
        let mut stdin = Stdin { is_taken: false };
        for argument in &self.items {
            let (name, value) = split(argument)?;
            let index = names.iter().position(|&port| port == name).ok_or_else(|| {
                let fix = choose_from(name, &names);
                Failure::invalid(format!("`{target}` has no input `{name}`; {fix}"))
            })?;
            given[index].get_or_insert_default().extend(items(value, &mut stdin)?);
        }
        let piped =
            if ports.len() == 1 { Some(0) } else { names.iter().position(|&n| n == "stdin") };
        if let Some(set @ None) = piped.map(|index| &mut given[index])
            && !stdin.is_taken
            && !io::stdin().is_terminal()
        {
            *set = Some(vec![stdin.take()?]);
        }
        let complete = |(Port { name, shape }, items): (&Port, Option<Vec<Item>>)| {
            let items = items.unwrap_or_default();
            if *shape == Shape::Item && items.len() != 1 {
                return Err(Failure::invalid(format!(
                    "the input `{name}` of `{target}` is one item, and was given {}; write \
                     {name}=text or {name}=@file, once",
                    counted(items.len(), "item")
                )));
            }
            Ok((name.clone(), items.into()))
        };
        ports.iter().zip(given).map(complete).collect()
    }
}

/// The files directly in `folder`, in natural order: `2.log` before `10.log`.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|all| all.map(|each| Ok(each?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(Failure::reading(folder))?;
    // A broken link stays, so that reading it reports it.
    paths.retain(|path| path.is_file() || !path.exists());
    paths.sort_by(|a, b| {
        alphanumeric_sort::compare_str(a.to_string_lossy(), b.to_string_lossy()).then(a.cmp(b))
    });
    Ok(paths)
}

fn split(argument: &OsStr) -> Result<(&str, &[u8])> {
    let mut parts = argument.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next().and_then(|name| str::from_utf8(name).ok()).filter(|name| is_name(name));
    name.zip(parts.next()).ok_or_else(|| {
        let argument = argument.display();
        Failure::invalid(format!("`{argument}` names no input; write set=text, or set=@path"))
    })
}

fn items(value: &[u8], stdin: &mut Stdin) -> Result<Vec<Item>> {
    match value {
        b"@-" => Ok(vec![stdin.take()?]),
        [b'@', b'@', ..] => Ok(vec![Item::new(value[1..].to_vec())]),
        [b'@', path @ ..] => {
            let path = expand_home(Path::new(OsStr::from_bytes(path)));
            let paths = if path.is_dir() { files_in(&path)? } else { vec![path] };
            paths.iter().map(|path| file(path)).collect()
        }
        text => Ok(vec![Item::new(text.to_vec())]),
    }
}

fn file(path: &Path) -> Result<Item> {
    let bytes = fs::read(path).map_err(|error| {
        let path = path.display();
        Failure::invalid(format!(
            "cannot read `{path}`: {error}; for text that starts with @, write @@"
        ))
    })?;
    Ok(Item::new(bytes).with_name(&path.file_name().unwrap_or_default().to_string_lossy()))
}

/// A shell leaves the `~` of `set=@~/file` alone.
fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

struct Stdin {
    is_taken: bool,
}

impl Stdin {
    fn take(&mut self) -> Result<Item> {
        if mem::replace(&mut self.is_taken, true) {
            return Err(Failure::invalid("standard input can be read only once; keep one `@-`"));
        }
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map_err(Failure::reading("standard input".as_ref()))?;
        Ok(Item::new(bytes))
    }
}
