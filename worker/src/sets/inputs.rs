//! `set=text`, `set=@path` and standard input.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, mem};

use dandelion_buffers::{Buffers, Draft};
use dandelion_data::units::Size;
use dandelion_data::wording::{choose_from, counted};
use dandelion_data::{Item, LARGE, ObjectId, is_name};
use dandelion_dispatcher::{Port, Shape};
use dandelion_server::wire::parse_id;

use super::Sets;
use crate::failure::{Failure, Result};
use crate::files::files_in;

/// The most of standard input that is kept for further runs.
const MAX_KEPT: Size = Size(256 << 20);

#[derive(clap::Args)]
pub struct InputFlags {
    /// An item: set=text, set=@file, or set=@- for standard input; set=@folder adds each file,
    /// and set=@object:ID an object that the worker has
    #[arg(value_name = "SET=VALUE")]
    items: Vec<OsString>,
    /// A copy of standard input, if there is to be more than one run.
    #[arg(skip)]
    kept: Option<OnceCell<Vec<u8>>>,
}

/// An input item from the command line.
#[derive(Clone)]
pub enum Input {
    Item(Item),
    /// An object that the worker has.
    Object(ObjectId),
    /// A large file, which has not been read yet.
    File {
        path: PathBuf,
        name: String,
        size: u64,
    },
}

impl InputFlags {
    /// Finds the mistakes that show without knowing the target, before any slow work.
    pub fn check(&self) -> Result {
        self.items.iter().try_for_each(|argument| split(argument).map(drop))
    }

    /// Keeps a copy of standard input for further runs, as it can be read only once.
    pub fn keep_stdin(&mut self) {
        self.kept = Some(OnceCell::new());
    }

    /// The files and folders that are named.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.items.iter().filter_map(|argument| match split(argument).ok()?.1 {
            b"@-" | [b'@', b'@', ..] => None,
            [b'@', path @ ..] => Some(expand_home(Path::new(OsStr::from_bytes(path)))),
            _ => None,
        })
    }

    /// A set for each of the `ports` of `target`.
    pub fn read(&self, target: &str, ports: &[Port], buffers: &Arc<Buffers>) -> Result<Sets> {
        let item = |input| match input {
            Input::Item(item) => Ok(item),
            Input::Object(id) => Err(Failure::invalid(format!(
                "`run` starts with no objects, so not with {id} either; give it a file, or use \
                 `dandelion invoke`"
            ))),
            Input::File { path, name, size } => {
                let file = File::open(&path).map_err(unreadable(&path))?;
                Ok(draft(file, &path, Size(size).bytes(), buffers)?.with_name(&name))
            }
        };
        let set = |(name, inputs): (_, Vec<_>)| {
            Ok((name, inputs.into_iter().map(item).collect::<Result<_>>()?))
        };
        self.find(target, ports, buffers)?.into_iter().map(set).collect()
    }

    /// Like [`Self::read`], but large files are not read yet.
    pub fn find(
        &self,
        target: &str,
        ports: &[Port],
        buffers: &Arc<Buffers>,
    ) -> Result<Vec<(String, Vec<Input>)>> {
        let names: Vec<_> = ports.iter().map(|port| port.name.as_str()).collect();
        let mut given: Vec<Option<Vec<Input>>> = vec![None; ports.len()];
        let mut stdin = Stdin { is_taken: false, kept: self.kept.as_ref() };
        for argument in &self.items {
            let (name, value) = split(argument)?;
            let index = names.iter().position(|&port| port == name).ok_or_else(|| {
                let fix = choose_from(name, &names);
                Failure::invalid(format!("`{target}` has no input `{name}`; {fix}"))
            })?;
            given[index].get_or_insert_default().extend(items(value, &mut stdin, buffers)?);
        }
        let piped =
            if ports.len() == 1 { Some(0) } else { names.iter().position(|&n| n == "stdin") };
        if let Some(set @ None) = piped.map(|index| &mut given[index])
            && !stdin.is_taken
            && !io::stdin().is_terminal()
        {
            *set = Some(vec![stdin.take(buffers)?]);
        }
        let complete = |(Port { name, shape, .. }, items): (&Port, Option<Vec<Input>>)| {
            let items = items.unwrap_or_default();
            if *shape == Shape::Item && items.len() != 1 {
                return Err(Failure::invalid(format!(
                    "the input `{name}` of `{target}` is one item, and was given {}; write \
                     {name}=text or {name}=@file, once",
                    counted(items.len(), "item")
                )));
            }
            Ok((name.clone(), items))
        };
        ports.iter().zip(given).map(complete).collect()
    }
}

fn split(argument: &OsStr) -> Result<(&str, &[u8])> {
    let mut parts = argument.as_bytes().splitn(2, |&byte| byte == b'=');
    let name = parts.next().and_then(|name| str::from_utf8(name).ok()).filter(|name| is_name(name));
    name.zip(parts.next()).ok_or_else(|| {
        let argument = argument.display();
        Failure::invalid(format!("`{argument}` names no input; write set=text, or set=@path"))
    })
}

fn items(value: &[u8], stdin: &mut Stdin<'_>, buffers: &Arc<Buffers>) -> Result<Vec<Input>> {
    match value {
        b"@-" => Ok(vec![stdin.take(buffers)?]),
        [b'@', b'@', ..] => Ok(vec![Input::Item(Item::new(value[1..].to_vec()))]),
        [b'@', path @ ..] => {
            if let Some(id) = path.strip_prefix(b"object:")
                && !Path::new(OsStr::from_bytes(path)).exists()
            {
                let id = parse_id(&String::from_utf8_lossy(id)).map_err(Failure::invalid)?;
                return Ok(vec![Input::Object(id)]);
            }
            let path = expand_home(Path::new(OsStr::from_bytes(path)));
            let paths = if path.is_dir() { files_in(&path)? } else { vec![path] };
            paths.into_iter().map(|path| file(path, buffers)).collect()
        }
        text => Ok(vec![Input::Item(Item::new(text.to_vec()))]),
    }
}

fn file(path: PathBuf, buffers: &Arc<Buffers>) -> Result<Input> {
    let file = File::open(&path).map_err(unreadable(&path))?;
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    // The size of a pipe, or of a file in /proc, says nothing.
    match file.metadata().ok().filter(|it| it.is_file() && it.len() >= LARGE as u64) {
        Some(metadata) => Ok(Input::File { path, name, size: metadata.len() }),
        None => Ok(Input::Item(draft(file, &path, 0, buffers)?.with_name(&name))),
    }
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        let path = path.display();
        Failure::invalid(format!(
            "cannot read `{path}`: {error}; for text that starts with @, write @@"
        ))
    }
}

/// Reads all of `reader`, which is likely to have `expected` bytes, into an item.
fn draft(reader: impl Read, path: &Path, expected: usize, buffers: &Arc<Buffers>) -> Result<Item> {
    let no_room = |error| Failure::failed(format!("cannot keep {}: {error}", path.display()));
    let mut reader = BufReader::with_capacity(LARGE / 2, reader);
    let mut draft = Draft::new(buffers, expected);
    loop {
        let before = draft.size();
        match reader.fill_buf() {
            Ok([]) => return draft.finish().map_err(no_room),
            Ok(bytes) => draft.append(bytes).map_err(no_room)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(Failure::reading(path)(error)),
        }
        reader.consume(draft.size() - before);
    }
}

/// A shell leaves the `~` of `set=@~/file` alone.
fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

struct Stdin<'a> {
    is_taken: bool,
    kept: Option<&'a OnceCell<Vec<u8>>>,
}

impl Stdin<'_> {
    fn take(&mut self, buffers: &Arc<Buffers>) -> Result<Input> {
        if mem::replace(&mut self.is_taken, true) {
            return Err(Failure::invalid("standard input can be read only once; keep one `@-`"));
        }
        let path = Path::new("standard input");
        let Some(kept) = self.kept else {
            return draft(io::stdin(), path, 0, buffers).map(Input::Item);
        };
        let mut fresh = Vec::new();
        if kept.get().is_none() {
            let mut limited = io::stdin().take(MAX_KEPT.0 + 1);
            limited.read_to_end(&mut fresh).map_err(Failure::reading(path))?;
        }
        match &kept.get_or_init(|| fresh)[..] {
            bytes if bytes.len() > MAX_KEPT.bytes() => Err(Failure::invalid(format!(
                "--watch keeps at most {MAX_KEPT} of standard input; write set=@file instead"
            ))),
            bytes => draft(bytes, path, bytes.len(), buffers).map(Input::Item),
        }
    }
}
