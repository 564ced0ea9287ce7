//! Python functions: the user's own CPython, with the runtime in `python/` preloaded into it.
//!
//! A Python function is an ordinary dynamically linked program. Its binary and its lower layers are an
//! [`Installation`], and are the same for every function that uses that; the script is among its files in `/app`.

mod bytecode;
mod choice;
mod installation;
mod layers;
mod scan;
mod script;

use std::path::{Path, PathBuf};

use dandelion_data::wording::{quoted, tamed};

use crate::bundle::{BundleError, Root};
pub use installation::Installation;
pub use scan::{parameters, returns_response};
pub use script::add_script;

/// The path and the text of each file of the package `dandelion`, which also imports under plain CPython.
pub const PACKAGE: &[(&str, &str)] = embed!(
    "/python/",
    "dandelion/__init__.py",
    "dandelion/_calls.py",
    "dandelion/_json.py",
    "dandelion/_services.py",
    "dandelion/_web.py",
    "dandelion/objects.py",
    "dandelion/py.typed",
    "dandelion/state.py",
    "dandelion/testing.py"
);

/// Where a function has its packages.
pub const PACKAGES: &str = "/app/site-packages";

/// The folder of the runtime, in a function.
const RUNTIME: &str = "/usr/lib/dandelion/python";

/// The oldest minor version that `python/` is written for.
const OLDEST: u32 = 10;

/// Why there is no interpreter.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PythonError {
    /// None was asked for, and none was found in this place.
    #[error(
        "there is no Python 3.{OLDEST} or later {0}; install the package `python3`, or get one with uv or pyenv"
    )]
    Missing(String),
    /// The one that was asked for was not found.
    #[error("{source_of_wish} asks for {}, which is not a Python 3.{OLDEST} or later {place}; install it, or name another", quoted(.wish))]
    NotAsWished {
        /// A version or a folder.
        wish: String,
        /// The file or the variable that has it.
        source_of_wish: String,
        /// Where it was looked for.
        place: String,
    },
    /// The file that asks for a version cannot be read.
    #[error("cannot read {}: {why}", tamed(.path))]
    VersionFile {
        /// The file.
        path: String,
        /// The reason.
        why: String,
    },
    /// The one that was found cannot be used.
    #[error("the Python at {} {why}", tamed(.path))]
    Unsuitable {
        /// Its executable.
        path: String,
        /// The reason, and the fix.
        why: &'static str,
    },
    /// Its files cannot be bundled.
    #[error(transparent)]
    Bundle(#[from] BundleError),
}

/// The version and the place of the Python that an app in the working folder gets.
pub fn status() -> Result<String, PythonError> {
    let python = Installation::find(&Root::host(), Some(Path::new(".")))?;
    Ok(format!("Python {} at {}", python.version(), python.executable()))
}

/// The executable of the Python that a worker gives to a script that comes without one.
pub fn executable() -> Option<PathBuf> {
    Some(Installation::find(&Root::host(), None).ok()?.executable().into())
}

/// Adds the variables that start the runtime to a function's `environment`. The runtime removes them again.
/// `warms_up` says that all calls share the script's start-up, which is then worth making longer.
/// `is_sealed` says that no call can load a library.
pub fn add_variables(environment: &mut Vec<String>, warms_up: bool, is_sealed: bool) {
    let own = environment.extract_if(.., |it| it.starts_with("LD_PRELOAD=")).last();
    let own = own.as_deref().map_or("", |it| &it["LD_PRELOAD=".len()..]);
    environment.push(format!("LD_PRELOAD={RUNTIME}/runtime.so {own}"));
    // A symbol that is bound lazily would be bound again in every call.
    environment.insert(0, "LD_BIND_NOW=1".into());
    let kind = if is_sealed { "sealed" } else { "1" };
    environment.extend(warms_up.then(|| format!("DANDELION_WARM_UP={kind}")));
}
