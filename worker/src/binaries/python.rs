//! Bundles a Python script with the modules and packages that it may import.

use std::path::{Path, PathBuf};

use dandelion_data::archive::Files;
use dandelion_libc::python::MODULE;

use super::requirements::Packages;
use super::workspace::Workspace;
use super::{Built, Origin};
use crate::failure::{Failure, Result};
use crate::files::{read_into, walk};

/// What the scripts of one app can import.
pub struct Imports<'a> {
    app: &'a Path,
    modules: Vec<PathBuf>,
    packages: Option<Packages>,
}

impl<'a> Imports<'a> {
    pub fn gather(app: &'a Path) -> Result<Self> {
        // Only tests and editors read it, so an app that cannot be written to still runs.
        let _ = unpack_module(app);
        let modules = walk(app, Path::new(""), &may_be_imported)?;
        Ok(Self { app, modules, packages: Packages::of(app)? })
    }

    pub fn bundle(&self, script: &Path) -> Result<Built> {
        let (mut files, origin) = match &self.packages {
            Some(Packages { files, folder, is_new: true }) => {
                (files.clone(), Origin::Compiled(Ok(folder.clone())))
            }
            Some(Packages { files, folder, .. }) => {
                (files.clone(), Origin::UpToDate(folder.clone()))
            }
            None => (Files::default(), Origin::Direct),
        };
        // The script is among the modules, so that it keeps its path in tracebacks and imports.
        for module in &self.modules {
            read_into(&mut files, module, &self.app.join(module))?;
        }
        Ok(Built { files, ..Built::read(&self.app.join(script), origin)? })
    }
}

/// Puts `dandelion.py` where the tests of `app` can import it.
pub fn unpack_module(app: &Path) -> Result {
    let workspace = Workspace::of(app);
    let path = workspace.path("python/dandelion.py");
    workspace.write(&path, MODULE.as_bytes()).map_err(Failure::writing(&path))
}

/// Tests, virtual environments and the caches of other tools are not a part of the app.
fn may_be_imported(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if path.is_dir() {
        let is_foreign = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];
        return !matches!(&*name, "test" | "tests" | "node_modules")
            && !is_foreign.iter().any(|mark| path.join(mark).exists());
    }
    name.strip_suffix(".py").is_some_and(|stem| {
        !(stem.starts_with("test_") || stem.ends_with("_test") || stem == "conftest")
    })
}
