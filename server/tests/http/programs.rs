//! The settings and files of ordinary programs.

use std::sync::LazyLock;

use dandelion_dispatcher::FunctionConfig;
use dandelion_libc::Compiler;
use dandelion_server::wire::{AppBody, AppFunction};
use serde_json::json;

use crate::harness::{Worker, all_bytes};

const SOURCE: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
int main(int count, char **words) {
    for (int i = 0; i < count; i++) printf("[%s]", words[i]);
    if (getenv("A")) fputs(getenv("A"), stdout);
    FILE *file = fopen("data/bytes", "r");
    for (int byte; (byte = getc(file ? file : stdin)) != EOF;) putchar(byte);
    return time(NULL) < 0;
}
"#;

pub static PROGRAM: LazyLock<Vec<u8>> =
    LazyLock::new(|| Compiler::new().unwrap().build(SOURCE, &[]).unwrap());

#[tokio::test]
async fn the_query_gives_a_program_its_settings() {
    let worker = Worker::start();
    let query = "arg=p&arg=&arg=a,b+%2B&env=A=1=2&env=B=&join=lines&snapshot=false";
    let view = worker.ask(&format!("PUT /v1/functions/f?{query}"), &*PROGRAM).await.json(201);
    assert_eq!(
        json!([view["args"], view["env"], view["join"], view["snapshot"]]),
        json!([["p", "", "a,b +"], {"A": "1=2", "B": ""}, "lines", false])
    );
    let answer = worker.ask("POST /v1/invoke/f?timing=true", "x").await;
    assert_eq!(answer.bytes(200), b"[p][][a,b +]1=2x\n");
    let timing = answer.headers["server-timing"].to_str().unwrap();
    assert!(timing.contains(" asked=the_clock"), "{timing}");
}

#[tokio::test]
async fn an_app_gives_a_program_its_files() {
    let worker = Worker::start();
    let mut function = AppFunction::new("f", &PROGRAM, &FunctionConfig::default());
    function.add_file("data/bytes", &all_bytes());
    let mut app = json!(AppBody { functions: vec![function], ..AppBody::default() });
    worker.ask("PUT /v1/apps/a", app.to_string()).await.bytes(201);
    let expected = [b"[f]".into(), all_bytes()].concat();
    assert_eq!(worker.ask("POST /v1/invoke/f", "").await.bytes(200), expected);

    app["functions"][0]["files"] = json!({"x": "?"});
    worker.ask("PUT /v1/apps/a", app.to_string()).await.invalid("the file `x`");
    app["functions"][0]["files"] = json!({"../x": ""});
    worker.ask("PUT /v1/apps/a", app.to_string()).await.problem(400, "invalid_function", "`../x`");
}
