//! `/openapi.json`, against the worker that serves it.

use std::path::Path;
use std::process::{Command, Stdio};

use dandelion_test_support::{Requirement, has};
use serde_json::Value;

use crate::harness::{ECHO, Run, Scratch, request};

const TOKEN: &str = "s3cret";
const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/openapi");

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(map) => {
            let own = map.get("$ref").and_then(Value::as_str);
            map.values().flat_map(references).chain(own).collect()
        }
        Value::Array(values) => values.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_description_is_public_and_whole() {
    let scratch = Scratch::new();
    let worker = scratch.serve(&format!("--token {TOKEN}"));
    let (status, document) = request(&worker.url, "GET /openapi.json", "", "").unwrap();
    assert_eq!(status, 200, "{document}");
    assert_eq!(document["info"]["version"], env!("CARGO_PKG_VERSION"));
    let references = references(&document);
    assert!(!references.is_empty());
    for reference in references {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} leads nowhere");
    }
}

/// For a longer search, run the same two commands by hand with another `--seed` and `--max-time`.
#[test]
fn schemathesis_finds_the_worker_as_described() {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/tools/bin");
    if !has(Requirement::Program("schemathesis"), tools.join("schemathesis").exists()) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("echo.c", ECHO).run("cc echo.c -o echo").success();
    let worker = scratch.serve(&format!("--token {TOKEN}"));
    let check = |tool: &str, arguments: &[&str]| {
        let mut command = Command::new(tools.join(tool));
        // With no variables, there is no proxy either.
        command.args(arguments).env_clear().env("DANDELION_TOKEN", TOKEN);
        command.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
        let ended = command.run();
        let report = String::from_utf8_lossy(&ended.stdout);
        assert_eq!(ended.code, Some(0), "{report}\n{}\n{}", ended.stderr, worker.log());
    };
    check("python", &[&format!("{HERE}/tour.py"), &worker.url]);
    let config = format!("--config-file={HERE}/schemathesis.toml");
    let url = format!("--url={}", worker.url);
    check("schemathesis", &[&config, "run", "openapi.json", &url, "--seed=1", "--max-time=19"]);
}
