//! Watches files for changes. It polls, which also works on network and shared folders, and for
//! files that are replaced or do not exist yet.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, iter};

use tokio::time::sleep;

use crate::app::{App, FILE_NAME};
use crate::binaries::linux::System;
use crate::binaries::{Recipe, go};
use crate::files::folder_of;

const PAUSE: Duration = Duration::from_millis(100);
/// How many more pauses a change gets to settle, as when many files are being saved.
const MAX_SETTLING_PAUSES: usize = 10;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Root {
    /// A file, or the files directly in a folder.
    Plain(PathBuf),
    /// A file, or all that a person would edit below a folder.
    Tree(PathBuf),
    /// The C and C++ headers directly in a folder.
    Headers(PathBuf),
}

/// For each file's real path, its inode, its size and when it was changed.
type Stamps = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

/// The files that one run depends on. Each is added before it is read, so that no change is missed.
#[derive(Default)]
pub struct Watch {
    roots: BTreeSet<Root>,
    outputs: Vec<PathBuf>,
    seen: Stamps,
}

impl Watch {
    /// Adds a file, or those directly in a folder.
    pub fn add_input(&mut self, path: PathBuf) {
        self.add(Root::Plain(path));
    }

    /// Adds what [`App::load`] may read for `path`.
    pub fn add_app(&mut self, path: &Path) {
        let has_end = |end: &str| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(end));
        let is_part =
            has_end("toml") || has_end("flow") && folder_of(path).join(FILE_NAME).exists();
        self.add(Root::Tree(if is_part { folder_of(path) } else { path }.into()));
    }

    /// Adds what `app` names, which may be outside its folder.
    pub fn add_sources(&mut self, app: &App) {
        for function in &app.functions {
            let System { root, files } = &function.system;
            function.binary_file(&app.folder).into_iter().for_each(|path| self.add_input(path));
            files
                .iter()
                .flat_map(|path| root.resolve(path))
                .for_each(|it| self.add(Root::Tree(it.source)));
        }
        for path in app.routes.iter().filter_map(|route| route.files.as_ref()) {
            self.add(Root::Tree(app.folder.join(path)));
        }
        let recipes = app.functions.iter().flat_map(|it| iter::once(&it.recipe).chain(&it.others));
        for recipe in recipes {
            match recipe {
                Recipe::Binary(path) | Recipe::Python(path) | Recipe::JavaScript(path) => {
                    self.add_input(app.folder.join(path))
                }
                Recipe::Go(source) => self.add(Root::Tree(go::tree_of(&app.folder.join(source)))),
                Recipe::Rust { manifest, .. } => self.add_app(&app.folder.join(manifest)),
                Recipe::C { sources, .. } => {
                    for source in sources.iter().map(|source| app.folder.join(source)) {
                        self.add(Root::Headers(folder_of(&source).into()));
                        self.add_input(source);
                    }
                }
            }
        }
    }

    /// Leaves out a file or folder that the run writes.
    pub fn ignore(&mut self, path: PathBuf) {
        self.outputs.push(path);
    }

    /// Waits for a change, and returns a file that has changed.
    pub async fn change(&self) -> PathBuf {
        loop {
            let start = Instant::now();
            let mut now = self.scan(&self.roots);
            // A large folder takes a tenth of a core at most.
            let pause = PAUSE.max(start.elapsed() * 10);
            for _ in 0..if self.difference(&now).is_some() { MAX_SETTLING_PAUSES } else { 0 } {
                sleep(pause).await;
                if std::mem::replace(&mut now, self.scan(&self.roots)) == now {
                    break;
                }
            }
            match self.difference(&now) {
                Some(path) => return path,
                None => sleep(pause).await,
            }
        }
    }

    fn add(&mut self, root: Root) {
        if !self.roots.contains(&root) {
            for (path, stamp) in self.scan([&root]) {
                self.seen.entry(path).or_insert(stamp);
            }
            self.roots.insert(root);
        }
    }

    fn difference(&self, now: &Stamps) -> Option<PathBuf> {
        let outputs: Vec<_> = self.outputs.iter().flat_map(fs::canonicalize).collect();
        let differs = |path: &&PathBuf| {
            now.get(*path) != self.seen.get(*path) && !outputs.iter().any(|it| path.starts_with(it))
        };
        now.keys().chain(self.seen.keys()).find(differs).cloned()
    }

    fn scan<'a>(&self, roots: impl IntoIterator<Item = &'a Root>) -> Stamps {
        let identity = |metadata: &Metadata| (metadata.dev(), metadata.ino());
        let of = |fd: BorrowedFd<'_>| File::from(fd.try_clone_to_owned()?).metadata();
        // Our own output is ignored, as in `dandelion run --watch . > result`.
        let streams = [of(io::stdout().as_fd()), of(io::stderr().as_fd())];
        let streams: Vec<_> = streams.iter().flatten().map(identity).collect();
        let mut stamps = Stamps::new();
        for root in roots {
            let (Root::Plain(start) | Root::Tree(start) | Root::Headers(start)) = root;
            let (mut pending, mut visited) = (vec![start.clone()], BTreeSet::new());
            while let Some(path) = pending.pop() {
                let (Ok(it), Ok(real)) = (fs::metadata(&path), path.canonicalize()) else {
                    continue;
                };
                if it.is_file() && !streams.contains(&identity(&it)) {
                    stamps.insert(real, (it.ino(), it.size(), it.ctime(), it.ctime_nsec()));
                } else if it.is_dir() && visited.insert(identity(&it)) {
                    let entries = fs::read_dir(real).into_iter().flatten().flatten();
                    pending.extend(entries.map(|entry| entry.path()).filter(|path| root.has(path)));
                }
            }
        }
        stamps
    }
}

impl Root {
    fn has(&self, entry: &Path) -> bool {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        match self {
            Self::Plain(_) => !entry.is_dir(),
            Self::Headers(_) => [".h", ".hh", ".hpp", ".hxx"].iter().any(|end| name.ends_with(end)),
            // Editors, Cargo and Python write these. A folder with `usr/lib` is a `root`, whose links lead all
            // over this machine.
            Self::Tree(_) => {
                !(name.starts_with(['.', '#'])
                    || name.ends_with('~')
                    || matches!(&*name, "Cargo.lock" | "__pycache__" | "node_modules")
                    || ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta", "usr/lib"]
                        .iter()
                        .any(|mark| entry.join(mark).exists()))
            }
        }
    }
}
