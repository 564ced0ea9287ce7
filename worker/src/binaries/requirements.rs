//! The packages of `requirements.txt`, installed with pip into `.dandelion/site-packages/`.

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use dandelion_data::archive::Files;
use dandelion_libc::python::{self, Installation, PACKAGES};
use encoding_rs::UTF_8;

use super::workspace::Workspace;
use crate::failure::{Failure, Result};
use crate::files::{read_into, walk};
use crate::terminal::note;

const REQUIREMENTS: &str = "requirements.txt";
const STAMP: &str = ".stamp";

/// What an app requires.
pub struct Requirements<'a> {
    app: &'a Path,
    text: String,
    /// Its lock keeps two commands from installing at once, where the file system has locks.
    _file: File,
}

pub struct Packages {
    /// The packages' files, by their paths in `folder`.
    pub files: Files,
    pub folder: PathBuf,
    /// Whether they were installed just now.
    pub is_new: bool,
}

impl<'a> Requirements<'a> {
    /// `None` if `app` requires nothing.
    pub fn of(app: &'a Path) -> Result<Option<Self>> {
        let list = app.join(REQUIREMENTS);
        let mut file = match File::open(&list) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(Failure::reading(&list))?,
        };
        let _ = file.lock();
        let mut bytes = Vec::new();
        io::copy(&mut file, &mut bytes).map_err(Failure::reading(&list))?;
        // Only pip decides whether the text is valid.
        let text = UTF_8.decode(&bytes).0.into_owned();
        Ok(Some(Self { app, text, _file: file }).filter(|it| it.words().next().is_some()))
    }

    /// The packages for `python`. They are installed if they are out of date.
    pub fn install(&self, python: &Installation) -> Result<Packages> {
        let workspace = Workspace::of(self.app);
        let folder = workspace.path(&match python.is_on_host() {
            true => "site-packages".into(),
            false => format!("site-packages-{}-{}", python.version(), python.platforms()[0]),
        });
        let folder = path::absolute(&folder).map_err(Failure::writing(&folder))?;
        // The stamp is written last and removed with the folder, so it marks a complete installation.
        let (stamp_file, stamp) = (folder.join(STAMP), self.stamp(python));
        let is_new = !fs::read(&stamp_file).is_ok_and(|old| old == stamp.as_bytes());
        if is_new {
            self.run_pip(python, &folder)?;
            python.compile(&folder, PACKAGES);
            workspace
                .write(&stamp_file, stamp.as_bytes())
                .map_err(Failure::writing(&stamp_file))?;
        }
        let mut files = Files::default();
        collect(&mut files, &folder, Path::new(""))?;
        Ok(Packages {
            files,
            folder: workspace.path(&folder.file_name().unwrap_or_default().to_string_lossy()),
            is_new,
        })
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        let of_line = |line| str::split_whitespace(line).take_while(|word| !word.starts_with('#'));
        self.text.lines().flat_map(of_line)
    }

    /// A hash of the requirements and of what they name: archives, constraints, further lists, and the sources
    /// of a local project.
    fn stamp(&self, python: &Installation) -> String {
        let mut hasher = blake3::Hasher::new();
        hasher.update(
            format!("2 {} {} {}", python.version(), python.executable(), self.text).as_bytes(),
        );
        // Building a project leaves these in it.
        let is_source = |path: &Path| {
            !(path.ends_with("build")
                || path.ends_with("__pycache__")
                || path.join("pyvenv.cfg").exists())
                && path.extension().is_none_or(|it| it != "egg-info")
        };
        let is_project =
            |path: &Path| ["pyproject.toml", "setup.py"].iter().any(|it| path.join(it).exists());
        let paths = self.words().map(|word| self.app.join(word));
        for path in paths.filter(|path| path.is_file() || is_project(path)) {
            let mut files = match path.is_file() {
                true => vec![path],
                false => walk(Path::new(""), &path, &is_source).unwrap_or_default(),
            };
            files.sort();
            for bytes in files.iter().flat_map(fs::read) {
                hasher.update(blake3::hash(&bytes).as_bytes());
            }
        }
        hasher.finalize().to_string()
    }

    fn run_pip(&self, python: &Installation, folder: &Path) -> Result {
        let mut pip = pip(python)?;
        note(format!("installing {REQUIREMENTS} for Python {}", python.version()));
        if folder.exists() {
            fs::remove_dir_all(folder).map_err(Failure::writing(folder))?;
        }
        fs::create_dir_all(folder).map_err(Failure::writing(folder))?;
        pip.args(["install", "-r", REQUIREMENTS, "--prefer-binary", "--quiet", "--no-compile"])
            .args(["--no-input", "--no-warn-conflicts", "--target"])
            .arg(folder)
            .envs([("PIP_DISABLE_PIP_VERSION_CHECK", "1"), ("PIP_ROOT_USER_ACTION", "ignore")])
            .envs([("PIP_USER", "0"), ("PIP_REQUIRE_VIRTUALENV", "0")]);
        let mut advice = "see what pip said above";
        if !python.is_on_host() {
            pip.args(["--only-binary=:all:", "--python-version", &python.version()]);
            pip.args(python.platforms().iter().map(|tag| format!("--platform={tag}")));
            advice =
                "see what pip said above, and note that with a `root` each package needs a wheel";
        }
        if !succeeds(pip.current_dir(self.app).stdout(io::stderr())) {
            let list = self.app.join(REQUIREMENTS);
            return Err(Failure::failed(format!("cannot install {}; {advice}", list.display())));
        }
        Ok(())
    }
}

/// The pip to run. It builds and evaluates markers for the Python that runs it, so that is the functions' own
/// if it can be.
fn pip(python: &Installation) -> Result<Command> {
    let own = python.compiler().or_else(python::executable).unwrap_or("python3".into());
    let own = own.to_string_lossy();
    // A Python without pip may still have the wheel that it would install pip from.
    let bundled = "import ensurepip, glob, runpy, sys; \
                   sys.path[:0] = glob.glob(ensurepip.__path__[0] + '/_bundled/pip*') \
                   or glob.glob('/usr/share/python-wheels/pip*'); runpy.run_module('pip', run_name='__main__')";
    let lines: [&[&str]; 5] = [
        &[&own, "-m", "pip"],
        &[&own, "-c", bundled],
        &["python3", "-m", "pip", "--python", &own],
        &["pip3", "--python", &own],
        &["pip", "--python", &own],
    ];
    let command = |line: &[&str]| {
        let mut command = Command::new(line[0]);
        command.args(&line[1..]);
        command
    };
    let works = |line: &&[&str]| {
        succeeds(command(line).arg("--version").stdout(Stdio::null()).stderr(Stdio::null()))
    };
    lines.into_iter().find(works).map(command).ok_or_else(|| {
        Failure::failed(format!("{REQUIREMENTS} needs pip; install the package python3-pip"))
    })
}

fn succeeds(command: &mut Command) -> bool {
    command.stdin(Stdio::null()).status().is_ok_and(|status| status.success())
}

/// Adds the files in `folder` of `top`, but for pip's scripts. Hidden ones count: some wheels have a `.libs`.
fn collect(files: &mut Files, top: &Path, folder: &Path) -> Result {
    let full = top.join(folder);
    for entry in fs::read_dir(&full).map_err(Failure::reading(&full))? {
        let entry = entry.map_err(Failure::reading(&full))?;
        let path = folder.join(entry.file_name());
        if path == Path::new("bin") || path == Path::new(STAMP) {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            collect(files, top, &path)?;
        } else {
            read_into(files, &path, &entry.path())?;
        }
    }
    Ok(())
}
