//! A function in each language that makes every kind of call that its SDK has, and checks the replies.

use std::path::Path;
use std::thread;

use dandelion_test_support::{Requirement, has, has_program, skip};

use crate::app::{App, Server, c_backends, native_backends, process};
use crate::harness::{Run, Scratch, Upstream, assert_has, function};

const MANIFEST: &str = r#"
[functions.fail]

[functions.step]
inputs = ["values", "arguments"]
outputs = ["writes", "result"]

[functions.plain]
source = "SOURCE"
inputs = ["url"]

[functions.tour]
source = "SOURCE"
inputs = ["url"]
calls = [
    "swap", "fail", "step", "system_HTTP", "system_HTTPGet", "system_Store", "system_Load", "system_Await", "system_Transact",
    "system_JSONGet", "system_JSONSet", "system_JSONIncrement", "system_JSONList",
    "system_QueuePush", "system_QueuePop", "system_QueueAck", "system_LogAppend", "system_LogAppendIf",
    "system_LogRead", "system_LogNext", "system_LogPrevious", "system_LogTail", "system_LogTrim",
]
"#;

const CASES: &str = r#"
[[case]]
entry = "tour"
inputs.url = "signals"
signals.go = "yes"
outputs.stdout = "yes, then none"
"#;

/// The script or the package `source` is the function `tour`, and also `plain`, which has no `calls`.
fn app(source: &str, files: &[(&str, &str)]) -> App {
    let app = App(Scratch::new());
    let write = |name: &str, text: &str| app.0.write(&format!("app/{name}"), text);
    write("dandelion.toml", &MANIFEST.replace("SOURCE", source));
    write("tests.toml", CASES);
    write("swap.flow", "input set a, b\noutput set x, y\nx = b\ny = a");
    write("fail.c", &function(r#"dandelion_fail("no luck")"#));
    write("step.c", &function("dandelion_output(1, dandelion_input_item(1))"));
    for (name, text) in files {
        write(name, text);
    }
    app
}

/// A server that answers each request with its path, but only once it has three at a time.
fn meeting_point() -> String {
    let server = Upstream::start();
    let address = server.address.clone();
    thread::spawn(move || {
        while let [Some(a), Some(b), Some(c)] = [(); 3].map(|()| server.try_next()) {
            for request in [a, b, c] {
                request.answer(&request.line.split(' ').nth(1).unwrap()[1..]);
            }
        }
    });
    address
}

fn take_tour(app: &App, backend: &str) {
    let address = meeting_point();
    let line = format!("--entry tour --allow-host {address} url=http://{address}/");
    assert_eq!(app.run(backend, &line).text(), "done", "on {backend}");
    app.run(backend, "--entry plain url=").failure(1, &["`calls`"]);
    let tested = app.command(&format!("test app --backend {backend}")).run();
    assert_has(&String::from_utf8_lossy(&tested.stdout), &["1 passed"]);
}

#[test]
fn c_makes_calls() {
    let app = app("tour.c", &[("tour.c", include_str!("sources/tour.c"))]);
    c_backends().into_iter().for_each(|backend| take_tour(&app, backend));
}

#[test]
fn rust_makes_calls() {
    if !has_program("cargo") {
        return;
    }
    let manifest = include_str!("../sdk/Cargo.toml").replace("scale", "tour");
    let files = [("Cargo.toml", &*manifest), ("src/main.rs", include_str!("sources/tour.rs"))];
    let app = app("Cargo.toml", &files);
    // Without the harness's deadline, which a first build may pass.
    assert!(app.command("build app").output().unwrap().status.success());
    native_backends().into_iter().for_each(|backend| take_tour(&app, backend));

    let folder =
        process("rustc").args(["--print", "target-libdir", "--target", "wasm32-wasip1"]).run();
    if has(Requirement::RustWasmTarget, Path::new(folder.text().trim()).is_dir()) {
        take_tour(&app, "wasm");
    }
}

#[test]
fn python_makes_calls() {
    if let Err(error) = dandelion_libc::python::status() {
        return skip(Requirement::Python, error);
    }
    take_tour(&app("tour.py", &[("tour.py", include_str!("sources/tour.py"))]), "auto");
}

#[test]
fn javascript_makes_calls() {
    if has_program("node") {
        take_tour(&app("tour.mjs", &[("tour.mjs", include_str!("sources/tour.mjs"))]), "auto");
    }
}

#[test]
fn mocks_answer_under_plain_python_and_node() {
    let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).join("../dandelion-libc");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/examples/tours/sources");
    for (program, script, variable, folder) in
        [("python3", "mocks.py", "PYTHONPATH", "python"), ("node", "mocks.cjs", "NODE_PATH", "js")]
    {
        if has_program(program) {
            let mut command = process(program);
            command.env(variable, sdk.join(folder)).env("PYTHONDONTWRITEBYTECODE", "1");
            assert_eq!(command.arg(sources.join(script)).run().text(), "done\n");
        }
    }
}

#[test]
fn nodes_own_clients_speak_http_and_https() {
    if !has_program("node") {
        return;
    }
    let app = app("clients.mjs", &[("clients.mjs", include_str!("sources/clients.mjs"))]);
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    app.0.write("cert", identity.cert.pem()).write("key", identity.signing_key.serialize_pem());
    app.0.write("server.cjs", include_str!("sources/server.cjs"));
    let server = Server::start(app.0.other("node").arg("server.cjs"));
    let ports = &server.port;
    let hosts: String =
        ports.split(',').map(|it| format!(" --allow-host localhost:{it}")).collect();
    let mut command = app.command(&format!("run app --entry tour url={ports} {hosts}"));
    assert_eq!(command.env("SSL_CERT_FILE", "cert").run().text(), "done");
}
