//! Links the interpreter, once for each user and set of build inputs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::{Installation, PythonError};
use crate::compiler::C;

const SOURCES: &[(&str, &str)] = embed!(
    "/",
    "common/calls.h",
    "include/dandelion.h",
    "python/runtime.h",
    "python/arena.c",
    "python/call.c",
    "python/json.c",
    "python/main.c",
    "python/modules.c"
);

const FLAGS: [&str; 6] = [
    "-O2",
    "-DNDEBUG",
    "-fPIE",
    "-static-pie",
    "-Wl,-s,--gc-sections,-z,separate-code",
    "-Wl,--wrap=_PyTime_GetMonotonicClock",
];

/// Among megabytes of code, a displacement may by chance spell an instruction that `mpk` forbids.
/// Each of these moves the code, or its distance from the data.
const LAYOUTS: [&str; 5] = [
    "-Wl,-O0",
    "-Wl,--sort-section=name",
    "-Wl,--sort-section=alignment",
    "-Wl,-u,PyUnicode_Type,-z,max-page-size=0x10000",
    "-Wl,-u,PyInit_math,--sort-section=name,-z,max-page-size=0x20000",
];

/// Where the compiler has the other static libraries that go into the interpreter.
pub(super) fn system_libraries() -> Result<[PathBuf; 3], PythonError> {
    let find = |name: &str| {
        let path = run(C.driver().command().arg(format!("-print-file-name={name}")))?;
        let path = Some(PathBuf::from(path.trim_end())).filter(|path| path.is_absolute());
        path.ok_or_else(|| PythonError::Missing(format!("the static library {name}")))
    };
    Ok([find("libexpat.a")?, find("libz.a")?, find("libc.a")?])
}

pub(super) fn binary(
    installation: &Installation,
    is_good: impl Fn(&[u8]) -> bool,
) -> Result<Vec<u8>, PythonError> {
    let name = format!("python{}-{:016x}", installation.version(), key(installation)?);
    let path = cache().map(|folder| folder.join(name));
    // The lock is held to the end, so that workers that start together link once between them.
    let _lock = path.as_deref().and_then(|path| lock(path).ok());
    if let Some(binary) = path.as_ref().and_then(|path| fs::read(path).ok()).filter(|b| is_whole(b))
    {
        return Ok(binary);
    }
    let binary = link(installation, is_good)?;
    // A cache that cannot be written only costs time.
    let _ = path.map(|path| keep(&path, &binary));
    Ok(binary)
}

fn link(
    installation: &Installation,
    is_good: impl Fn(&[u8]) -> bool,
) -> Result<Vec<u8>, PythonError> {
    let folder = tempfile::Builder::new().prefix("dandelion-python").tempdir()?;
    for (name, text) in SOURCES {
        let path = folder.path().join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)?;
    }
    let mut binary = Vec::new();
    for layout in LAYOUTS {
        run(C
            .driver()
            .command()
            .current_dir(folder.path())
            .args(FLAGS)
            .args([layout, "-o", "interpreter", "-isystem"])
            .arg(&installation.headers)
            .args(SOURCES.iter().map(|(name, _)| name).filter(|name| name.ends_with(".c")))
            .arg(&installation.archive)
            .args(["-lexpat", "-lz", "-lm"]))?;
        binary = fs::read(folder.path().join("interpreter"))?;
        if is_good(&binary) {
            break;
        }
    }
    Ok(binary)
}

/// Changes with anything that goes into the binary.
fn key(installation: &Installation) -> Result<u64, PythonError> {
    let mut hasher = DefaultHasher::new();
    (SOURCES, FLAGS, LAYOUTS, run(C.driver().command().arg("--version"))?, env::var_os("CC"))
        .hash(&mut hasher);
    for path in system_libraries()?.iter().chain([&installation.archive]) {
        let metadata = path.metadata()?;
        (path, metadata.len(), metadata.modified()?).hash(&mut hasher);
    }
    Ok(hasher.finish())
}

/// Never a shared folder such as `/tmp`, where another user could plant an interpreter.
fn cache() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
    Some(base.join("dandelion")).filter(|folder| fs::create_dir_all(folder).is_ok())
}

fn lock(path: &Path) -> io::Result<fs::File> {
    let file = fs::File::create(path.with_file_name("python.lock"))?;
    file.lock().map(|()| file)
}

fn keep(path: &Path, binary: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(binary)?;
    file.as_file().sync_all()?;
    Ok(file.persist(path).map(drop)?)
}

/// Whether an ELF file still has its end, where the section headers are.
fn is_whole(binary: &[u8]) -> bool {
    let offset = binary.get(0x28..).and_then(|rest| rest.first_chunk());
    binary.starts_with(b"\x7fELF")
        && offset.is_some_and(|&at| usize::from_le_bytes(at) < binary.len())
}

/// Returns what the command printed.
fn run(command: &mut Command) -> Result<String, PythonError> {
    let output = command.output().map_err(|error| {
        let name = command.get_program().display();
        PythonError::Missing(format!("a C compiler, and `{name}` does not run ({error})"))
    })?;
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(PythonError::Link(text(&output.stderr)))
    }
}
