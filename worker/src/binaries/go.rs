//! Builds Go. The `go` command decides what is out of date.

use std::io::Read;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fmt, fs};

use dandelion_libc::Target;
use dandelion_libc::bundle::Bundler;

use super::workspace::Workspace;
use super::{Built, Job, Origin, linux};
use crate::failure::{Failure, Result};
use crate::files::folder_of;

pub const MODULE_FILE: &str = "go.mod";

/// In a recipe, this file name stands for the package in its folder, as that of the module does.
const PACKAGE: &str = "*.go";

/// The recipe's path for `folder` of `app`, if it holds a Go package.
pub fn package(app: &Path, folder: &Path) -> Option<PathBuf> {
    let mut files = fs::read_dir(app.join(folder)).ok()?.flatten().map(|entry| entry.path());
    files.any(|file| is_source(&file)).then(|| folder.join(PACKAGE))
}

/// Whether `path` names a file of Go, a module or a package.
pub fn is_source(path: &Path) -> bool {
    path.ends_with(MODULE_FILE) || path.extension().is_some_and(|extension| extension == "go")
}

/// All that a build of `source` may read, but for other modules: the folder of its module, or else itself.
pub fn tree_of(source: &Path) -> PathBuf {
    let whole = path::absolute(source).unwrap_or_else(|_| source.into());
    let module = whole.ancestors().skip(1).find(|folder| folder.join(MODULE_FILE).is_file());
    module.unwrap_or(&whole).into()
}

/// Builds `source` of the app in `folder`, and keeps the binary there only if it `is_app`.
pub fn build(job: &Job<'_>, folder: &Path, source: &Path, is_app: bool) -> Result<Built> {
    let relative = format!("go/{}/{}", job.target, job.name);
    let scratch = tempfile::tempdir().map_err(Failure::failed)?;
    let is_kept = is_app && Workspace::of(folder).make_folder_for(&relative).is_ok();
    let home = if is_kept { folder } else { scratch.path() };
    let home = path::absolute(home).map_err(Failure::reading(home))?;
    let output = Workspace::of(&home).path(&relative);

    let hash = || fs::read(&output).ok().map(|binary| blake3::hash(&binary));
    let before = hash();
    compile(job, &folder.join(source), &output)?;
    let origin = match is_kept {
        false => Origin::Direct,
        true if before == hash() => Origin::UpToDate(output.clone()),
        true => Origin::Compiled(Ok(output.clone())),
    };
    let built = Built::read(&output, origin)?;
    if !has_dynamic_linker(job) {
        return linux::with_system_files(job, built);
    }
    // Its path in the function is the same wherever the app is.
    let root = job.system.root.clone().with_app(&home);
    let mut bundler = Bundler::new(&root);
    bundler.add_program(&Workspace::of("/app".as_ref()).path(&relative).to_string_lossy())?;
    let layers = bundler.take_layers()?;
    linux::add_listed(bundler, &job.system.files, Built { layers, ..built })
}

/// Go's position-independent programs need one. They are preferred, as `mpk` and CheriBSD run no others.
fn has_dynamic_linker(job: &Job<'_>) -> bool {
    job.target.is_native() || job.target != Target::Wasm && !job.system.root.is_host()
}

fn compile(job @ &Job { name, target, .. }: &Job<'_>, source: &Path, output: &Path) -> Result {
    let (system, processor) = match target {
        Target::Wasm => ("wasip1", "wasm"),
        Target::Aarch64 | Target::Morello => ("linux", "arm64"),
        _ => ("linux", "amd64"),
    };
    let mut go = Command::new("go");
    go.env("GOOS", system).env("GOARCH", processor).current_dir(folder_of(source));
    go.args(["build", "-trimpath", "-o"]).arg(output);
    go.args(has_dynamic_linker(job).then_some("-buildmode=pie"));
    let file = source.file_name().filter(|&file| file != MODULE_FILE && file != PACKAGE);
    go.arg(Path::new(".").join(file.unwrap_or_default()));
    let ended = go.stdin(Stdio::null()).output().map_err(|error| Failure::failed(no_go(error)))?;

    let place = folder_of(source).canonicalize().unwrap_or_else(|_| source.into());
    let aim = if target.is_native() { String::new() } else { format!(" for {target}") };
    let cannot = format!("cannot build `{name}`{aim} in {}", place.display());
    let mut start = [0; 8];
    let is_archive =
        |mut file: fs::File| file.read_exact(&mut start).is_ok() && &start == b"!<arch>\n";
    let messages = String::from_utf8_lossy(&ended.stderr);
    if !ended.status.success() && !messages.contains("no Go files in") {
        return Err(Failure::invalid(format!("{cannot}:\n{}", messages.trim_end())));
    } else if !ended.status.success() || fs::File::open(output).is_ok_and(is_archive) {
        let _ = fs::remove_file(output);
        return Err(Failure::invalid(format!(
            "{cannot}, which has no `package main`; set `source` to the folder of a command, such \
             as cmd/{name}"
        )));
    }
    Ok(())
}

/// The first line of `go version`.
pub fn version() -> Result<String, String> {
    // Otherwise a module in the current folder may have it download a toolchain just to answer.
    let ended =
        Command::new("go").env("GOTOOLCHAIN", "local").arg("version").output().map_err(no_go)?;
    let text = |bytes| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
    if ended.status.success() { Ok(text(&ended.stdout)) } else { Err(no_go(text(&ended.stderr))) }
}

fn no_go(cause: impl fmt::Display) -> String {
    format!("cannot run go ({cause}); install Go, and put its `go` on the PATH")
}
