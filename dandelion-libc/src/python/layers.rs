//! Bundles an interpreter with its standard library, their libraries, and the runtime.

use dandelion_data::archive::Node;
use dandelion_data::{Blob, Bundle};

use super::{Installation, PACKAGE, PythonError, RUNTIME, bytecode};
use crate::Target;
use crate::bundle::Bundler;

const MODULES: &[(&str, &str)] = embed!(
    "/python/",
    "_dandelion_calls.py",
    "_dandelion_handler.py",
    "_dandelion_lambda.py",
    "_dandelion_numpy.py",
    "_dandelion_program.py",
    "_dandelion_random.py",
    "_dandelion_report.py",
    "_dandelion_samples.py",
    "_dandelion_server.py",
    "_dandelion_start.py",
    "_dandelion_warm.py"
);

/// The entries of the standard library's folder that need a screen, are of no use in a function, or belong to
/// this one machine.
pub(super) const LEFT_OUT: [&str; 8] = [
    "dist-packages",
    "ensurepip",
    "idlelib",
    "site-packages",
    "sitecustomize.py",
    "test",
    "tkinter",
    "turtledemo",
];

/// Wheels count on these beside glibc, and so do not bring them.
const FOR_WHEELS: [&str; 2] = ["libstdc++.so.6", "libz.so.1"];

/// What `build.rs` has made for one processor. The files are empty if it had no compiler for that.
pub(super) struct Native {
    runtime: &'static [u8],
    launcher: &'static [u8],
    /// The dynamic linker that the launcher asks for.
    linker: &'static str,
}

macro_rules! native {
    ($machine:literal, $linker:literal) => {
        Native {
            runtime: include_bytes!(concat!(env!("OUT_DIR"), "/python-", $machine)),
            launcher: include_bytes!(concat!(env!("OUT_DIR"), "/python-launcher-", $machine)),
            linker: $linker,
        }
    };
}

impl Installation {
    /// Its binary and layers. `bundler` must be new, and for its root; it can go on to add further layers.
    pub fn bundle(&self, bundler: &mut Bundler<'_>) -> Result<Bundle, PythonError> {
        let native = self.runtime()?;
        let mut binary = bundler.add_program(&self.executable)?;
        if let Some(library) = self.shared_library().filter(|_| self.has_fixed_address)
            && self.linker == native.linker
            && bundler.add_library(&library).is_empty()
        {
            bundler.add_node("/etc/ld.so.preload", Node::file(library));
            binary = Blob::from(native.launcher);
        }
        FOR_WHEELS.iter().for_each(|name| drop(bundler.add_library(name)));
        bundler.add_node(&format!("{RUNTIME}/runtime.so"), Node::file(native.runtime));
        for &(name, text) in MODULES.iter().chain(PACKAGE) {
            bundler.add_node(&format!("{RUNTIME}/{name}"), Node::file(text));
        }

        // A module that lacks a library fails to import here too, so that is not reported.
        let (library, has_bytecode) =
            (self.root.resolve(&self.library)?, bytecode::is_current(self));
        bundler.add_tree(&self.library, &|path| is_wanted(path, &library.path, has_bytecode))?;
        // conda's Python looks for time zones only under its own prefix.
        let zones = format!("{}/share/zoneinfo", self.prefix);
        if self.prefix != "/usr" && self.root.resolve(&zones).is_ok() {
            bundler.add_tree(&zones, &|_| true)?;
        }
        // A tree is put together for its functions, and so are the packages in it.
        for folder in self.package_folders().iter().filter(|_| !self.root.is_host()) {
            bundler.add_tree(folder, &|_| true)?;
        }
        let mut layers = bundler.take_layers()?;
        if !has_bytecode {
            layers.extend(bytecode::layer(self, &library, &layers));
        }
        Ok(Bundle::new(binary, layers))
    }

    pub(super) fn runtime(&self) -> Result<Native, PythonError> {
        let native = match self.target {
            Target::Aarch64 => native!("aarch64", "/lib/ld-linux-aarch64.so.1"),
            _ => native!("x86_64", "/lib64/ld-linux-x86-64.so.2"),
        };
        Some(native).filter(|it| !it.runtime.is_empty()).ok_or_else(|| PythonError::Unsuitable {
            path: self.executable.clone(),
            why: "is for a processor that this build of Dandelion has no Python runtime for; \
                  build Dandelion with a C compiler for that, such as `gcc-aarch64-linux-gnu`",
        })
    }

    /// The path of its libpython, if it has one.
    fn shared_library(&self) -> Option<String> {
        let multiarch = format!("lib/{}-linux-gnu", self.target.machine());
        let paths = [&*multiarch, "lib64", "lib"]
            .map(|folder| format!("{}/{folder}/libpython{}.so.1.0", self.prefix, self.version()));
        // The linker's list of libraries to preload has no way to quote.
        let is_plain = |path: &str| !path.contains([' ', '\t', '\n', ':', '#']);
        paths.into_iter().find(|path| is_plain(path) && self.root.resolve(path).is_ok())
    }

    /// Where pip and the system's package manager have installed packages for it.
    fn package_folders(&self) -> Vec<String> {
        let (prefix, name) = (&self.prefix, format!("python{}", self.version()));
        let mut folders = vec![format!("{prefix}/lib/python3/dist-packages")];
        for lib in ["lib", "lib64", "local/lib", "local/lib64"] {
            folders
                .extend(["site", "dist"].map(|it| format!("{prefix}/{lib}/{name}/{it}-packages")));
        }
        folders.retain(|folder| self.root.resolve(folder).is_ok());
        folders
    }
}

fn is_wanted(path: &str, library: &str, with_bytecode: bool) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let is_left_out =
        folder == library && (LEFT_OUT.contains(&name) || name.starts_with("config-"));
    let is_optimised = name.ends_with(".opt-1.pyc") || name.ends_with(".opt-2.pyc");
    !(is_left_out
        || is_optimised
        || name.starts_with("_tkinter.")
        || name == "__pycache__" && !with_bytecode)
}
