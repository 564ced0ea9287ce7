//! Compiles a TypeScript script, with the modules that it imports, into one ES module with a source map.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use dandelion_libc::javascript::Node;
use serde_json::{Value, json};

use super::npm::{self, MANIFEST};
use crate::binaries::workspace::Workspace;
use crate::failure::{Failure, Result};
use crate::files::folder_of;
use crate::terminal::note;

/// The esbuild for an app that names none.
const VERSION: &str = "0.28.2";

const PROGRAM: &str = "node_modules/.bin/esbuild";

const FLAGS: [&str; 11] = [
    "--bundle",
    "--packages=external",
    "--platform=node",
    "--format=esm",
    "--target=node18",
    "--sourcemap=inline",
    "--sources-content=false",
    "--log-level=error",
    // So that a script may also be written as CommonJS.
    "--banner:js=import { createRequire as __createRequire } from 'node:module'; \
     const require = __createRequire(import.meta.url), \
     __ownFile = decodeURIComponent(new URL(import.meta.url).pathname).slice(0, -4), \
     __ownFolder = __ownFile.slice(0, __ownFile.lastIndexOf('/'));",
    "--define:__filename=__ownFile",
    "--define:__dirname=__ownFolder",
];

/// The compiled `script`, or `None` if the app names no compiler and `node` needs none.
pub fn compile(script: &Path, app: Option<&Path>, node: &Node) -> Result<Option<Vec<u8>>> {
    let manifest = app.map(|app| npm::read_json(&app.join(MANIFEST))).transpose()?.flatten();
    let lists = ["devDependencies", "dependencies"];
    let named = |name| lists.iter().find_map(|list| manifest.as_ref()?[list].get(name));
    // A project that is written for `tsc` may have enums, or imports without endings, which Node refuses.
    if node.strips_types && named("esbuild").or(named("typescript")).is_none() {
        return Ok(None);
    }
    let esbuild = match app.map(|app| app.join(PROGRAM)).filter(|own| own.is_file()) {
        Some(own) => own,
        None => install(app, named("esbuild"))?,
    };
    let mut command = Command::new(path::absolute(&esbuild).map_err(Failure::reading(&esbuild))?);
    // The source map's paths start from the working folder.
    command
        .current_dir(folder_of(script))
        .arg(Path::new(".").join(script.file_name().unwrap_or_default()));
    let output = command.args(FLAGS).stdin(Stdio::null()).output();
    let output = output
        .map_err(|error| Failure::failed(format!("cannot run {}: {error}", esbuild.display())))?;
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr);
        return Err(Failure::failed(format!(
            "cannot compile {}:\n{}",
            script.display(),
            messages.trim_end()
        )));
    }
    Ok(Some(output.stdout))
}

/// Installs the esbuild that the app has `named`, or else ours, which all apps share. Returns its path.
fn install(app: Option<&Path>, named: Option<&Value>) -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).filter(|_| named.is_none());
    let shared = cache.map(|cache| cache.join(format!("dandelion/esbuild-{VERSION}")));
    let folder =
        shared.unwrap_or_else(|| Workspace::of(app.unwrap_or(Path::new("."))).path("esbuild"));
    let locked = app.map(npm::locked).unwrap_or_default();
    let version = named.map(|named| locked["node_modules/esbuild"].get("version").unwrap_or(named));
    let manifest = json!({"dependencies": {"esbuild": version.unwrap_or(&VERSION.into())}});
    npm::install("esbuild, which compiles TypeScript,", manifest, None, &folder).inspect_err(
        |_| {
            note("TypeScript needs esbuild in the app's node_modules, or Node 22.18 or later");
        },
    )?;
    Ok(folder.join(PROGRAM))
}
