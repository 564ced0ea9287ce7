//! Bundles a JavaScript or TypeScript script with Node, and with the modules and packages that it may import.

mod npm;
mod packages;
mod typescript;

use std::fs;
use std::path::{Path, PathBuf};

use dandelion_libc::bundle::{Bundler, cache};
use dandelion_libc::javascript::{self, Node, PACKAGE};

use self::packages::Packages;
use super::workspace::Workspace;
use super::{Built, Job, Origin, Recipe, linux};
use crate::failure::{Failure, Result};
use crate::files::{read_into, walk};

/// Builds the scripts of one folder.
pub struct Toolchain<'a> {
    folder: &'a Path,
    is_app: bool,
    /// What they can import. A script outside an app has only itself.
    modules: Vec<PathBuf>,
    packages: Option<Packages>,
}

impl<'a> Toolchain<'a> {
    /// Installs the app's packages, if any of `jobs` is a script and they are out of date.
    pub fn new(folder: &'a Path, jobs: &[Job<'_>], is_app: bool) -> Result<Self> {
        let (mut modules, mut packages) = (Vec::new(), None);
        if is_app && jobs.iter().any(|job| matches!(job.recipe, Recipe::JavaScript(_))) {
            // Only tests and editors read it, so an app that cannot be written to still runs.
            let _ = unpack_package(folder);
            (modules, packages) =
                (walk(folder, Path::new(""), &may_be_imported)?, Packages::of(folder)?);
            modules
                .extend(modules.iter().flat_map(|it| json_imports(folder, it)).collect::<Vec<_>>());
        }
        Ok(Self { folder, is_app, modules, packages })
    }

    pub fn build(&self, job: &Job<'_>, script: &Path) -> Result<Built> {
        let (root, source) = (&job.system.root, self.folder.join(script));
        let node = Node::find(root, self.folder).map_err(Failure::invalid)?;
        let mut bundler = Bundler::new(root);
        let interpreter = Some(bundler.program(&node.path)?);
        let mut built = Built { interpreter, ..Built::read(&source, Origin::Direct)? };
        for module in &self.modules {
            read_into(&mut built.files, module, &self.folder.join(module))?;
        }
        if let Some(packages @ Packages { files, .. }) = &self.packages {
            built.layers.push(cache::layer(files, "app").map_err(Failure::invalid)?);
            built.notes.extend(bundler.add_needs_of(files, "/app").iter().map(ToString::to_string));
            built.origin = packages.origin();
        }
        // The script keeps its name, which errors show, and which tells Node its language.
        let path = self.modules.iter().find(|module| self.folder.join(module) == source);
        let path = path.map_or(script.file_name().unwrap_or_default().as_ref(), PathBuf::as_path);
        read_into(&mut built.files, path, &source)?;
        let app = self.is_app.then_some(self.folder);
        if javascript::is_typescript(script)
            && let Some(compiled) = typescript::compile(&source, app, &node)?
        {
            let path = javascript::compiled_path(&path.to_string_lossy());
            built.files.add(&path, compiled).map_err(Failure::invalid)?;
        }
        let mut built = linux::add_listed(bundler, &job.system.files, built)?;
        // Node reads only a section of its own there, which hardly any machine has.
        built.notes.retain(|note| !note.contains("/openssl.cnf "));
        Ok(built)
    }
}

/// Puts the package `dandelion` where the tests and the editor of `app` can find it.
pub fn unpack_package(app: &Path) -> Result {
    let workspace = Workspace::of(app);
    PACKAGE.iter().try_for_each(|(name, text)| {
        let path = workspace.path("js").join(name);
        workspace.write(&path, text.as_bytes()).map_err(Failure::writing(&path))
    })
}

/// The app's JSON files that `module` imports. Others may hold secrets, and must be listed.
fn json_imports(app: &Path, module: &Path) -> Vec<PathBuf> {
    let bytes = fs::read(app.join(module)).unwrap_or_default();
    // As Node reads it.
    let text = Some(String::from_utf8_lossy(&bytes)).filter(|text| text.contains(".json"));
    let resolve = |relative: &str| {
        let mut path = module.parent()?.to_owned();
        for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
            match part {
                ".." => path.pop().then_some(())?,
                name => path.push(name),
            }
        }
        app.join(&path).is_file().then_some(path)
    };
    javascript::json_imports(&text.unwrap_or_default()).into_iter().filter_map(resolve).collect()
}

/// Tests, packages, a `root` and the folders of other tools are not a part of the app.
fn may_be_imported(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if path.is_dir() {
        let is_foreign = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "usr/bin", "usr/local/bin"];
        return !matches!(&*name, "node_modules" | "test" | "tests" | "__tests__" | "coverage")
            && !is_foreign.iter().any(|mark| path.join(mark).exists());
    }
    let is_test = [".test.", ".spec."].iter().any(|mark| name.contains(mark));
    name == "package.json" || javascript::is_script(path) && !is_test
}
