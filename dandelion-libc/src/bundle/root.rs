//! The tree that files are taken from, in which links are resolved as if it were `/`.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::{env, io};

use dandelion_data::archive::Node;

use super::BundleError;

/// Linux's limit on the links in one path.
const MAX_LINKS: usize = 40;

const APP: &str = "/app";

/// This machine, or a folder that holds another system's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    top: PathBuf,
    /// The folder that stands in for `/app`.
    app: Option<PathBuf>,
}

/// What a path in a [`Root`] leads to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resolved {
    /// Its absolute path in the root, without links.
    pub path: String,
    /// Where this process can open it.
    pub source: PathBuf,
    /// Its metadata.
    pub metadata: Metadata,
    /// The links that were followed, and the folders that were left by `..`.
    pub(super) way: Vec<(String, Node)>,
}

impl Root {
    /// This machine.
    pub fn host() -> Self {
        Self { top: "/".into(), app: None }
    }

    /// The tree in `folder`, as from `docker export` or debootstrap.
    pub fn tree(folder: &Path) -> io::Result<Self> {
        let top = folder.canonicalize()?;
        top.read_dir().map(|_| Self { top, app: None })
    }

    /// The same root, with `folder` of this machine at `/app`. Links in there are followed on this machine.
    #[must_use]
    pub fn with_app(self, folder: &Path) -> Self {
        Self { app: Some(folder.into()), ..self }
    }

    /// Whether it is this machine.
    pub fn is_host(&self) -> bool {
        self.top == Path::new("/")
    }

    /// Its folder on this machine.
    pub fn folder(&self) -> &Path {
        &self.top
    }

    /// Follows the absolute `path`. No link and no `..` leads out of the root.
    pub fn resolve(&self, path: &str) -> Result<Resolved, BundleError> {
        self.follow(path).map_err(|error| self.unreadable(path, error))
    }

    /// The names in the folder at `path`, sorted. One that is not UTF-8 is skipped.
    pub fn list(&self, path: &str) -> Result<Vec<String>, BundleError> {
        let entries = fs::read_dir(self.resolve(path)?.source);
        let entries = entries.and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let entries = entries.map_err(|error| self.unreadable(path, error))?;
        let mut names: Vec<_> =
            entries.iter().flat_map(|it| it.file_name().into_string()).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The text of the ordinary file at `path`, if it can be read and has at most 64 MiB.
    pub fn read_text(&self, path: &str) -> Option<String> {
        let found = self.follow(path).ok().filter(|it| it.metadata.is_file())?;
        let bytes = dandelion_data::file::read(found.source, dandelion_data::units::Size(64 << 20));
        Some(String::from_utf8_lossy(&bytes.ok()?).into_owned())
    }

    /// The folders of `LD_LIBRARY_PATH`, which only apply to this machine.
    pub(super) fn library_path(&self) -> Vec<String> {
        let folders = env::var("LD_LIBRARY_PATH").ok().filter(|_| self.is_host());
        let folders = folders.iter().flat_map(|it| it.split(':'));
        let absolute = folders.filter_map(|folder| std::path::absolute(folder).ok());
        absolute.flat_map(|folder| folder.into_os_string().into_string()).collect()
    }

    /// Where it is, for a message.
    pub(crate) fn place(&self) -> String {
        match self.is_host() {
            true => "on this machine".into(),
            false => format!("in the root {}", self.top.display()),
        }
    }

    pub(super) fn unreadable(&self, path: &str, error: io::Error) -> BundleError {
        BundleError::Unreadable { path: path.into(), place: self.place(), error }
    }

    /// What is at `path`, whose folders are known not to be links. A link is not followed.
    pub(super) fn entry(&self, path: &str) -> io::Result<Resolved> {
        let in_app = path.strip_prefix(APP).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let (source, metadata) = match self.app.as_ref().zip(in_app) {
            Some((app, rest)) => {
                let source = app.join(rest.trim_start_matches('/'));
                (source.clone(), fs::metadata(source)?)
            }
            None => {
                let source = self.top.join(path.trim_start_matches('/'));
                (source.clone(), fs::symlink_metadata(source)?)
            }
        };
        let path = if path.is_empty() { "/" } else { path }.into();
        Ok(Resolved { path, source, metadata, way: Vec::new() })
    }

    fn follow(&self, path: &str) -> io::Result<Resolved> {
        let names = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
        let (mut here, mut pending, mut way, mut links) = (String::new(), names(path), vec![], 0);
        while let Some(name) = pending.pop() {
            match &*name {
                "" | "." => continue,
                ".." if here.is_empty() => continue,
                ".." => {
                    way.push((here.clone(), Node::folder()));
                    here.truncate(here.rfind('/').unwrap_or(0));
                    continue;
                }
                _ => {}
            }
            let next = format!("{here}/{name}");
            let found = self.entry(&next)?;
            if found.metadata.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(io::Error::other("its links form a loop"));
                }
                let target = fs::read_link(found.source)?.into_os_string().into_string();
                let target =
                    target.map_err(|_| io::Error::other("a link's target is not UTF-8"))?;
                here.truncate(if target.starts_with('/') { 0 } else { here.len() });
                pending.extend(names(&target));
                way.push((next, Node::link(&target)));
            } else if pending.is_empty() {
                return Ok(Resolved { way, ..found });
            } else if found.metadata.is_dir() {
                here = next;
            } else {
                return Err(io::ErrorKind::NotADirectory.into());
            }
        }
        Ok(Resolved { way, ..self.entry(&here)? })
    }
}

/// Whether `path` is `folder`, or lies below it.
pub(super) fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The folder and the name of an absolute path. The top folder is empty.
pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}
