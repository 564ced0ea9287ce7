//! Chooses a Python, as the user's other tools would.

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use dandelion_data::decode_lines;
use dandelion_data::file::{self, MAX_TEXT};

use super::{Installation, OLDEST, PythonError};
use crate::bundle::Root;

/// Names the folder that holds `bin/python3`, and overrides every other choice on this machine.
const PREFIX: &str = "DANDELION_PYTHON_PREFIX";

const VERSION_FILE: &str = ".python-version";

/// What stands in for `PATH` in a tree, and comes after it on this machine.
const USUAL: [&str; 4] = ["/usr/local/bin", "/opt/conda/bin", "/usr/bin", "/bin"];

type Found = Result<Option<Installation>, PythonError>;

impl Installation {
    /// The Python in `root` for the app in `folder`. That is the first of: the one that
    /// `DANDELION_PYTHON_PREFIX` names; the version in the nearest `.python-version`; that of the active virtual
    /// environment; `python3` on `PATH`; and the newest there. Nothing in a tree is run.
    pub fn find(root: &Root, folder: Option<&Path>) -> Result<Self, PythonError> {
        let search = Search { root, folder };
        let place = || root.place();
        let unmet = |wish: String, source_of_wish: String| PythonError::NotAsWished {
            wish,
            source_of_wish,
            place: place(),
        };
        let python = if let Some(prefix) = variable(PREFIX).filter(|_| root.is_host()) {
            let found = search.first(search.executables(&[prefix.join("bin")]), |_| true)?;
            found.ok_or_else(|| unmet(prefix.display().to_string(), PREFIX.into()))?
        } else if let Some(file) = folder.and_then(version_file)
            && let Some(wish) = wished_version(&file)?
        {
            search.version(&wish)?.ok_or_else(|| unmet(wish, file.display().to_string()))?
        } else {
            let found = search.first(search.executables(&search.path()), |_| true)?;
            found.ok_or_else(|| PythonError::Missing(place()))?
        };
        python.runtime().map(|_| python)
    }

    /// An executable on this machine that writes its bytecode: its own, or one of the same version.
    pub fn compiler(&self) -> Option<PathBuf> {
        if self.is_on_host() {
            return Some(self.executable().into());
        }
        let search = Search { root: &Root::host(), folder: None };
        Some(search.version(&self.version()).ok()??.executable().into())
    }
}

struct Search<'a> {
    root: &'a Root,
    folder: Option<&'a Path>,
}

impl Search<'_> {
    /// The folders to search, in order.
    fn path(&self) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        if self.root.is_host() {
            folders.extend(variable("VIRTUAL_ENV").map(|it| it.join("bin")));
            folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        }
        folders.retain(|it| it.is_absolute());
        folders.into_iter().chain(USUAL.map(PathBuf::from)).collect()
    }

    /// Each `python3` in `folders`, and then each `python3.N`, newest first.
    fn executables(&self, folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
        let numbered = folders.iter().flat_map(|folder| {
            let names = self.root.list(&folder.to_string_lossy()).unwrap_or_default();
            let minor = |name: &String| name.strip_prefix("python3.")?.parse::<u32>().ok();
            let mut minors: Vec<_> =
                names.iter().filter_map(minor).filter(|&it| it >= OLDEST).collect();
            minors.sort_unstable();
            minors.into_iter().rev().map(move |minor| folder.join(format!("python3.{minor}")))
        });
        folders.iter().map(|folder| folder.join("python3")).chain(numbered)
    }

    /// `wish` is as pyenv or uv writes it: `3.12`, `3.12.1`, `cpython@3.12`, or the name of an installation.
    fn version(&self, wish: &str) -> Found {
        let number = wish.trim_start_matches("cpython").trim_start_matches(['-', '@']);
        let number = number.split('-').next().unwrap_or_default();
        let has_number = |version: &str| format!("{version}.").starts_with(&format!("{number}."));
        let mut managed = if self.root.is_host() { managed() } else { Vec::new() };
        managed.retain(|(name, _)| name == wish || has_number(&numbers(name).join(".")));
        managed.sort_by_key(|(name, _)| {
            (
                name == wish,
                numbers(name).iter().map(|it| it.parse::<u32>().ok()).collect::<Vec<_>>(),
            )
        });
        let managed = managed.into_iter().rev().map(|(_, folder)| folder.join("bin/python3"));
        let is_right = |python: &Installation| match python.is_on_host() {
            _ if has_number(&python.version()) => true,
            _ if !number.starts_with(&format!("{}.", python.version())) => false,
            true => self
                .ask(python.executable().as_ref(), "'%d.%d.%d' % sys.version_info[:3]")
                .is_some_and(|it| it == number),
            false => true,
        };
        let path = self.path();
        let active = path.first().filter(|_| variable("VIRTUAL_ENV").is_some());
        if let Ok(found @ Some(_)) = self.first(active.map(|it| it.join("python3")), is_right) {
            return Ok(found);
        }
        match self.first(managed, |_| true)? {
            None => self.first(self.executables(&path), is_right),
            found => Ok(found),
        }
    }

    /// The first of `executables` that is a Python and `is_right`.
    fn first(
        &self,
        executables: impl IntoIterator<Item = PathBuf>,
        is_right: impl Fn(&Installation) -> bool,
    ) -> Found {
        let mut all = executables.into_iter().map(|path| self.behind(&path));
        all.find(|it| !it.as_ref().is_ok_and(|it| it.as_ref().is_none_or(|it| !is_right(it))))
            .unwrap_or(Ok(None))
    }

    /// The Python that `path` runs. It may be a link, a script such as pyenv's, or a copy in a virtual environment.
    fn behind(&self, path: &Path) -> Found {
        let direct = Installation::at(self.root, &path.to_string_lossy())?;
        if direct.is_some() || !self.root.is_host() || !path.is_file() {
            return Ok(direct);
        }
        if let Some(Ok(found @ Some(_))) =
            self.behind_shim(path).map(|it| Installation::at(self.root, &it.to_string_lossy()))
        {
            return Ok(found);
        }
        let base = "'%s/bin/python%d.%d%s' % (sys.base_prefix, *sys.version_info[:2], sys.abiflags.strip('dm'))";
        self.ask(path, base).map_or(Ok(None), |base| Installation::at(self.root, &base))
    }

    /// Where pyenv's shim at `path` leads, if the choice is its global one. Running it takes longer than most scripts.
    fn behind_shim(&self, path: &Path) -> Option<PathBuf> {
        let pyenv = pyenv().filter(|it| path == it.join("shims/python3"))?;
        let version = match env::var("PYENV_VERSION").ok().filter(|it| !it.is_empty()) {
            Some(version) => version,
            None if version_file(self.folder.unwrap_or(Path::new("/"))).is_some() => return None,
            None => wished_version(&pyenv.join("version")).ok()??,
        };
        Some(pyenv.join("versions").join(version).join("bin/python3"))
    }

    /// The value of `expression` in the Python at `path`.
    fn ask(&self, path: &Path, expression: &str) -> Option<String> {
        let mut command = Command::new(path);
        command.args(["-I", "-S", "-c", &format!("import sys; print({expression})")]);
        // pyenv chooses by the working folder.
        command.current_dir(self.folder.filter(|it| it.is_dir()).unwrap_or(Path::new("/")));
        let output = command.stdin(Stdio::null()).output().ok().filter(|it| it.status.success())?;
        Some(String::from_utf8(output.stdout).ok()?.trim_end().into())
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(name)?).ok()
}

/// The nearest version file at or above `folder`.
fn version_file(folder: &Path) -> Option<PathBuf> {
    let folder = Path::new(".").join(folder).canonicalize().ok()?;
    folder.ancestors().map(|it| it.join(VERSION_FILE)).find(|it| it.is_file())
}

/// The first version in the file at `path`, unless that leaves the choice to the system.
fn wished_version(path: &Path) -> Result<Option<String>, PythonError> {
    let unreadable = |why| PythonError::VersionFile { path: path.display().to_string(), why };
    let bytes = file::read(path, MAX_TEXT).map_err(|error| unreadable(error.to_string()))?;
    let text = decode_lines(&bytes).map_err(|error| unreadable(error.to_string()))?;
    let mut lines = text.lines().filter_map(|line| line.split_whitespace().next());
    Ok(lines.find(|word| !word.starts_with('#')).filter(|&word| word != "system").map(Into::into))
}

fn in_home(path: &str) -> Option<PathBuf> {
    Some(variable("HOME")?.join(path))
}

fn pyenv() -> Option<PathBuf> {
    variable("PYENV_ROOT").or_else(|| in_home(".pyenv"))
}

/// The name and the folder of each Python that pyenv or uv has installed.
fn managed() -> Vec<(String, PathBuf)> {
    let pyenv = pyenv().map(|it| it.join("versions"));
    let data = variable("XDG_DATA_HOME").or_else(|| in_home(".local/share"));
    let uv = variable("UV_PYTHON_INSTALL_DIR").or(data.map(|it| it.join("uv/python")));
    let entries = pyenv.into_iter().chain(uv).flat_map(fs::read_dir).flatten().flatten();
    entries.filter_map(|it| Some((it.file_name().into_string().ok()?, it.path()))).collect()
}

/// The parts of the version in a name such as `3.12.1` or `cpython-3.12.1-linux-x86_64-gnu`. A variant such as
/// `3.13.0t` has none, and is chosen only by its whole name.
fn numbers(name: &str) -> Vec<&str> {
    let version =
        name.strip_prefix("cpython-").map_or(name, |rest| rest.split('-').next().unwrap_or(rest));
    let is_plain = version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if is_plain { version.split('.').collect() } else { Vec::new() }
}
