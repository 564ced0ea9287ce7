//! Builds Rust. Cargo decides what is out of date.

use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fmt};

use dandelion_data::wording::listed;
use dandelion_libc::Target;
use dandelion_libc::rust::{SDK, cargo_build_for, executable};

use super::workspace::Workspace;
use super::{Built, Job, Origin};
use crate::failure::{Failure, Result};
use crate::files::folder_of;

/// Runs one build at a time, as each uses every core and would wait for Cargo's lock anyway.
#[derive(Default)]
pub struct Toolchain(Mutex<()>);

impl Toolchain {
    pub fn build(
        &self,
        &Job { name, target, .. }: &Job<'_>,
        app: &Path,
        manifest: &Path,
        bin: Option<&str>,
    ) -> Result<Built> {
        let _one_at_a_time = self.0.lock();
        unpack_sdk(app)?;
        let whole = path::absolute(app).map_err(Failure::reading(app))?;
        let manifest = whole.join(manifest);
        let mut cargo = cargo_build_for(target, &manifest, bin).map_err(Failure::failed)?;
        let folder = env::var_os("CARGO_TARGET_DIR").filter(|folder| !folder.is_empty());
        let folder = folder.map_or_else(|| Workspace::of(app).path("target"), PathBuf::from);
        cargo.env("CARGO_TARGET_DIR", path::absolute(&folder).map_err(Failure::writing(&folder))?);
        // Cargo and rustup find their own settings from the current folder.
        cargo.current_dir(folder_of(&manifest));
        let output = cargo.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| Failure::failed(no_cargo(error)))?;
        if !output.status.success() {
            if lacks_library(target, folder_of(&manifest)) {
                return Err(Failure::failed(format!(
                    "cannot build Rust for {target} without its standard library; run `rustup \
                     target add {}`",
                    target.rust_triple()
                )));
            }
            return Err(Failure::invalid(format!(
                "cannot build `{name}`; see what Cargo said above"
            )));
        }
        let (path, is_fresh) = pick(name, &output.stdout)?;
        let kept = path.clone();
        Built::read(
            &path,
            if is_fresh { Origin::UpToDate(kept) } else { Origin::Compiled(Ok(kept)) },
        )
    }
}

/// Whether the toolchain that is in force in `folder` is known to have no `std` for `target`.
fn lacks_library(target: Target, folder: &Path) -> bool {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--print", "target-libdir", "--target", target.rust_triple()]).current_dir(folder);
    let answer = rustc.output().ok().filter(|answer| answer.status.success());
    answer.is_some_and(|it| !Path::new(String::from_utf8_lossy(&it.stdout).trim_end()).exists())
}

/// Puts the SDK where the packages of `app` expect it.
pub fn unpack_sdk(app: &Path) -> Result {
    let workspace = Workspace::of(app);
    SDK.iter().try_for_each(|(name, text)| {
        let path = workspace.path("sdk").join(name);
        workspace.write(&path, text.as_bytes()).map_err(Failure::writing(&path))
    })
}

pub fn no_cargo(cause: impl fmt::Display) -> String {
    format!("cannot run cargo ({cause}); install Rust with rustup, or the package cargo")
}

/// The only executable in Cargo's `messages`, or else the one called `name`, and whether it was up
/// to date.
fn pick(name: &str, messages: &[u8]) -> Result<(PathBuf, bool)> {
    let is_fresh = |line| {
        serde_json::from_slice::<serde_json::Value>(line).is_ok_and(|json| json["fresh"] == true)
    };
    let lines = messages.split(|&byte| byte == b'\n');
    let all: Vec<_> = lines.filter_map(|line| Some((executable(line)?, is_fresh(line)))).collect();
    let picked = all.iter().find(|(path, _)| all.len() == 1 || path.ends_with(name));
    picked.cloned().ok_or_else(|| {
        let names = all.iter().filter_map(|(path, _)| path.file_name()?.to_str());
        Failure::invalid(format!(
            "`{name}` needs one executable, and its package has {}; write a src/main.rs, or pick \
             one with `bin`",
            listed(names)
        ))
    })
}
