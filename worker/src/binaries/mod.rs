//! Builds the functions that are out of date, as many at once as there are cores.

mod c;
mod cache;
pub mod go;
pub mod javascript;
pub mod linux;
pub mod python;
mod requirements;
pub mod rust;
mod workspace;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, iter, thread};

use dandelion_data::archive::Files;
use dandelion_data::file::{self, MAX_DATA};
use dandelion_data::{Blob, Bundle};
use dandelion_dispatcher::Runtime;
use dandelion_libc::javascript::is_script;
use dandelion_libc::{Target, bundle};

use self::cache::Cache;
use self::linux::System;
use crate::failure::{Failure, Result};
use crate::progress::Progress;

pub const CARGO_MANIFEST: &str = "Cargo.toml";

/// Where a function's binary comes from. Paths are relative to the app's folder.
pub enum Recipe {
    Binary(PathBuf),
    /// C or C++.
    C {
        sources: Vec<PathBuf>,
        flags: Vec<String>,
    },
    /// A file, a `go.mod`, or a [package](go::package).
    Go(PathBuf),
    Python(PathBuf),
    /// JavaScript or TypeScript.
    JavaScript(PathBuf),
    Rust {
        manifest: PathBuf,
        bin: Option<String>,
    },
}

/// One binary to build or read.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    /// The function's name.
    pub name: &'a str,
    pub recipe: &'a Recipe,
    pub target: Target,
    pub system: &'a System,
}

/// A function's binary or script, and the files that go with it.
pub struct Built {
    pub binary: Blob,
    /// The archives of its files under `/`, lowest first.
    pub layers: Vec<Blob>,
    /// A script's interpreter, if it is not to be the worker's own.
    pub interpreter: Option<Bundle>,
    /// Its files in `/app`.
    pub files: Files,
    /// What was left out of its layers, which may explain a failure.
    pub notes: Vec<String>,
    pub origin: Origin,
    /// The same function for other processors.
    pub others: Vec<Built>,
}

pub enum Origin {
    /// It needs no building, or is not to be cached.
    Direct,
    UpToDate(PathBuf),
    /// It was built just now. This is where it is cached, or why it could not be.
    Compiled(io::Result<PathBuf>),
}

impl Recipe {
    /// Chooses by the file's extension, unless a `runtime` is given.
    pub fn of_file(path: &Path, runtime: Option<Runtime>) -> Self {
        match (runtime, path.extension().and_then(|extension| extension.to_str())) {
            (Some(Runtime::JavaScript), _) => Self::JavaScript(path.into()),
            (None, _) if is_script(path) => Self::JavaScript(path.into()),
            (Some(Runtime::Python), _) | (_, Some("py")) => Self::Python(path.into()),
            (_, Some("c" | "cc" | "cpp" | "cxx")) => {
                Self::C { sources: vec![path.into()], flags: Vec::new() }
            }
            _ if go::is_source(path) => Self::Go(path.into()),
            _ if path.ends_with(CARGO_MANIFEST) => Self::Rust { manifest: path.into(), bin: None },
            _ => Self::Binary(path.into()),
        }
    }
}

impl Built {
    fn new(binary: impl Into<Blob>, origin: Origin) -> Self {
        Self {
            binary: binary.into(),
            layers: Vec::new(),
            interpreter: None,
            files: Files::default(),
            notes: Vec::new(),
            origin,
            others: Vec::new(),
        }
    }

    /// Its binary, with its layers.
    pub fn bundle(&self) -> Bundle {
        Bundle::new(self.binary.clone(), self.layers.iter().cloned())
    }

    /// The archive of its files in `/app`, if it has any.
    pub fn archive(&self) -> Result<Option<Blob>> {
        let _progress = Progress::waiting("packing the app's files");
        let archive = (!self.files.is_empty()).then(|| bundle::cache::layer(&self.files, "app"));
        archive.transpose().map_err(Failure::invalid)
    }

    /// This binary, and those for other processors.
    pub fn implementations(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(&self.others)
    }

    fn read(path: &Path, origin: Origin) -> Result<Self> {
        Ok(Self::new(file::read(path, MAX_DATA).map_err(Failure::reading(path))?, origin))
    }
}

/// Does the jobs in parallel, and returns their results in order. Builds are cached in `folder`
/// only if it `is_app`.
pub fn all<'a>(folder: &'a Path, jobs: &[Job<'a>], is_app: bool) -> Result<Vec<Built>> {
    let python = python::Toolchain::new(folder, is_app);
    let javascript = javascript::Toolchain::new(folder, jobs, is_app)?;
    let cache = |target| is_app.then(|| Cache::of(folder, target));
    let (c, rust) = (c::Toolchain::default(), rust::Toolchain::default());
    // Cargo draws its own progress bar on the same line.
    let has_rust = jobs.iter().any(|job| matches!(job.recipe, Recipe::Rust { .. }));
    let template = "{spinner} {elapsed} building, {pos} of {len} done";
    let progress = (!has_rust).then(|| Progress::new(template, Some(jobs.len() as u64)));
    let build = |job: &Job<'a>| {
        let built = match job.recipe {
            Recipe::Binary(path) => return linux::bundle(job, folder, path),
            Recipe::Go(source) => return go::build(job, folder, source, is_app),
            Recipe::Python(script) => return python.build(job, script),
            Recipe::JavaScript(script) => return javascript.build(job, script),
            Recipe::C { sources, flags } => {
                c.build(job, folder, cache(job.target).as_ref(), sources, flags)
            }
            Recipe::Rust { manifest, bin } => rust.build(job, folder, manifest, bin.as_deref()),
        };
        linux::with_system_files(job, built?)
    };
    let results = in_parallel(jobs, |job| {
        let built = build(job);
        progress.iter().for_each(|progress| progress.inc(1));
        built
    });
    let compiled = jobs.iter().filter(|job| matches!(job.recipe, Recipe::C { .. }));
    let names: Vec<_> = compiled.map(|job| job.name).collect();
    Target::ALL.iter().filter_map(|&target| cache(target)).for_each(|each| each.keep_only(&names));

    let mut failures: Vec<Failure> = Vec::new();
    let built = results.into_iter().filter_map(|each| each.map_err(|e| failures.push(e)).ok());
    let built = built.collect();
    // A missing compiler fails every function alike.
    failures.dedup();
    Failure::all(failures).map(|()| built)
}

fn in_parallel<T: Sync, R: Send + Sync>(jobs: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let results: Vec<OnceLock<R>> = jobs.iter().map(|_| OnceLock::new()).collect();
    let next = AtomicUsize::new(0);
    let take_jobs = || {
        let indices = iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for index in indices.take_while(|&index| index < jobs.len()) {
            results[index].get_or_init(|| work(&jobs[index]));
        }
    };
    thread::scope(|scope| {
        for _ in 1..thread::available_parallelism().map_or(1, NonZero::get).min(jobs.len()) {
            // If no thread can be started, the current one does the work.
            let _ = thread::Builder::new().spawn_scoped(scope, take_jobs);
        }
        take_jobs();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
