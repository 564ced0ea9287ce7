//! Works out the parts of a CPython from its executable, without running it.

use std::fs;

use dandelion_data::file::{self, MAX_DATA};

use super::{OLDEST, PythonError};
use crate::Target;
use crate::bundle::{Root, interpreter_of};

const FREE_THREADED: &str = "is a free-threaded build, which functions cannot use; choose one with the GIL in `.python-version`";

/// One CPython, on this machine or in a tree. Its paths are absolute in that root, and hold no links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation {
    pub(super) root: Root,
    pub(super) executable: String,
    /// The folder above that of the executable.
    pub(super) prefix: String,
    pub(super) minor: u32,
    /// The standard library's folder, as the interpreter will name it.
    pub(super) library: String,
    pub(super) target: Target,
    /// Its dynamic linker.
    pub(super) linker: String,
    pub(super) has_fixed_address: bool,
}

impl Installation {
    /// The one whose executable is at `path`. `None` if that is not a CPython, or is too old.
    pub(super) fn at(root: &Root, path: &str) -> Result<Option<Self>, PythonError> {
        let Ok(found) = root.resolve(path) else { return Ok(None) };
        let unsuitable = |why| Err(PythonError::Unsuitable { path: found.path.clone(), why });
        let (folder, name) = found.path.rsplit_once('/').unwrap_or_default();
        let prefix = folder.rsplit_once('/').unwrap_or_default().0;
        let libraries = ["lib", "lib64"].into_iter().flat_map(|lib| {
            let names = root.list(&format!("{prefix}/{lib}")).unwrap_or_default();
            names.into_iter().map(move |it| (format!("{prefix}/{lib}/{it}"), it))
        });
        // An executable that is just `python3` has the only library under its prefix.
        let mut libraries = libraries.filter(|(path, it)| {
            it.starts_with("python3.")
                && (it == name || matches!(name, "python" | "python3"))
                && root.resolve(&format!("{path}/os.py")).is_ok()
        });
        let library = libraries.next();
        if library.as_ref().map_or(name, |it| &it.1).ends_with('t') && name.starts_with("python3") {
            return unsuitable(FREE_THREADED);
        }
        let Some((library, name)) = library else { return Ok(None) };
        let minor = name["python3.".len()..].parse().ok().filter(|&minor| minor >= OLDEST);
        let binary = Some(&found).filter(|it| it.metadata.is_file());
        let binary =
            binary.and_then(|it| file::read(&it.source, MAX_DATA).ok()).unwrap_or_default();
        let (Some(minor), [0x7F, b'E', b'L', b'F', ..]) = (minor, &binary[..]) else {
            return Ok(None);
        };
        let (kind, target) = match binary.get(16..20) {
            Some(&[kind, 0, 62, 0]) => (kind, Target::X86_64),
            Some(&[kind, 0, 183, 0]) => (kind, Target::Aarch64),
            _ => return unsuitable("is built for neither x86-64 nor AArch64; use one that is"),
        };
        let Some(linker) = interpreter_of(&binary) else {
            return unsuitable("is statically linked, and so cannot load the runtime; use another");
        };
        let (root, executable, prefix) = (root.clone(), found.path.clone(), prefix.into());
        let has_fixed_address = u16::from(kind) == object::elf::ET_EXEC;
        Ok(Some(Self {
            root,
            executable,
            prefix,
            minor,
            library,
            target,
            linker,
            has_fixed_address,
        }))
    }

    /// Its version, like `3.12`.
    pub fn version(&self) -> String {
        format!("3.{}", self.minor)
    }

    /// The path of its executable in its root.
    pub fn executable(&self) -> &str {
        &self.executable
    }

    /// Whether it may be run here. One in a tree may be untrusted, or for another processor.
    pub fn is_on_host(&self) -> bool {
        self.root.is_host()
    }

    /// The platform tags of the wheels that it can load, newest first.
    pub fn platforms(&self) -> Vec<String> {
        let machine = self.target.machine();
        let mut tags = Vec::new();
        if self.linker.contains("ld-musl") {
            tags.extend(["musllinux_1_2".into(), "musllinux_1_1".into()]);
        } else {
            tags.extend(
                (5..=self.glibc().unwrap_or(17)).rev().map(|it| format!("manylinux_2_{it}")),
            );
            // To pip, this stands for the older names too.
            tags.push("manylinux2014".into());
        }
        tags.into_iter().chain(["linux".into()]).map(|tag| format!("{tag}_{machine}")).collect()
    }

    /// The minor version of its glibc, which lies beside the dynamic linker.
    fn glibc(&self) -> Option<u32> {
        let linker = self.root.resolve(&self.linker).ok()?.path;
        let libc = self.root.resolve(&format!("{}/libc.so.6", linker.rsplit_once('/')?.0)).ok()?;
        let bytes = libc.metadata.is_file().then(|| fs::read(libc.source))?.ok()?;
        let words = b"release version 2.";
        let digits = bytes.get(memchr::memmem::find(&bytes, words)? + words.len()..)?.get(..2)?;
        str::from_utf8(digits).ok()?.parse().ok()
    }
}
