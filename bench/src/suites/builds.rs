//! Ordinary programs, built in each way that users have. They stay beside this executable, so that
//! Cargo builds them once.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use dandelion_libc::{Compiler, rust};

/// The flag with which a stock compiler finds `dandelion.h`.
pub const INCLUDE: &str = concat!("-I", env!("CARGO_MANIFEST_DIR"), "/../dandelion-libc/include");

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name)
}

pub fn folder(name: &str) -> Result<PathBuf> {
    let folder = std::env::current_exe()?.with_file_name("bench-programs").join(name);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// Builds `file` with a stock compiler, which knows nothing of Dandelion.
pub fn plain(compiler: &str, flags: &[&str], file: &str) -> Result<PathBuf> {
    let output = folder(compiler)?.join(flags.concat().replace(INCLUDE, file));
    let status =
        Command::new(compiler).args(flags).arg(source(file)).arg("-o").arg(&output).status();
    ensure!(
        status.with_context(|| format!("there is no `{compiler}`"))?.success(),
        "`{compiler}` failed"
    );
    Ok(output)
}

pub fn dandelion_cc(file: &str) -> Result<PathBuf> {
    let output = folder("dandelion-cc")?.join("program");
    Compiler::new()?.compile(&[source(file).into(), "-o".into(), output.clone().into()], None)?;
    Ok(output)
}

pub fn example(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../compositions").join(path)
}

/// A C function of an example app.
pub fn example_function(path: &str) -> Result<Vec<u8>> {
    Ok(fs::read(dandelion_cc(&example(path).to_string_lossy())?)?)
}

/// `next.rs`, as `dandelion build` builds a Rust function.
pub fn next_with_sdk() -> Result<PathBuf> {
    let manifest = "[package]\nname = \"next\"\nedition = \"2024\"\n[workspace]\n[dependencies]\n\
                    dandelion = { package = \"dandelion-sdk\", path = \".dandelion/sdk\", default-features = false }\n";
    cargo(
        "next",
        [("Cargo.toml", manifest.into()), ("src/main.rs", fs::read_to_string(source("next.rs"))?)],
    )
}

pub fn thumbnail() -> Result<PathBuf> {
    let app = example("thumbnail");
    let read = |path| anyhow::Ok((path, fs::read_to_string(app.join(path))?));
    cargo("thumbnail", [read("Cargo.toml")?, read("src/main.rs")?])
}

fn cargo(name: &str, files: [(&str, String); 2]) -> Result<PathBuf> {
    let folder = folder(name)?;
    let sdk = rust::SDK
        .iter()
        .map(|&(path, text)| (folder.join(".dandelion/sdk").join(path), text.to_owned()));
    for (path, text) in sdk.chain(files.map(|(path, text)| (folder.join(path), text))) {
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, text)?;
        }
    }
    let mut command = rust::cargo_build(&folder.join("Cargo.toml"), None);
    let output =
        command.arg("--quiet").env_remove("CARGO_TARGET_DIR").stderr(Stdio::inherit()).output()?;
    rust::executable(&output.stdout).with_context(|| format!("`{name}` did not build"))
}
