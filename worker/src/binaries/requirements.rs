//! The packages of `requirements.txt`, installed with pip into `.dandelion/site-packages/`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use dandelion_data::archive::Files;
use dandelion_libc::python;
use encoding_rs::UTF_8;

use super::workspace::Workspace;
use crate::failure::{Failure, Result};
use crate::files::{read_into, walk};
use crate::terminal::note;

const REQUIREMENTS: &str = "requirements.txt";
const FOLDER: &str = "site-packages";

pub struct Packages {
    /// The packages' files, by their paths in a function's working folder.
    pub files: Files,
    pub folder: PathBuf,
    /// Whether they were installed just now.
    pub is_new: bool,
}

impl Packages {
    /// The packages that `app` requires, if any. They are installed if they are out of date.
    pub fn of(app: &Path) -> Result<Option<Self>> {
        let list = app.join(REQUIREMENTS);
        let mut file = match File::open(&list) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(Failure::reading(&list))?,
        };
        // Keeps two commands from installing at once, where the file system has locks.
        let _ = file.lock();
        let mut bytes = Vec::new();
        io::copy(&mut file, &mut bytes).map_err(Failure::reading(&list))?;
        // Only pip decides whether the text is valid.
        let (text, ..) = UTF_8.decode(&bytes);
        if words(&text).next().is_none() {
            return Ok(None);
        }

        let (workspace, version) = (Workspace::of(app), version()?);
        let folder = workspace.path(FOLDER);
        // The stamp is written last and removed with the folder, so it marks a complete
        // installation.
        let (stamp_file, stamp) = (folder.join(".stamp"), stamp(app, &text, &version));
        let is_new = !fs::read(&stamp_file).is_ok_and(|old| old == stamp.as_bytes());
        if is_new {
            install(app, &folder, &version)?;
            workspace
                .write(&stamp_file, stamp.as_bytes())
                .map_err(Failure::writing(&stamp_file))?;
        }

        let scripts = folder.join("bin");
        let all = walk(&folder, Path::new(""), &|path| path != scripts)?;
        let (native, pure): (Vec<_>, Vec<_>) = all.into_iter().partition(|path| is_native(path));
        if is_new {
            warn_of(&native, &folder);
        }
        let mut files = Files::default();
        for path in pure {
            read_into(&mut files, &Path::new(FOLDER).join(&path), &folder.join(&path))?;
        }
        Ok(Some(Self { files, folder, is_new }))
    }
}

fn words(requirements: &str) -> impl Iterator<Item = &str> {
    let of_line = |line| str::split_whitespace(line).take_while(|word| !word.starts_with('#'));
    requirements.lines().flat_map(of_line)
}

/// A hash of the requirements and of the files that they name: wheels, constraints and further
/// lists.
fn stamp(app: &Path, requirements: &str, version: &str) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(format!("{version} {:?} {requirements}", python::executable()).as_bytes());
    for bytes in words(requirements).filter_map(|word| fs::read(app.join(word)).ok()) {
        hasher.update(blake3::hash(&bytes).as_bytes());
    }
    hasher.finalize().to_string()
}

/// The version of the Python in which functions run, like `3.11`.
fn version() -> Result<String> {
    let text = match python::executable() {
        Some(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        None => python::status().map_err(Failure::failed)?,
    };
    let minor = text.split_once("3.").map_or("", |(_, rest)| rest);
    Ok(format!("3.{}", minor.chars().take_while(char::is_ascii_digit).collect::<String>()))
}

fn install(app: &Path, folder: &Path, version: &str) -> Result {
    let mut pip = pip()?;
    note(format!("installing {REQUIREMENTS} for Python {version}"));
    if folder.exists() {
        fs::remove_dir_all(folder).map_err(Failure::writing(folder))?;
    }
    fs::create_dir_all(folder).map_err(Failure::writing(folder))?;
    // Wheels only, as building from source would run a package's code outside any sandbox.
    pip.args(["install", "--only-binary=:all:", "--python-version", version, "-r", REQUIREMENTS])
        .args(["--quiet", "--no-compile", "--no-input", "--no-warn-conflicts", "--target"])
        .arg(path::absolute(folder).map_err(Failure::writing(folder))?)
        .envs([("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("PIP_ROOT_USER_ACTION", "ignore")])
        .envs([("PIP_USER", "0"), ("PIP_REQUIRE_VIRTUALENV", "0")]);
    if !succeeds(pip.current_dir(app).stdout(io::stderr())) {
        return Err(Failure::failed(format!(
            "cannot install {}; see what pip said above, and note that each package needs a wheel",
            app.join(REQUIREMENTS).display()
        )));
    }
    if let Some(python) = python::executable() {
        // Unchecked, since a function's files have no dates. What fails is compiled on import.
        let mut compile = Command::new(python);
        compile.args(["-I", "-m", "compileall", "-qq", "--invalidation-mode=unchecked-hash"]);
        succeeds(compile.args(["-d", FOLDER, "."]).current_dir(folder).stdout(Stdio::null()));
    }
    Ok(())
}

/// The pip to run. That of the functions' Python is preferred, since pip evaluates environment
/// markers for its own interpreter.
fn pip() -> Result<Command> {
    let pythons = python::executable().into_iter().chain(["python3".into()]);
    let modules = pythons.map(|python| (python, &["-m", "pip"][..]));
    let mut all = modules.chain(["pip3", "pip"].map(|program| (program.into(), &[][..])));
    let command = |(program, arguments): &(PathBuf, &[&str])| {
        let mut command = Command::new(program);
        command.args(*arguments);
        command
    };
    let works = |pip: &_| {
        succeeds(command(pip).arg("--version").stdout(Stdio::null()).stderr(Stdio::null()))
    };
    all.find(works).as_ref().map(command).ok_or_else(|| {
        Failure::failed(format!("{REQUIREMENTS} needs pip; install the package python3-pip"))
    })
}

fn succeeds(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).status().is_ok_and(|status| status.success())
}

fn is_native(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(".so")
}

/// Warns of each package that has any of the `native` files, according to its `RECORD`.
fn warn_of(native: &[PathBuf], folder: &Path) {
    let owner = |entry: fs::DirEntry| {
        let record = fs::read_to_string(entry.path().join("RECORD")).ok()?;
        let mut paths = record.lines().filter_map(|line| line.split(',').next());
        let name = entry.file_name().to_str()?.split_once('-')?.0.to_owned();
        paths.any(|path| native.iter().any(|each| each == Path::new(path))).then_some(name)
    };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for package in entries.filter_map(owner).collect::<BTreeSet<_>>() {
        note(format!(
            "warning: the native extension modules of `{package}` are left out, as a function \
             cannot load them; the package works only if it can do without"
        ))
    }
}
