//! The preload file.

use dandelion_server::reference::preload;
use serde_json::{Value, json};

use super::*;
use crate::harness::TIMEOUT;

fn entry(name: &str, path: impl AsRef<Path>, inputs: Value) -> Value {
    json!({
        "name": name, "engineType": "Process", "ctxSize": 1 << 20, "binaryPath": path.as_ref(),
        "metadata": {"inputSets": inputs, "outputSets": ["x", "y"], "minSetBytes": [1]},
    })
}

/// Preloads `text` from beside the binary `probe`, saved as on Windows.
fn load(worker: &Worker, text: &str) -> Result<(), String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("preload.json");
    fs::write(folder.path().join("probe"), &*PROBE).unwrap();
    fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    preload(&worker.dispatcher, &path, TIMEOUT).map_err(|error| error.to_string())
}

#[tokio::test]
async fn functions_and_then_compositions_are_registered() {
    let (worker, elsewhere) = (Worker::start(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&elsewhere, &*PROBE).unwrap();
    let text =
        format!("{DECLARE_PROBE} composition c(A) => (X) {{ probe(a = all A) => (X = x); }}");
    let file = json!({"compositions": [text], "functions": [
        entry("probe", "probe", json!(["a", ["b", null]])),
        entry("fixed", &elsewhere, json!([["", [["n", [104, 105]]]]])),
    ]});
    for _ in 0..2 {
        load(&worker, &format!("{file:#}")).unwrap();
    }
    worker.hot(call("c", [one("", "in")])).await.has_sets([one("x", "in")]);
    worker.hot(call("fixed", [])).await.has_sets([set("x", [item("n", 0, "hi")])]);
    assert_eq!(worker.dispatcher.function("probe").unwrap().config.timeout, TIMEOUT);
}

#[tokio::test]
async fn an_error_names_the_file_and_the_entry() {
    let worker = Worker::start();
    let second = |bad| json!({"functions": [entry("good", "probe", json!([])), bad]}).to_string();
    let fails = |text: &str, parts: [&str; 2]| {
        let error = load(&worker, text).unwrap_err();
        assert!(parts.iter().chain(&["preload.json"]).all(|part| error.contains(part)), "{error}");
    };
    fails("{\n\"functions\": [,]}", ["expected value", "line 2"]);
    fails(&second(json!({"name": "f"})), ["functions[1] (`f`)", "`ctxSize`"]);
    fails(&second(entry("f", "probe", json!([1]))), ["functions[1]", "`inputSets`"]);
    fails(&second(entry("f", "absent", json!([]))), ["absent", "`binaryPath`"]);
    assert!(worker.dispatcher.function("good").is_err());
    fails(&second(entry("f", "preload.json", json!([]))), ["functions[1]", "ELF"]);
    fails(r#"{"compositions": ["", "function absent() => ();"]}"#, ["compositions[1]", "absent"]);
}
