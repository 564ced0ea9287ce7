//! One function of an app, and the settings that follow from its source.

use std::path::{Path, PathBuf};

use dandelion_compute_drivers::{Interface, inspect};
use dandelion_data::file::{self, MAX_DATA, MAX_TEXT};
use dandelion_dispatcher::{FunctionConfig, Runtime};
use dandelion_libc::Target;
use dandelion_libc::bundle::{Root, is_dynamic};
use dandelion_registry::{infer_server_sets, infer_sets};

use crate::binaries::Recipe;
use crate::binaries::linux::{Located, System};

pub struct Function {
    pub name: String,
    pub recipe: Recipe,
    /// Its prebuilt binaries after the first, each for another processor.
    pub others: Vec<Recipe>,
    /// The `targets` of its manifest, if any.
    pub targets: Vec<Target>,
    pub config: FunctionConfig,
    /// The app's files and folders that it can read.
    pub files: Vec<PathBuf>,
    pub system: System,
}

impl Function {
    /// `folder` is what the paths of `recipe` start from.
    pub fn new(name: String, recipe: Recipe, mut config: FunctionConfig, folder: &Path) -> Self {
        infer_server_sets(&mut config);
        if let Recipe::Python(script) | Recipe::JavaScript(script) = &recipe {
            let is_python = matches!(recipe, Recipe::Python(_));
            config.runtime = Some(if is_python { Runtime::Python } else { Runtime::JavaScript });
            // A worker would do the same, but compositions are checked before there is one.
            if let Ok(text) = file::read(folder.join(script), MAX_TEXT) {
                infer_sets(&text, &mut config);
            }
        }
        let (others, targets, files) = (Vec::new(), Vec::new(), Vec::new());
        Self { name, recipe, others, targets, config, files, system: System::default() }
    }

    /// The function in a file outside an app. A program gets the file's name as `argv[0]`, as it
    /// would from a shell.
    pub fn of_file(name: String, path: &Path, config: FunctionConfig, root: Root) -> Self {
        let interface = Interface { memory: config.memory, ..Interface::default() };
        let is_program = |binary: Vec<u8>| inspect(&binary, &interface).is_ok_and(|f| f.is_program);
        let recipe = Recipe::of_file(path, config.runtime);
        let mut function = Self::new(name, recipe, config, Path::new("."));
        function.system.root = root;
        // A pipe can be read only once.
        let source = function.binary_file(Path::new(".")).filter(|source| source.is_file());
        if source
            .is_some_and(|it| is_dynamic(&it) || file::read(&it, MAX_DATA).is_ok_and(is_program))
        {
            function.set_arguments(&[]);
        }
        function
    }

    /// Where its prebuilt binary is on this machine, if it has one. `folder` is the app's.
    pub fn binary_file(&self, folder: &Path) -> Option<PathBuf> {
        let Recipe::Binary(path) = &self.recipe else { return None };
        match self.system.root.is_host() {
            true => Some(folder.join(path)),
            false => Located::new(&self.system.root, folder, path)?.source().ok(),
        }
    }

    /// Sets the arguments after `argv[0]`. For a binary or a script, `argv[0]` is the name of its
    /// file, since a program such as busybox dispatches on that.
    pub fn set_arguments(&mut self, arguments: &[String]) {
        let file = match &self.recipe {
            Recipe::Binary(path) | Recipe::Python(path) | Recipe::JavaScript(path) => {
                path.file_name()
            }
            Recipe::C { .. } | Recipe::Rust { .. } | Recipe::Go(_) => None,
        };
        let program = file.map_or(self.name.clone(), |name| name.to_string_lossy().into());
        self.config.args = [&[program], arguments].concat();
    }
}
