//! What a failed run shows, and to whom.

use dandelion_dispatcher::FunctionConfig;
use dandelion_libc::Compiler;
use serde_json::json;

use crate::tenants::with_tenants;

const FAILS: &str =
    "#include <dandelion.h>\nint dandelion_main(void) { dandelion_fail(\"classified\"); }";

#[tokio::test]
async fn an_invoke_token_gets_the_code_and_a_trace_that_a_deploy_token_can_read() {
    let (worker, [dispatcher, _]) = with_tenants(|_| {}, |_| {});
    let binary = Compiler::new().unwrap().build(FAILS, &[]).unwrap();
    dispatcher.put_function("hidden", binary, FunctionConfig::default()).unwrap();
    dispatcher.put_composition("main", "input set x\noutput item y\ny = hidden(x)").unwrap();
    dispatcher.put_composition("waits", "input set a\noutput set b\nb = gate(a)").unwrap();

    // This is more runs than get a timeline in one second.
    for _ in 0..30 {
        let answer = worker.with_token("a-invoke", "POST /v1/invoke/main", "x").await;
        let (problem, id) = (answer.json(422), answer.headers["dandelion-trace"].to_str().unwrap());
        let detail = problem["detail"].as_str().unwrap();
        assert_eq!(
            problem,
            json!({"status": 422, "code": "function_exit", "detail": detail, "trace": id})
        );
        assert!(!detail.contains("hidden") && !detail.contains("line"), "{detail}");
        let trace = worker.with_token("a", &format!("GET /v1/traces/{id}"), "").await.json(200);
        assert!(trace["error"]["stderr"].as_str().unwrap().contains("classified"));
    }
    let whole = worker.with_token("a", "POST /v1/invoke/main", "x").await.json(422);
    assert_eq!(json!([whole["function"], whole["line"]]), json!(["hidden", 3]));

    let late = worker.with_token("a-invoke", "POST /v1/invoke/waits?deadline=200ms", "x").await;
    let path = format!("GET /v1/traces/{}", late.json(504)["trace"].as_str().unwrap());
    assert_eq!(worker.with_token("a", &path, "").await.json(200)["name"], "waits");

    let mistake = worker.with_token("a-invoke", "POST /v1/invoke/main?output=z", "x").await;
    assert!(mistake.json(400)["detail"].as_str().unwrap().contains("no output `z`"));

    let keyed = || {
        let call = worker.call("POST /v1/invoke/main", "x").header("idempotency-key", "k");
        call.header("authorization", "Bearer a-invoke")
    };
    let waited = keyed().send().await.json(422);
    let again = keyed().header("prefer", "respond-async").send().await.json(202);
    let run = format!("/v1/runs/{}", again["id"].as_str().unwrap());
    let shown = worker.with_token("a-invoke", &format!("GET {run}"), "").await.json(200);
    let cancelled = worker.with_token("a-invoke", &format!("DELETE {run}"), "").await.json(200);
    let body = bson::doc! {"name": "main", "sets": []}.to_vec().unwrap();
    let bson = worker.with_token("a-invoke", "POST /hot/main", body).await.json(422);
    for problem in [&waited, &again["error"], &shown["error"], &cancelled["error"], &bson] {
        let text = problem.to_string();
        assert!(problem["code"] == "function_exit" && problem["trace"].is_string(), "{text}");
        assert!(!text.contains("classified") && !text.contains("hidden"), "{text}");
    }
}
