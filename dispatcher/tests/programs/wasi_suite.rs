//! The preview 1 cases of <https://github.com/WebAssembly/wasi-testsuite>, from a checkout of its
//! branch `prod/testsuite-base` that `DANDELION_WASI_TESTSUITE` names.

use std::path::{Path, PathBuf};
use std::{env, fs};

use dandelion_dispatcher::{Item, Set};
use dandelion_test_support::{Requirement, skip};
use serde_json::Value;

use crate::support::{Program, Rig, has_wasm, printed};

/// Those that must fail. docs/guides/wasm.md says why.
const EXCLUDED: [&str; 4] = [
    "environ_get-multiple-variables",
    "environ_sizes_get-multiple-variables",
    "environ_sizes_get-no-variables",
    "sock_shutdown-invalid_fd",
];

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn run(rig: &Rig, module: &Path) -> Result<(), String> {
    let spec = fs::read(module.with_extension("json")).unwrap_or(b"{}".into());
    let spec: Value = serde_json::from_slice(&spec).unwrap();
    let args = spec["args"].as_array().into_iter().flatten().map(|it| it.as_str().unwrap());
    let mut config = rig.config(&args.collect::<Vec<_>>());
    config.env = serde_json::from_value(spec["env"].clone()).unwrap_or_default();
    config.ok_exit = vec![spec["exit_code"].as_u64().unwrap_or(0).try_into().unwrap()];

    let root = spec["root"].as_str().map(|root| module.with_file_name(root));
    let files = root.iter().flat_map(|root| {
        let name = move |path: &Path| path.strip_prefix(root).unwrap().display().to_string();
        files_under(root).into_iter().map(move |path| (name(&path), fs::read(path).unwrap()))
    });
    let files: Vec<_> = files.collect();
    let files: Vec<_> = files.iter().map(|(path, bytes)| (path.as_str(), &bytes[..])).collect();
    let binary = fs::read(module).unwrap().into();
    rig.put("f", &Program { how: "wasm".into(), binary, twin: None }, config, &files);

    let outcome = rig.call("f", Set::from(Item::new("")));
    let text =
        printed(&outcome.map_err(|it| format!("{it}\n{}", it.stderr().unwrap_or_default()))?);
    if spec["stdout"].as_str().is_none_or(|expected| expected == text) { Ok(()) } else { Err(text) }
}

#[test]
fn the_public_wasi_test_suite() {
    let Some(folder) = env::var_os("DANDELION_WASI_TESTSUITE") else {
        return skip(Requirement::WasiTestSuite, "DANDELION_WASI_TESTSUITE is not set");
    };
    if !has_wasm() {
        return;
    }
    let mut modules = files_under(&Path::new(&folder).join("tests"));
    modules.retain(|path| {
        path.extension().is_some_and(|extension| extension == "wasm")
            && path.parent().unwrap().ends_with("testsuite/wasm32-wasip1")
    });
    assert!(!modules.is_empty(), "it has no built modules; check out `prod/testsuite-base`");
    let rig = Rig::new("wasm", false, |builder| builder);
    let surprises = modules.iter().filter_map(|module| {
        let name = module.file_stem().unwrap().to_str().unwrap();
        let result = run(&rig, module);
        (result.is_ok() == EXCLUDED.contains(&name)).then(|| format!("{name}: {result:?}\n"))
    });
    let surprises: String = surprises.collect();
    assert!(surprises.is_empty(), "of {} cases:\n{surprises}", modules.len());
}
