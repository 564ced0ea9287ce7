//! Checks the structure of the workspace: no crate has a dependency cycle between its top-level modules, and
//! the dispatcher's crates hide no public item from their documentation.
//!
//! It reads the source and builds nothing, so it covers the code of every target and feature.
#![cfg(test)]

mod cycles;
mod references;
mod tests;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::references::Crate;

/// The workspace's folder, and the root file of each library, program, build script and engine in it.
fn crate_roots() -> (PathBuf, Vec<PathBuf>) {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    let output = cargo.args(["metadata", "--no-deps", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let path = |value: &Value| PathBuf::from(value.as_str().unwrap());
    let workspace = path(&metadata["workspace_root"]);

    let packages = metadata["packages"].as_array().unwrap();
    let targets = packages.iter().flat_map(|package| package["targets"].as_array().unwrap());
    let targets = targets.filter(|target| target["kind"][0] != "test");
    // A build script compiles the engines and the library OS, so Cargo does not list them.
    let engines = fs::read_dir(workspace.join("compute-drivers/engines")).unwrap();
    let engines = engines.map(|entry| entry.unwrap().path().join("main.rs"));
    let engines = engines.chain([workspace.join("dandelion-libc/libos/main.rs")]);
    let roots =
        targets.map(|target| path(&target["src_path"])).chain(engines.filter(|it| it.exists()));
    let roots = roots.map(|root| root.strip_prefix(&workspace).unwrap().to_owned()).collect();
    (workspace, roots)
}

#[test]
fn no_crate_has_a_cycle_between_its_top_level_modules() {
    let (workspace, roots) = crate_roots();
    let mut report = String::new();
    for root in roots {
        for cycle in cycles::find(&Crate::read(&workspace, &root)) {
            report += &format!("\n{}: {cycle}", root.display());
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn the_dispatcher_hides_nothing_from_its_documentation() {
    let (workspace, mut roots) = crate_roots();
    roots.retain(|root| root.starts_with(Path::new("dispatcher")));
    assert!(!roots.is_empty());
    let hidden = roots.iter().flat_map(|root| Crate::read(&workspace, root).hidden);
    let places: Vec<_> = hidden.map(|place| place.to_string()).collect();
    assert!(places.is_empty(), "`#[doc(hidden)]` is used at:\n{}", places.join("\n"));
}
