//! Python functions: the system's CPython, linked as a static program around `python/`.
//!
//! A Python function is an ordinary program with two archives. The binary and the first archive, the
//! standard library, are the same for every function; the second holds the script and its files.

mod installation;
mod library;
mod link;
mod scan;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use dandelion_data::archive::{BadPath, Files};
use dandelion_data::{Blob, Bytes};

use installation::Installation;
pub use scan::parameters;

/// The text of `dandelion.py`, which also imports under plain CPython.
pub const MODULE: &str = include_str!("../../python/dandelion.py");

/// With this in its environment, the interpreter stops short of the handler or the program. It then
/// exits with 1 if the script can never work.
pub const CHECK_ONLY: &str = "DANDELION_CHECK_ONLY=1";

/// What the last line of standard error then begins with, if the script has seeded a generator itself.
/// The rest of the line differs if the seeds do.
pub const SEEDED: &str = "seeded with ";

/// The file in `/app` that tells the interpreter which of the others is the script.
const POINTER: &str = ".dandelion-script";

/// Why there is no interpreter.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PythonError {
    /// A part of the system's Python or C toolchain is not installed.
    #[error(
        "Python functions need {0}; install the packages `libpython3-dev zlib1g-dev libexpat1-dev gcc`"
    )]
    Missing(String),
    /// The compiler refused, with this output.
    #[error("cannot link the Python interpreter:\n{0}")]
    Link(String),
    /// A file could not be read or written.
    #[error("cannot prepare the Python interpreter: {0}")]
    Io(#[from] io::Error),
    /// A file has a path that an archive cannot hold.
    #[error(transparent)]
    Path(#[from] BadPath),
}

/// The version of Python that functions get and where it is, found without linking anything.
pub fn status() -> Result<String, PythonError> {
    let installation = Installation::find()?;
    link::system_libraries()?;
    Ok(format!("Python {} in {}", installation.version(), installation.library.display()))
}

/// The system's own executable of that version, with which to install packages.
pub fn executable() -> Option<PathBuf> {
    Some(Installation::find().ok()?.executable()).filter(|path| path.is_file())
}

/// The linked interpreter and its standard library, which all Python functions share.
#[derive(Debug)]
pub struct Interpreter {
    installation: Installation,
    binary: Vec<u8>,
    library: Vec<u8>,
}

/// Keeps the interpreter, and so the one copy of it, for as long as any function holds a part.
struct Part(Arc<Interpreter>, fn(&Interpreter) -> &[u8]);

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        self.1(&self.0)
    }
}

impl Interpreter {
    /// Links it, unless it is in memory or in the cache. Several layouts of the binary are tried, in
    /// search of one that `is_good`.
    pub fn get(is_good: impl Fn(&[u8]) -> bool) -> Result<Arc<Self>, PythonError> {
        static IN_USE: Mutex<Weak<Interpreter>> = Mutex::new(Weak::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(interpreter) = in_use.upgrade() {
            return Ok(interpreter);
        }
        let installation = Installation::find()?;
        let binary = link::binary(&installation, is_good)?;
        let library = library::archive(&installation)?;
        let interpreter = Arc::new(Self { installation, binary, library });
        *in_use = Arc::downgrade(&interpreter);
        Ok(interpreter)
    }

    /// The static program.
    pub fn binary(self: &Arc<Self>) -> Bytes {
        Bytes::from_owner(Part(self.clone(), |interpreter| &interpreter.binary))
    }

    /// The archives with which it runs `script` as the function `name`, beside `files`.
    pub fn archives(
        self: &Arc<Self>,
        name: &str,
        script: &Bytes,
        mut files: Files,
    ) -> Result<Vec<Blob>, PythonError> {
        let path = self.script_path(name, script, &files);
        files.add(&path, script.clone())?;
        files.add(POINTER, path)?;
        let library = Bytes::from_owner(Part(self.clone(), |interpreter| &interpreter.library));
        Ok(vec![library.into(), files.archive("app")?])
    }

    /// A script that is among the files keeps its path. Any other is called after the function, but
    /// must not hide a module: a function `json` is likely to import the real one.
    fn script_path(&self, name: &str, script: &Bytes, files: &Files) -> String {
        let mut own = files.iter().filter(|(path, _)| path.ends_with(".py"));
        if let Some((path, _)) =
            own.find(|(_, node)| node.contents.read().is_ok_and(|it| it == script))
        {
            return path.into();
        }
        let module = format!("{name}.py");
        let is_in_app = files.iter().any(|(path, _)| {
            let top = path.trim_start_matches("site-packages/").split('/').next();
            top == Some(name) || top == Some(&module)
        });
        let is_standard = |entry: &str| self.installation.library.join(entry).exists();
        if is_in_app || is_standard(name) || is_standard(&module) {
            format!("{name}.function.py")
        } else {
            module
        }
    }
}
