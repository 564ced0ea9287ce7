//! Apps: a folder with a manifest, compositions and sources. A file by itself is an app of one part.

mod flags;
mod flows;
mod function;
mod manifest;
mod sources;
mod targets;
pub mod values;

use std::path::{Path, PathBuf};
use std::{fs, iter};

use dandelion_dispatcher::Dispatcher;
use dandelion_dsl::Signature;
use dandelion_dsl::outline::Outline;

pub use self::flags::FunctionFlags;
use self::flags::ProgramFlags;
use self::flows::{Flow, is_flow};
pub use self::flows::{Signatures, built_in};
pub use self::function::Function;
pub use self::manifest::FILE_NAME;
use self::manifest::Manifest;
pub use self::targets::{Destination, TargetFlag};
use crate::binaries::{self, Built, Job};
use crate::failure::{Failure, Result};
use crate::toml_file::{TomlFile, folder_of};
use crate::tree;
use crate::wording::{choose_from, counted, listed};

/// An app in which no mistake was found. Its functions may not be built yet.
pub struct App {
    pub name: String,
    /// What its paths are relative to.
    pub folder: PathBuf,
    /// Whether it is one file, which leaves nothing behind and is registered as itself.
    pub is_lone: bool,
    pub functions: Vec<Function>,
    pub flows: Vec<Flow>,
    main: Option<String>,
}

/// Gives what a worker will still have once the app is deployed there.
pub type Elsewhere<'a> = &'a dyn Fn(&App) -> Result<Signatures>;

/// How to read an app, beyond what its files say.
#[derive(Default)]
pub struct Options<'a> {
    pub name: Option<&'a str>,
    /// What to start at, in place of the app's own choice.
    pub entry: Option<&'a str>,
    pub function: Option<&'a FunctionFlags>,
    /// Asked only if the app does not check by itself.
    pub elsewhere: Option<Elsewhere<'a>>,
}

/// What has been found wrong with an app so far.
#[derive(Default)]
struct Findings {
    failures: Vec<Failure>,
    /// The parts whose inputs and outputs are unknown as a result.
    broken: Vec<String>,
}

impl App {
    /// Reads and checks a folder, its manifest, one of its compositions, or a file by itself.
    pub fn load(path: &Path, options: &Options<'_>) -> Result<Self> {
        let is_folder = fs::metadata(path).map_err(Failure::reading(path))?.is_dir();
        let beside = folder_of(path).join(FILE_NAME);
        let mut findings = Findings::default();
        let mut app = if is_folder {
            Self::of_manifest(&path.join(FILE_NAME), &mut findings)?
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            Self::of_manifest(path, &mut findings)?
        } else if is_flow(path) && beside.exists() {
            let app = Self::of_manifest(&beside, &mut findings)?;
            let own: Vec<_> =
                app.flows.iter().filter(|flow| flow.path.file_name() == path.file_name()).collect();
            Self {
                main: Some(if let [only] = own[..] { only.name.clone() } else { stem(path) }),
                ..app
            }
        } else {
            Self::of_file(path, options)?
        };
        let has_flags = options.function.is_some_and(|flags| flags.lone.are_for_a_function());
        if has_flags && !(app.is_lone && app.flows.is_empty()) {
            return Err(Failure::invalid(format!(
                "--inputs, --outputs, --memory, --timeout, --ok-exit and --runtime are for a \
                 function outside an app; set them in {FILE_NAME}"
            )));
        }
        if options.function.is_some_and(|flags| flags.lone.memoize) {
            if !app.is_lone {
                return Err(Failure::invalid(format!(
                    "--memoize is for a file outside an app; set `memoize = true` in {FILE_NAME}"
                )));
            }
            app.flows.iter_mut().for_each(|flow| flow.config.memoize = true);
        }
        app.main = options.entry.map(String::from).or(app.main);
        app.name = options.name.map_or(app.name, String::from);
        if let (true, [only]) = (app.is_lone, &mut app.flows[..]) {
            only.name.clone_from(&app.name);
        }
        app.check(findings, options.elsewhere)?;
        if let Some(flags) = options.function {
            app.amend(&flags.program)?;
        }
        Ok(app)
    }

    /// What to run.
    pub fn main(&self) -> Result<&str> {
        if let Some(main) = &self.main {
            return Ok(main);
        }
        if self.flows.iter().any(|flow| flow.name == self.name) {
            return Ok(&self.name);
        }
        let is_called = |name: &String| {
            self.flows.iter().any(|flow| flow.name != *name && flow.calls.contains(name))
        };
        let flows = self.flows.iter().map(|flow| &flow.name);
        let functions = self.functions.iter().map(|function| &function.name);
        let roots: Vec<_> = flows.clone().filter(|name| !is_called(name)).collect();
        match (&roots[..], &self.functions[..]) {
            ([only], _) => Ok(only),
            (_, [only]) if self.flows.is_empty() => Ok(&only.name),
            _ => Err(Failure::invalid(format!(
                "`{}` could start at any of {}; pick one with --entry, or set `main` in {FILE_NAME}",
                self.name,
                listed(flows.chain(functions))
            ))),
        }
    }

    /// The inputs and outputs of one of its parts. An error is worded `cause; fix`.
    pub fn signature(&self, name: &str) -> Result<Signature, String> {
        let mut own = flows::signatures(&self.functions, &self.flows);
        own.retain(|name, _| values::own_name(name).is_ok());
        own.remove(name).flatten().ok_or_else(|| {
            let fix = choose_from(name, &own.keys().collect::<Vec<_>>());
            format!("the app has nothing called `{name}`; {fix}")
        })
    }

    /// How data flows through one of its parts. A function is a single call.
    pub fn outline(&self, name: &str) -> Result<Outline> {
        if let Some(flow) = self.flows.iter().find(|flow| flow.name == name) {
            return flow.outline(&flows::signatures(&self.functions, &self.flows));
        }
        Ok(crate::drawing::one_call(name, &self.signature(name).map_err(Failure::invalid)?))
    }

    /// Its name and what it is made of, for a message.
    pub fn summary(&self) -> String {
        match (self.is_lone, self.functions.len(), self.flows.len()) {
            (true, 0, _) => format!("the composition `{}`", self.name),
            (true, ..) => format!("the function `{}`", self.name),
            (false, functions, flows) => {
                let parts = [counted(functions, "function"), counted(flows, "composition")];
                format!("the app `{}` ({})", self.name, parts.join(", "))
            }
        }
    }

    /// The same for those who read JSON.
    pub fn contents(&self) -> serde_json::Value {
        let functions: Vec<_> = self.functions.iter().map(|function| &function.name).collect();
        let flows: Vec<_> = self.flows.iter().map(|flow| &flow.name).collect();
        serde_json::json!({"name": self.name, "functions": functions, "compositions": flows})
    }

    /// What there is to build or read for each function, in order.
    pub fn jobs(&self, destination: Destination<'_>) -> Result<Vec<Vec<Job<'_>>>> {
        let mut all = Vec::new();
        for function @ Function { name, recipe, further, .. } in &self.functions {
            let targets = function.targets_for(destination)?;
            let jobs = iter::once(recipe)
                .chain(further)
                .flat_map(|recipe| targets.iter().map(move |&target| Job { name, recipe, target }));
            all.push(jobs.collect());
        }
        Ok(all)
    }

    /// The binaries and files of each function, in order, built where they are not up to date.
    pub fn build(&self, destination: Destination<'_>) -> Result<Vec<Built>> {
        let jobs = self.jobs(destination)?;
        let mut flat = binaries::all(&self.folder, &jobs.concat(), !self.is_lone)?.into_iter();
        let gather = |jobs: &Vec<_>| {
            let mut own = flat.by_ref().take(jobs.len());
            let first = own.next()?;
            Some(Built { further: own.collect(), ..first })
        };
        let mut all: Vec<_> = jobs.iter().filter_map(gather).collect();
        for (function, built) in self.functions.iter().zip(&mut all) {
            for path in &function.files {
                for file in tree::walk(&self.folder, path, &|_| true)? {
                    tree::add(&mut built.files, &file, &self.folder.join(&file))?;
                }
            }
        }
        Ok(all)
    }

    /// Registers it, with the binaries that [`Self::build`] gave.
    pub fn register(&self, built: impl AsRef<[Built]>, dispatcher: &Dispatcher) -> Result {
        let mut functions = self.functions.iter().zip(built.as_ref());
        if !self.is_lone {
            let mut whole = dandelion_dispatcher::App::default();
            for (Function { name, config, .. }, built) in functions {
                whole.add_function(name, built.binary.clone(), config.clone());
                for other in &built.further {
                    whole.add_implementation(name, other.binary.clone());
                }
                for (path, bytes) in built.files.iter() {
                    whole.add_file(name, path, bytes.clone())?;
                }
            }
            for flow in &self.flows {
                whole.add_composition_with(&flow.name, flow.text(), flow.config.clone());
            }
            dispatcher.put_app(&self.name, whole)?;
        } else if let Some((function, built)) = functions.next() {
            dispatcher.put_function(&self.name, built.binary.clone(), function.config.clone())?;
        } else if let Some(flow) = self.flows.first() {
            dispatcher.put_composition_with(&self.name, flow.text(), flow.config.clone())?;
        }
        Ok(())
    }

    fn of_file(path: &Path, options: &Options<'_>) -> Result<Self> {
        let after_file = || values::name_after(path.file_stem().unwrap_or_default());
        let name = options.name.map_or_else(after_file, String::from);
        let (mut functions, mut flows) = (Vec::new(), Vec::new());
        if is_flow(path) {
            flows = Flow::read(&name, path)?;
        } else {
            let config = options.function.map(|flags| flags.lone.config()).unwrap_or_default();
            functions.push(Function::of_file(name.clone(), path, config));
        }
        // A text that names its composition knows better than the file, and one with several is an app.
        let name = if let [only] = &flows[..] { only.name.clone() } else { name };
        Ok(Self {
            name,
            folder: ".".into(),
            is_lone: flows.len() <= 1,
            functions,
            flows,
            main: None,
        })
    }

    fn of_manifest(path: &Path, findings: &mut Findings) -> Result<Self> {
        let folder = folder_of(path);
        if matches!(path.try_exists(), Ok(false)) {
            return Err(Failure::invalid(format!(
                "{} has no {FILE_NAME}, so it is not an app; add one, or name a file",
                folder.display()
            )));
        }
        let file = TomlFile::read(path)?;
        let paths = flow_files(folder)?;
        let names: Vec<_> = paths.iter().map(|path| stem(path)).collect();
        let manifest = Manifest::read(&file, &names.iter().map(String::as_str).collect::<Vec<_>>());
        findings.failures.extend(file.finish().err());

        let mut flows = Vec::new();
        for (name, path) in names.into_iter().zip(&paths) {
            let misnamed = |problem| Failure::invalid(format!("{}: {problem}", path.display()));
            match values::own_name(&name).map_err(misnamed).and_then(|_| Flow::read(&name, path)) {
                Ok(defined) => flows.extend(defined),
                Err(failure) => {
                    findings.failures.push(failure);
                    findings.broken.push(name);
                }
            }
        }
        if manifest.is_none() {
            // With no list of functions, every call would look like a mistake.
            flows.clear();
        }
        let Manifest { name, main, functions, compositions, doubtful } =
            manifest.unwrap_or_default();
        for flow in &mut flows {
            flow.config = compositions.get(&stem(&flow.path)).cloned().unwrap_or_default();
        }
        findings.broken.extend(doubtful);
        if functions.is_empty() && flows.is_empty() && findings.failures.is_empty() {
            return Err(Failure::invalid(format!(
                "the app in {} is empty; add a `[functions.NAME]` table, or a .flow file",
                folder.display()
            )));
        }
        let real = folder.canonicalize().map_err(Failure::reading(folder))?;
        let name = name.unwrap_or_else(|| values::name_after(real.file_name().unwrap_or_default()));
        Ok(Self { name, folder: folder.into(), is_lone: false, functions, flows, main })
    }

    fn amend(&mut self, flags: &ProgramFlags) -> Result {
        for Function { config, .. } in &mut self.functions {
            config.snapshot &= !flags.no_snapshot;
            config.deterministic |= flags.deterministic;
        }
        if !flags.are_for_one_function() {
            return Ok(());
        }
        let main = self.main()?.to_owned();
        let function = self.functions.iter_mut().find(|function| function.name == main);
        function.map(|function| flags.amend(function)).ok_or_else(|| {
            Failure::invalid(format!(
                "--env, --join-stdin and the arguments after `--` are for one function, and \
                 `{main}` is not a function; set `env`, `join` and `args` in {FILE_NAME}"
            ))
        })
    }

    fn check(&mut self, findings: Findings, elsewhere: Option<Elsewhere<'_>>) -> Result {
        let mut known = flows::signatures(&self.functions, &self.flows);
        known.extend(findings.broken.into_iter().map(|name| (name, None)));
        let outcome =
            self.check_flows(&known).or_else(|alone| match elsewhere.map(|ask| ask(self)) {
                None => Err(alone),
                // Whether they are mistakes cannot be told now, so they come second.
                Some(Err(failure)) => Failure::all([failure, alone]),
                Some(Ok(mut all)) => {
                    all.append(&mut known);
                    self.check_flows(&all)
                }
            });
        Failure::all(findings.failures.into_iter().chain(outcome.err()))
    }

    fn check_flows(&mut self, known: &Signatures) -> Result {
        Failure::all(self.flows.iter_mut().filter_map(|flow| flow.check(known).err()))?;
        flows::check_memoized(&self.flows)
    }
}

/// Hidden files are left out: editors and macOS keep their own there, under names like `._x.flow`.
fn flow_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = crate::sets::files_in(folder)?;
    paths.retain(|path| is_flow(path) && !stem(path).starts_with('.'));
    Ok(paths)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
