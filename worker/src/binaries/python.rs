//! Bundles a Python script with its interpreter, and with the modules and packages that it may import.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use dandelion_data::{Blob, Bundle};
use dandelion_libc::bundle::{self, Bundler, Root};
use dandelion_libc::python::{Installation, PACKAGE, PACKAGES, PythonError};

use super::requirements::{Packages, Requirements};
use super::workspace::Workspace;
use super::{Built, Job, Origin, linux};
use crate::failure::{Failure, Result};
use crate::files::{folder_of, read_into, walk};

/// What the scripts of one app run on. A script outside an app has no modules and no packages.
pub struct Toolchain<'a> {
    folder: &'a Path,
    is_app: bool,
    /// One for each root, made when a script first needs it.
    environments: Mutex<Vec<(&'a Root, Result<Environment<'a>>)>>,
}

#[derive(Clone)]
struct Environment<'a> {
    /// It has bundled the interpreter, and holds what the packages need from the root.
    bundler: Bundler<'a>,
    /// `None` leaves the choice to the worker.
    interpreter: Option<Bundle>,
    /// The layer of the packages, their folder, and whether they were installed just now.
    packages: Option<(Blob, PathBuf, bool)>,
    notes: Vec<String>,
}

impl<'a> Toolchain<'a> {
    pub fn new(folder: &'a Path, is_app: bool) -> Self {
        Self { folder, is_app, environments: Mutex::default() }
    }

    pub fn build(&self, job: &Job<'a>, script: &Path) -> Result<Built> {
        let path = self.folder.join(script);
        let mut built = Built::read(&path, Origin::Direct)?;
        let home = if self.is_app { self.folder } else { folder_of(&path) };
        let Environment { mut bundler, interpreter, packages, notes } =
            self.environment(&job.system.root, home)?;
        (built.interpreter, built.notes) = (interpreter, notes);
        if let Some((layer, folder, is_new)) = packages {
            built.layers.push(layer);
            built.origin =
                if is_new { Origin::Compiled(Ok(folder)) } else { Origin::UpToDate(folder) };
        }
        if self.is_app {
            // The script is among the modules, so that it keeps its path in tracebacks and imports.
            for module in walk(self.folder, Path::new(""), &may_be_imported)? {
                read_into(&mut built.files, &module, &self.folder.join(&module))?;
            }
            built
                .notes
                .extend(bundler.add_needs_of(&built.files, "/app").iter().map(ToString::to_string));
        }
        linux::add_listed(bundler, &job.system.files, built)
    }

    fn environment(&self, root: &'a Root, home: &Path) -> Result<Environment<'a>> {
        let mut all = self.environments.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = all.iter().find(|(other, _)| *other == root) {
            return known.clone();
        }
        let new = self.make_environment(root, home);
        all.push((root, new.clone()));
        new
    }

    fn make_environment(&self, root: &'a Root, home: &Path) -> Result<Environment<'a>> {
        let mut requirements = None;
        if self.is_app {
            // Only tests and editors read it, so an app that cannot be written to still runs.
            let _ = unpack_module(self.folder);
            requirements = Requirements::of(self.folder)?;
        }
        let bundler = Bundler::new(root);
        let mut new = Environment { bundler, interpreter: None, packages: None, notes: Vec::new() };
        let python = match Installation::find(root, Some(home)) {
            Err(PythonError::Missing(_)) if root.is_host() && requirements.is_none() => {
                return Ok(new);
            }
            found => found.map_err(Failure::invalid)?,
        };
        new.interpreter = Some(python.bundle(&mut new.bundler).map_err(Failure::invalid)?);
        if let Some(requirements) = requirements {
            let Packages { files, folder, is_new } = requirements.install(&python)?;
            let missing = new.bundler.add_needs_of(&files, PACKAGES);
            new.notes = missing.iter().map(ToString::to_string).collect();
            let layer = bundle::cache::layer(&files, &PACKAGES[1..]).map_err(Failure::invalid)?;
            new.packages = Some((layer, folder, is_new));
        }
        Ok(new)
    }
}

/// Puts the package `dandelion` where the tests of `app` can import it.
pub fn unpack_module(app: &Path) -> Result {
    let workspace = Workspace::of(app);
    PACKAGE.iter().try_for_each(|(name, text)| {
        let path = workspace.path(&format!("python/{name}"));
        workspace.write(&path, text.as_bytes()).map_err(Failure::writing(&path))
    })
}

/// Tests, virtual environments, system trees and the caches of other tools are not a part of the app.
fn may_be_imported(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if path.is_dir() {
        let is_foreign = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "usr/lib"];
        return !matches!(&*name, "test" | "tests" | "node_modules")
            && !is_foreign.iter().any(|mark| path.join(mark).exists());
    }
    let is_extension =
        name.ends_with(".so") && (name.contains(".cpython-3") || name.contains(".abi3."));
    is_extension
        || name.strip_suffix(".py").is_some_and(|stem| {
            !(stem.starts_with("test_") || stem.ends_with("_test") || stem == "conftest")
        })
}
