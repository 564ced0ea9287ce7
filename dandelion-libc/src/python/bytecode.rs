//! Compiles modules ahead. A function cannot keep bytecode, so it would compile a module at each import.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use dandelion_data::Blob;
use dandelion_data::archive::{Files, Node};
use dandelion_data::file::{self, MAX_DATA};

use super::Installation;
use super::layers::LEFT_OUT;
use crate::bundle::{Resolved, cache};

/// Hardly anything imports these, so they have bytecode only if the whole library was compiled.
const RARELY_USED: [&str; 3] = ["mailbox", "pyclbr", "tabnanny"];

impl Installation {
    /// Compiles the modules in `folder`, which a function has at `place`, if this machine has a Python for that.
    pub fn compile(&self, folder: &Path, place: &str) {
        if let Some(python) = self.compiler() {
            // It fails if any module does, and importing that will say why.
            let _ = compile_all(&mut Command::new(python), folder, place).status();
        }
    }
}

/// The bytecode is not checked against its source, and is the same every time.
fn compile_all<'a>(python: &'a mut Command, folder: &Path, place: &str) -> &'a mut Command {
    // Python's pool of processes needs POSIX semaphores.
    let jobs = if Path::new("/dev/shm").is_dir() { "-j0" } else { "-j1" };
    python.args(["-IB", "-m", "compileall", "-qqf", jobs, "--invalidation-mode=unchecked-hash"]);
    // With `-e`, no link is followed out of the folder.
    python.args(["-d", place, "-e"]).args([folder, folder]).env("PYTHONHASHSEED", "0");
    python.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null())
}

/// Whether the standard library has come with bytecode that is up to date. That of uv, and of many images, has not.
pub(super) fn is_current(python: &Installation) -> bool {
    let find = |path| python.root.resolve(&format!("{}/{path}", python.library)).ok();
    let is_current = |name| {
        let source = find(format!("{name}.py"))?;
        let compiled = find(format!("__pycache__/{name}.cpython-3{}.pyc", python.minor))?;
        let bytes =
            compiled.metadata.is_file().then(|| file::read(compiled.source, MAX_DATA))?.ok()?;
        let [_magic, flags, time, ..] = bytes.as_chunks::<4>().0 else { return None };
        Some(*flags != [0; 4] || source.metadata.mtime().to_le_bytes().starts_with(time))
    };
    RARELY_USED.into_iter().all(|name| is_current(name) == Some(true))
}

/// A layer with bytecode for the standard `library`, whose sources are in `layers`. It is made once.
pub(super) fn layer(python: &Installation, library: &Resolved, layers: &[Blob]) -> Option<Blob> {
    let key = [b"bytecode 1", &layers.last()?.hash().as_bytes()[..]].concat();
    let write = |mut to: &mut dyn io::Write| {
        let mut command = Command::new(python.compiler().ok_or(io::ErrorKind::NotFound)?);
        let scratch = tempfile::tempdir()?;
        command.arg(format!("-Xpycache_prefix={}", scratch.path().display()));
        let left_out = format!(r"/python3\.\d+/({})/", LEFT_OUT.join("|"));
        compile_all(&mut command, &library.source, &python.library)
            .args(["-x", &left_out])
            .status()?;
        let mut files = Files::default();
        let top = scratch.path().join(library.source.strip_prefix("/").unwrap_or(&library.source));
        collect(&mut files, &top, &library.path[1..])?;
        files.write("", &mut to)
    };
    cache::blob(&key, write).ok()
}

/// Adds the bytecode below `folder`, where Python looks for that of the sources in `place`.
fn collect(files: &mut Files, folder: &Path, place: &str) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (name, metadata) = (entry.file_name(), entry.metadata()?);
        if metadata.is_dir() {
            collect(files, &entry.path(), &format!("{place}/{}", name.display()))?;
        } else {
            let path = format!("{place}/__pycache__/{}", name.display());
            files
                .insert(&path, Node::on_disk(&entry.path(), &metadata))
                .map_err(io::Error::other)?;
        }
    }
    Ok(())
}
