//! Registering, showing and removing, and routes that do not exist.

use dandelion_dispatcher::FunctionConfig;
use dandelion_libc::{BuildError, Compiler, Target};
use dandelion_server::wire::{AppBody, AppComposition, AppFunction, Compositions, Functions};
use dandelion_test_support::{Requirement, has, skip};
use serde_json::json;

use crate::client::VERSIONS;
use crate::harness::{ECHO, SOURCE, Worker};

const CALLS_F: &str = "input item x\noutput set y\ny = f(x)\n";

#[tokio::test]
async fn a_function_is_created_replaced_shown_and_removed() {
    let worker = Worker::start();
    worker.ask("PUT /v1/functions/f", &*ECHO).await.bytes(201);
    let query = "inputs=a,b&outputs=&memory=64MiB&timeout=1.5s&ok_exit=0,3&backend=auto";
    let put = worker.ask(&format!("PUT /v1/functions/f?{query}"), &*ECHO).await.json(200);
    let expected = json!({
        "name": "f", "app": null, "inputs": ["a", "b"], "outputs": [], "memory": "64MiB",
        "timeout": "1500ms", "ok_exit": [0, 3], "content_type": null, "pinned": false,
        "backend": worker.dispatcher.backends()[0], "note": null, "size": ECHO.len(),
        "blake3": blake3::hash(&ECHO).to_string(),
        "args": [], "env": {}, "join": null, "snapshot": true, "runtime": null, "memoize": false,
        "deterministic": false, "calls": [], "server": false, "warmup": [], "warmup_rounds": 1,
        "lambda": false, "record": null,
        "implementations": [
            {"machine": "x86_64", "size": ECHO.len(), "blake3": blake3::hash(&ECHO).to_string()},
        ],
    });
    assert_eq!(put, expected);
    assert_eq!(worker.ask("GET /v1/functions/f", "").await.json(200), expected);
    let list = worker.ask("GET /v1/functions", "").await.json(200);
    let Functions { functions } = serde_json::from_value(list).unwrap();
    assert!(functions.iter().map(|function| &function.name).eq(["echo", "f", "pair"]));
    assert_eq!(worker.ask("DELETE /v1/functions/f", "").await.bytes(204), b"");
    for line in ["GET /v1/functions/f", "DELETE /v1/functions/f", "POST /v1/invoke/f"] {
        worker.ask(line, "").await.problem(404, "not_found", "`f`");
    }
}

#[tokio::test]
async fn an_implementation_is_added_under_the_same_settings() {
    let arm = match Compiler::for_target(Target::Morello).unwrap().build(SOURCE, &[]) {
        Err(error @ BuildError::NoCompiler { .. }) => {
            return skip(Requirement::MorelloCompiler, error);
        }
        built => built.unwrap(),
    };
    let worker = Worker::start();
    worker.ask("PUT /v1/functions/f?add=true", &arm).await.problem(
        404,
        "not_found",
        "without `add`",
    );
    worker.ask("PUT /v1/functions/f?memory=64MiB&inputs=a", &*ECHO).await.bytes(201);
    for (query, name) in [("memory=256MiB", "`memory`"), ("inputs=a&arg=x", "`arg`")] {
        worker.ask(&format!("PUT /v1/functions/f?add=true&{query}"), &arm).await.invalid(name);
    }
    let line = "PUT /v1/functions/f?add=true&memory=65536KiB&backend=auto";
    let both = worker.ask(line, &arm).await.json(200);
    let expected =
        json!({"machine": "aarch64", "size": arm.len(), "blake3": blake3::hash(&arm).to_string()});
    assert_eq!(both["implementations"][1], expected);
    assert_eq!(json!([both["size"], both["inputs"]]), json!([ECHO.len(), ["a"]]));

    let mut function = AppFunction::new("g", &ECHO, &FunctionConfig::default());
    function.add_implementation(&arm);
    let app = AppBody { functions: vec![function], ..AppBody::default() };
    worker.ask("PUT /v1/apps/shop", serde_json::to_vec(&app).unwrap()).await.bytes(201);
    let shown = worker.ask("GET /v1/functions/g", "").await.json(200);
    assert_eq!(shown["implementations"], both["implementations"]);

    if !has(Requirement::Backend("cheri"), worker.dispatcher.backends().contains(&"cheri")) {
        return;
    }
    worker.ask("PUT /v1/functions/f", &arm).await.bytes(200);
    worker
        .ask("PUT /v1/compositions/c", "input item x\noutput item y\ny = f(g(x))")
        .await
        .bytes(201);
    let answer = worker.ask("POST /v1/invoke/c", "word").await;
    assert_eq!(
        answer.headers["dandelion-backend"],
        format!("{},cheri", worker.dispatcher.backends()[0])
    );
    assert_eq!(answer.bytes(200), b"word");
}

#[tokio::test]
async fn bad_settings_and_binaries_are_refused_at_once() {
    let worker = Worker::start();
    let mistakes = [
        ("input=a", "did you mean `inputs`?"),
        ("colour=red", "choose from `inputs`, `outputs`"),
        ("memory=1MiB&memory=2MiB", "given twice"),
        ("memory=lots", "`memory`: `lots` is not a size"),
        ("timeout=5", "like 500ms"),
        ("ok_exit=256", "up to 255"),
        ("args=a", "did you mean `arg`?"),
        ("env=LANG", "NAME=value"),
        ("join=commas", "`lines` or `bytes`"),
        ("snapshot=no", "`true` or `false`"),
        ("memoize=1", "`true` or `false`"),
        ("add=yes", "`true` or `false`"),
        ("runtime=ruby", "is `python` or `javascript`, not `ruby`"),
    ];
    for (query, words) in mistakes {
        worker.ask(&format!("PUT /v1/functions/f?{query}"), &*ECHO).await.invalid(words);
    }
    worker.ask("PUT /v1/functions/f", "#!/bin/sh").await.problem(400, "invalid_function", "");
    assert_eq!(worker.ask("PUT /v1/functions/a%20b", &*ECHO).await.status, 400);
    assert_eq!(worker.dispatcher.functions().len(), 2);
}

#[tokio::test]
async fn a_composition_is_checked_and_keeps_what_it_calls() {
    let worker = Worker::start();
    let refused = worker.ask("PUT /v1/compositions/c", CALLS_F).await;
    let problem = refused.problem(400, "invalid_composition", "`f`");
    assert_eq!(json!([problem["line"], problem["column"]]), json!([3, 5]));
    worker.ask("PUT /v1/functions/f", &*ECHO).await.bytes(201);
    worker.ask("PUT /v1/compositions/c?memory=1MiB", CALLS_F).await.invalid("`memoize`");
    let put = worker.ask("PUT /v1/compositions/c", CALLS_F).await.json(201);
    let expected = json!({
        "name": "c", "app": null, "inputs": [{"name": "x", "shape": "item"}],
        "outputs": [{"name": "y", "shape": "set"}], "calls": ["f"], "text": CALLS_F,
        "memoize": false, "settings": {},
    });
    assert_eq!(put, expected);
    let list = worker.ask("GET /v1/compositions", "").await.json(200);
    assert_eq!(list, json!({"compositions": [expected]}));
    serde_json::from_value::<Compositions>(list).unwrap();
    worker.ask("DELETE /v1/functions/f", "").await.problem(409, "conflict", "`c`");
    worker.ask("DELETE /v1/compositions/c", "").await.bytes(204);
    worker.ask("DELETE /v1/functions/f", "").await.bytes(204);
}

#[tokio::test]
async fn a_reply_says_whether_it_was_cached() {
    let worker = Worker::start();
    assert_eq!(
        worker.ask("PUT /v1/functions/f?memoize=true", &*ECHO).await.json(201)["memoize"],
        true
    );
    worker.ask("PUT /v1/compositions/c?memoize=true", CALLS_F).await.bytes(201);
    for (name, body, word) in [
        ("f", "a", "miss"),
        ("f", "a", "hit"),
        ("c", "b", "miss"),
        ("c", "b", "hit"),
        ("c", "a", "miss"),
    ] {
        let reply = worker.ask(&format!("POST /v1/invoke/{name}"), body).await;
        assert_eq!(reply.headers["dandelion-cache"], word, "{name} on {body}");
    }
}

#[tokio::test]
async fn an_app_goes_in_whole_or_not_at_all() {
    let worker = Worker::start();
    let mut config = FunctionConfig::default();
    (config.memory, config.ok_exit) = (12_345_678, vec![0, 3]);
    let app = json!(AppBody {
        functions: vec![AppFunction::new("f", &ECHO, &config)],
        compositions: vec![AppComposition {
            name: "c".into(),
            text: CALLS_F.into(),
            settings: [("memoize".into(), true.into())].into()
        }],
        routes: Vec::new(),
    });
    for (list, field, value, words) in [
        ("functions", "memroy", "1MiB", "did you mean `memory`?"),
        ("functions", "memoize", "true", "expected a boolean"),
        ("functions", "arg", "a", "did you mean `args`?"),
        ("functions", "base64", "?", "the function `f`"),
        ("functions", "inputs", "a,b", "`inputs`: invalid type"),
        ("compositions", "txet", "", "no setting `txet`"),
    ] {
        let mut broken = app.clone();
        broken[list][0][field] = value.into();
        worker.ask("PUT /v1/apps/a", broken.to_string()).await.invalid(words);
    }
    let broken = app.to_string().replace("f(x)", "g(x)");
    worker.ask("PUT /v1/apps/a", broken).await.problem(400, "invalid_composition", "`g`");
    assert_eq!(worker.dispatcher.functions().len(), 2);

    let view = json!({"name": "a", "functions": ["f"], "compositions": ["c"]});
    for status in [201, 200] {
        assert_eq!(worker.ask("PUT /v1/apps/a", app.to_string()).await.json(status), view);
    }
    assert_eq!(worker.dispatcher.function("f").unwrap().config, config);
    assert_eq!(worker.ask("GET /v1/apps/a", "").await.json(200), view);
    assert_eq!(worker.ask("POST /v1/invoke/c?output=y", "hi").await.bytes(200), b"hi");
    worker.ask("DELETE /v1/apps/a", "").await.bytes(204);
    assert_eq!(worker.ask("GET /v1/apps", "").await.json(200), json!({"apps": []}));
}

#[tokio::test]
async fn unknown_routes_and_methods_are_problems() {
    let worker = Worker::start();
    for path in ["/v1", "/v1/invoke", "/v1/function/echo", "/v1/functions/echo/x", "/v2/functions"]
    {
        worker.ask(&format!("GET {path}"), "").await.problem(404, "not_found", "no route");
    }
    for (line, allow) in [
        ("GET /v1/invoke/echo", "POST"),
        ("POST /v1/functions/echo", "GET, HEAD, PUT, DELETE"),
        ("DELETE /v1/apps", "GET, HEAD"),
        ("OPTIONS /healthz", "GET, HEAD"),
    ] {
        let answer = worker.ask(line, "").await;
        answer.problem(405, "invalid_request", allow);
        assert_eq!(answer.headers["allow"], allow);
    }
    worker.ask("DELETE /v1/functions/echo?dry_run=true", "").await.invalid("`dry_run`");
}

#[tokio::test]
async fn head_is_get_without_the_body() {
    let worker = Worker::start();
    for version in VERSIONS {
        for path in ["/healthz", "/v1/functions", "/nowhere"] {
            let get = worker.call(&format!("GET {path}"), "").over(version).send().await;
            let head = worker.call(&format!("HEAD {path}"), "").over(version).send().await;
            assert_eq!(head.bytes(get.status), b"");
            assert_eq!(head.headers["content-length"], get.body.len().to_string());
        }
    }
}
