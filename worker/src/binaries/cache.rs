//! `.dandelion/bin/`, where an app keeps the last build of each function in C or C++. Builds for
//! another machine are in a folder such as `bin-morello/`.
//!
//! `NAME` is the binary. `NAME.stamp` holds a hash and then the files that went into the build,
//! separated by NULs. The hash covers the recipe, those files' contents and the binary itself, so a
//! pair left by two builds that raced, or by a crash, just fails to match. No lock is needed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use dandelion_libc::Target;

use super::workspace::{UNFINISHED, Workspace};

const STAMP: &str = "stamp";
/// A temporary file of this age was left by a process that was killed.
const ABANDONED: Duration = Duration::from_secs(60 * 60);

/// What a compiler made.
pub struct Product {
    pub binary: Vec<u8>,
    /// Every file that went into it.
    pub dependencies: Vec<PathBuf>,
}

pub struct Cache<'a> {
    app: &'a Path,
    workspace: Workspace,
    folder: PathBuf,
}

impl<'a> Cache<'a> {
    pub fn of(app: &'a Path, target: Target) -> Self {
        let workspace = Workspace::of(app);
        let name = if target == Target::default() { "bin".into() } else { format!("bin-{target}") };
        Self { app, folder: workspace.path(&name), workspace }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// The binary, if nothing that went into it has changed.
    pub fn get(&self, name: &str, fingerprint: &str) -> Option<Vec<u8>> {
        let stamp = fs::read(self.path(name).with_extension(STAMP)).ok()?;
        let binary = fs::read(self.path(name)).ok()?;
        let files = stamp.split(|&byte| byte == 0).skip(1).map(OsStr::from_bytes).map(Path::new);
        (self.stamp(fingerprint, files, &binary).ok()? == stamp).then_some(binary)
    }

    /// Caches the product of a build that began at `start`.
    pub fn put(
        &self,
        name: &str,
        fingerprint: &str,
        product: &Product,
        start: SystemTime,
    ) -> io::Result<()> {
        self.workspace.write(&self.path(name), &product.binary)?;
        let files = product.dependencies.iter().map(PathBuf::as_path);
        let stamp = self.stamp(fingerprint, files.clone(), &product.binary).unwrap_or_default();
        // If a file was saved during the build, the compiler may have read the earlier text.
        let during = start..=SystemTime::now();
        let changed_during_build =
            |file| modified(&self.app.join(file)).is_some_and(|at| during.contains(&at));
        let stamp = if files.clone().any(changed_during_build) { &[][..] } else { &stamp };
        self.workspace.write(&self.path(name).with_extension(STAMP), stamp)
    }

    /// Removes the builds of all but these functions, as far as it can.
    pub fn keep_only(&self, names: &[&str]) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            if path.extension().is_some_and(|end| end == STAMP) && !names.contains(&&*stem) {
                let _ = fs::remove_file(path.with_extension(""));
                let _ = fs::remove_file(&path);
            } else if stem.starts_with(UNFINISHED)
                && modified(&path).and_then(|at| at.elapsed().ok()) > Some(ABANDONED)
            {
                let _ = fs::remove_file(&path);
            }
        }
    }

    fn stamp<'p>(
        &self,
        fingerprint: &str,
        files: impl Iterator<Item = &'p Path>,
        binary: &[u8],
    ) -> io::Result<Vec<u8>> {
        let (mut whole, mut list) = (blake3::Hasher::new(), Vec::new());
        whole.update(blake3::hash(fingerprint.as_bytes()).as_bytes());
        whole.update(blake3::hash(binary).as_bytes());
        for file in files {
            let mut one = blake3::Hasher::new();
            whole
                .update(one.update_reader(File::open(self.app.join(file))?)?.finalize().as_bytes());
            list.push(0);
            list.extend(file.as_os_str().as_bytes());
        }
        Ok([whole.update(&list).finalize().to_hex().as_bytes(), &list].concat())
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
