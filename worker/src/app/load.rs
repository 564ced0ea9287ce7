//! Reads an app from its files and the command line's flags, and finds every mistake in it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use dandelion_libc::bundle::Root;

use super::flags::FunctionFlags;
use super::flows::{self, Flow, Signatures, is_flow};
use super::manifest::{FILE_NAME, Manifest};
use super::{App, Function};
use crate::binaries::linux::Located;
use crate::failure::{Failure, Result};
use crate::files::{files_in, folder_of};
use crate::toml_file::TomlFile;
use crate::values;

/// Fetches the signatures that a worker will still have once the app is deployed there.
pub type RemoteSignatures<'a> = &'a dyn Fn(&App) -> Result<Signatures>;

/// How to read an app, beyond what its files say.
#[derive(Default)]
pub struct Options<'a> {
    pub name: Option<&'a str>,
    /// The function or composition to run, in place of the app's `main`.
    pub entry: Option<&'a str>,
    pub function: Option<&'a FunctionFlags>,
    pub environment: Option<&'a str>,
    /// Called only if the app does not pass its checks by itself.
    pub remote_signatures: Option<RemoteSignatures<'a>>,
}

/// What has been found wrong with an app so far.
#[derive(Default)]
struct Mistakes {
    failures: Vec<Failure>,
    /// The parts whose inputs and outputs are unknown as a result.
    unknown_signatures: Vec<String>,
}

impl App {
    /// Reads and checks a folder, its manifest, one of its compositions, or a file by itself.
    pub fn load(path: &Path, options: &Options<'_>) -> Result<Self> {
        let root = options.function.and_then(|flags| flags.root.as_ref());
        let is_folder = is_folder(path, root)?;
        let beside = folder_of(path).join(FILE_NAME);
        let mut mistakes = Mistakes::default();
        let mut app = if is_folder {
            Self::of_manifest(&path.join(FILE_NAME), options, &mut mistakes)?
        } else if path.extension().is_some_and(|extension| extension == "toml") {
            Self::of_manifest(path, options, &mut mistakes)?
        } else if is_flow(path) && beside.exists() {
            let app = Self::of_manifest(&beside, options, &mut mistakes)?;
            let own: Vec<_> =
                app.flows.iter().filter(|flow| flow.path.file_name() == path.file_name()).collect();
            Self {
                main: Some(if let [only] = own[..] { only.name.clone() } else { stem(path) }),
                ..app
            }
        } else {
            Self::of_file(path, options)?
        };
        if let Some(flags) = options.function {
            flags.apply_before_check(&mut app)?;
        }
        app.main = options.entry.map(String::from).or(app.main);
        app.name = options.name.map_or(app.name, String::from);
        if let (true, [only]) = (app.is_standalone, &mut app.flows[..]) {
            only.name.clone_from(&app.name);
        }
        app.check(mistakes, options.remote_signatures)?;
        if let Some(flags) = options.function {
            flags.apply_after_check(&mut app)?;
        }
        Ok(app)
    }

    fn of_file(path: &Path, options: &Options<'_>) -> Result<Self> {
        let after_file = || values::name_after(path.file_stem().unwrap_or_default());
        let name = options.name.map_or_else(after_file, String::from);
        let (mut functions, mut flows) = (Vec::new(), Vec::new());
        if is_flow(path) {
            flows = Flow::read(&name, path)?;
        } else {
            let config = options.function.map(FunctionFlags::standalone_config).transpose()?;
            let root =
                options.function.and_then(|flags| flags.root.clone()).unwrap_or_else(Root::host);
            functions.push(Function::of_file(name.clone(), path, config.unwrap_or_default(), root));
        }
        // A composition's own name overrides that of its file, and a file with several is an app.
        let name = if let [only] = &flows[..] { only.name.clone() } else { name };
        Ok(Self {
            name,
            folder: ".".into(),
            is_standalone: flows.len() <= 1,
            functions,
            flows,
            routes: Vec::new(),
            environments: Vec::new(),
            main: None,
        })
    }

    fn of_manifest(path: &Path, options: &Options<'_>, mistakes: &mut Mistakes) -> Result<Self> {
        let root = options.function.and_then(|flags| flags.root.as_ref());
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
        let manifest = Manifest::read(
            &file,
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
            root,
            options.environment,
        );
        mistakes.failures.extend(file.finish().err());

        let mut flows = Vec::new();
        for (name, path) in names.into_iter().zip(&paths) {
            let misnamed = |problem| Failure::invalid(format!("{}: {problem}", path.display()));
            match values::own_name(&name).map_err(misnamed).and_then(|_| Flow::read(&name, path)) {
                Ok(defined) => flows.extend(defined),
                Err(failure) => {
                    mistakes.failures.push(failure);
                    mistakes.unknown_signatures.push(name);
                }
            }
        }
        if manifest.is_none() {
            // With no list of functions, every call would look like a mistake.
            flows.clear();
        }
        let Manifest {
            name,
            main,
            functions,
            compositions,
            routes,
            environments,
            unknown_signatures,
        } = manifest.unwrap_or_default();
        for flow in &mut flows {
            flow.config = compositions.get(&stem(&flow.path)).cloned().unwrap_or_default();
        }
        mistakes.unknown_signatures.extend(unknown_signatures);
        if functions.is_empty()
            && flows.is_empty()
            && routes.is_empty()
            && mistakes.failures.is_empty()
        {
            return Err(Failure::invalid(format!(
                "the app in {} is empty; add a `[functions.NAME]` table, or a .flow file",
                folder.display()
            )));
        }
        let real = folder.canonicalize().map_err(Failure::reading(folder))?;
        let name = name.unwrap_or_else(|| values::name_after(real.file_name().unwrap_or_default()));
        Ok(Self {
            name,
            folder: folder.into(),
            is_standalone: false,
            functions,
            flows,
            routes,
            environments,
            main,
        })
    }

    fn check(
        &mut self,
        mistakes: Mistakes,
        remote_signatures: Option<RemoteSignatures<'_>>,
    ) -> Result {
        let mut known = flows::signatures(&self.functions, &self.flows);
        known.extend(mistakes.unknown_signatures.into_iter().map(|name| (name, None)));
        let routes = self.unusable_routes(&known);
        let outcome = self.check_calls(&known).or_else(|alone| {
            match remote_signatures.map(|ask| ask(self)) {
                None => Err(alone),
                // Without the worker's signatures these may be no mistakes, so they come second.
                Some(Err(failure)) => Failure::all([failure, alone]),
                Some(Ok(mut all)) => {
                    all.append(&mut known);
                    self.check_calls(&all)
                }
            }
        });
        Failure::all(mistakes.failures.into_iter().chain(outcome.err()).chain(routes))
    }

    fn check_calls(&mut self, known: &Signatures) -> Result {
        let unknown = self.unknown_callees(known);
        Failure::all(
            self.flows.iter_mut().filter_map(|flow| flow.check(known).err()).chain(unknown),
        )?;
        self.check_memoized()
    }
}

/// Fails if there is nothing at `path`, which may be a program in `root`.
fn is_folder(path: &Path, root: Option<&Root>) -> Result<bool> {
    let in_root = root.and_then(|root| Some(Located::new(root, Path::new("."), path)?.source()));
    match (in_root, fs::metadata(path)) {
        (Some(Ok(source)), _) if source.is_file() => Ok(false),
        (_, Ok(metadata)) => Ok(metadata.is_dir()),
        (Some(Err(error)), _) if path.is_absolute() => Err(error.into()),
        (_, Err(error)) => {
            let folders = env::var_os("PATH").filter(|_| path.parent() == Some(Path::new("")));
            let mut programs = folders.iter().flat_map(env::split_paths).map(|it| it.join(path));
            Err(match programs.find(|program| program.is_file()) {
                Some(program) => Failure::invalid(format!(
                    "cannot read {}: {error}; for the installed program, write {}",
                    path.display(),
                    program.display()
                )),
                None => Failure::reading(path)(error),
            })
        }
    }
}

/// Hidden files are left out: editors and macOS keep their own there, under names like `._x.flow`.
fn flow_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = files_in(folder)?;
    paths.retain(|path| is_flow(path) && !stem(path).starts_with('.'));
    Ok(paths)
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}
