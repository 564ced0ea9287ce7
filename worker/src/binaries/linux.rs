//! Bundles a Linux program that is built already, and the system files that a function lists.

use std::path::{self, Path, PathBuf};

use dandelion_compute_drivers::{Interface, Machine, inspect};
use dandelion_data::Bytes;
use dandelion_dispatcher::FunctionConfig;
use dandelion_libc::bundle::{BundleError, Bundler, Root};
use dandelion_registry::bytes_of;

use super::{Built, Job, Origin};
use crate::failure::{Failure, Result};
use crate::files::folder_of;

/// The folders in which a function sees nothing of its layers.
const FUNCTIONS_OWN: [&str; 3] = ["/dev", "/in", "/out"];

/// Where a function's system files come from, and which it lists.
#[derive(Clone)]
pub struct System {
    /// Its `root`, or this machine.
    pub root: Root,
    /// The absolute paths in its `files`.
    pub files: Vec<String>,
}

/// A program, as the bundler is to find it.
pub struct Located {
    root: Root,
    /// Its absolute path in that root, which is also its path in the function.
    path: String,
}

impl Default for System {
    fn default() -> Self {
        Self { root: Root::host(), files: Vec::new() }
    }
}

impl From<BundleError> for Failure {
    fn from(error: BundleError) -> Self {
        Self::invalid(error)
    }
}

impl Located {
    /// Finds the `binary` of an app in `folder`. With a tree as its `root`, an absolute path is one in that
    /// tree. Any other file outside the tree goes to `/app`. `None` if the path is not UTF-8.
    pub fn new(root: &Root, folder: &Path, binary: &Path) -> Option<Self> {
        let here = path::absolute(folder.join(binary)).ok()?;
        let located = |root: Root, path: &Path| Some(Self { root, path: path.to_str()?.into() });
        let in_app = || {
            let path = Path::new("/app").join(here.file_name()?);
            located(root.clone().with_app(folder_of(&here)), &path)
        };
        if root.is_host() {
            let is_hidden = FUNCTIONS_OWN.iter().any(|folder| here.starts_with(folder));
            return if is_hidden { in_app() } else { located(root.clone(), &here) };
        }
        // Links in the tree must not be followed on this machine, so only the way to it is made real.
        let is_top = |it: &&Path| it.canonicalize().is_ok_and(|real| real == root.folder());
        let below = |top| Some(Path::new("/").join(here.strip_prefix(top).ok()?));
        if let Some(path) = here.ancestors().filter(is_top).last().and_then(below) {
            located(root.clone(), &path)
        } else if binary.is_absolute() {
            located(root.clone(), binary)
        } else if binary.components().any(|part| part == path::Component::ParentDir) {
            in_app()
        } else {
            located(root.clone().with_app(folder), &Path::new("/app").join(binary))
        }
    }

    /// Where this process can open it.
    pub fn source(&self) -> Result<PathBuf, BundleError> {
        self.root.resolve(&self.path).map(|found| found.source)
    }
}

/// Reads the `binary` of `job`, and bundles what it needs if it is dynamically linked.
pub fn bundle(job: &Job<'_>, folder: &Path, binary: &Path) -> Result<Built> {
    let System { root, files } = job.system;
    // A pipe has no path to resolve.
    let is_plain = !root.is_host() || folder.join(binary).is_file();
    let Some(Located { root, path }) = Located::new(root, folder, binary).filter(|_| is_plain)
    else {
        return with_system_files(job, Built::read(&folder.join(binary), Origin::Direct)?);
    };
    let mut bundler = Bundler::new(&root);
    let program = bundler.program(&path)?;
    if bytes_of(&program.binary).is_ok_and(|bytes| bytes.starts_with(b"#!")) {
        return Err(Failure::invalid(format!(
            "{} is a script, and a function cannot start its interpreter; set `runtime` if there is one for its \
             language, or make the interpreter the `binary` and list the script in `files` and `args`",
            binary.display()
        )));
    }
    let built = Built { layers: program.layers, ..Built::new(program.binary, Origin::Direct) };
    if built.layers.is_empty() {
        return with_system_files(job, built);
    }
    add_listed(bundler, files, built)
}

/// Gives a function the files that it lists, and a static program the system data of its `root`.
pub fn with_system_files(job: &Job<'_>, built: Built) -> Result<Built> {
    let System { root, files } = job.system;
    let mut bundler = Bundler::new(root);
    let is_native_program = |binary: Bytes| {
        let interface =
            Interface { memory: FunctionConfig::default().memory, ..Interface::default() };
        inspect(&binary, &interface).is_ok_and(|it| it.is_program && it.machine != Machine::Wasm)
    };
    if !root.is_host() && bytes_of(&built.binary).is_ok_and(is_native_program) {
        bundler.add_system_data()?;
    }
    add_listed(bundler, files, built)
}

/// The listed files get a layer of their own, so that a change to them does not resend the libraries.
pub fn add_listed(mut bundler: Bundler<'_>, files: &[String], mut built: Built) -> Result<Built> {
    for path in files {
        built.notes.extend(bundler.add_listed(path)?.iter().map(ToString::to_string));
    }
    let is_listed = |path: &str| files.iter().any(|listed| Path::new(path).starts_with(listed));
    let left_out = bundler.left_out().iter().filter(|it| !is_listed(it.path()));
    built.notes.extend(left_out.map(ToString::to_string));
    built.layers.extend(bundler.take_layers()?);
    Ok(built)
}
