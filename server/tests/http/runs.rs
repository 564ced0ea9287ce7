//! Durable runs.

use dandelion_dispatcher::Dispatcher;
use dandelion_server::{Role, Tenant};
use serde_json::json;

use crate::harness::{Worker, all_bytes};

#[tokio::test]
async fn a_run_is_accepted_shown_and_cancelled() {
    let worker = Worker::start();
    let start = |name: &str, body: &[u8]| {
        worker
            .call(&format!("POST /v1/invoke/{name}"), body)
            .header("prefer", "wait=1, Respond-Async")
    };
    let finish = async |name, body: &[u8]| {
        let accepted = start(name, body).send().await;
        let location = accepted.headers["location"].to_str().unwrap();
        assert_eq!(location, format!("/v1/runs/{}", accepted.json(202)["id"].as_str().unwrap()));
        worker.ask(&format!("GET {location}?wait=30s"), "").await.json(200)
    };
    let run = finish("echo", b"hello").await;
    assert_eq!(
        (&run["state"], &run["outputs"]),
        (&json!("succeeded"), &json!({"stdout": [{"name": "", "key": 0, "text": "hello"}]}))
    );
    let large = finish("echo", &all_bytes().repeat(6000)).await;
    assert_eq!(large["outputs"]["stdout"][0]["base64"].as_str().unwrap().len(), 256 * 8000);
    let failed = finish("echo", b"!exit").await;
    assert_eq!(
        (&failed["state"], &failed["error"]["exit_code"], &failed["error"]["stderr"]),
        (&json!("failed"), &json!(3), &json!("giving up"))
    );

    start("nothing", b"").send().await.problem(404, "not_found", "`nothing`");
    start("echo?timing=true", b"").send().await.invalid("no parameters");
    let keyed = |key, body| start("gate", body).header("idempotency-key", key).send();
    let id = keyed("k", b"x").await.json(202)["id"].as_str().unwrap().to_owned();
    assert_eq!(keyed("\"k\"", b"x").await.json(202)["id"], id);
    keyed("k", b"y").await.problem(409, "conflict", "new key");
    assert_eq!(
        worker.ask(&format!("DELETE /v1/runs/{id}"), "").await.json(200)["state"],
        "cancelled"
    );
    let page = worker.ask("GET /v1/runs?limit=3", "").await.json(200);
    let rest = worker
        .ask(&format!("GET /v1/runs?before={}", page["next"].as_str().unwrap()), "")
        .await
        .json(200);
    assert_eq!(
        (&page["runs"][0]["id"], &rest["runs"][0]["id"], &rest["next"]),
        (&json!(id), &run["id"], &json!(null))
    );
    worker.ask("GET /v1/runs/17", "").await.problem(404, "not_found", "32 hexadecimal");
    worker.ask(&format!("DELETE /v1/runs/{:032}", 0), "").await.problem(404, "not_found", "no run");
}

#[tokio::test]
async fn a_signal_is_sent_once_for_its_key_and_its_mistakes_are_named() {
    let worker = Worker::start();
    let flow =
        "output set y\nx = system_Await(\"a/b\", \"\")\ny = system_Await(\"a/b\", \"\") after x";
    worker.ask("PUT /v1/compositions/wait", flow).await.bytes(201);
    let start = worker.call("POST /v1/invoke/wait", "").header("prefer", "respond-async");
    let run = format!("/v1/runs/{}", start.send().await.json(202)["id"].as_str().unwrap());
    let signal = format!("POST {run}/signals/a%2Fb");
    let keyed = |body| worker.call(&signal, body).header("idempotency-key", "k").send();
    keyed("first").await.bytes(204);
    keyed("first").await.bytes(204);
    keyed("other").await.problem(409, "conflict", "new key");
    worker.ask(&signal, vec![0; (1 << 20) + 1]).await.problem(413, "too_large", "1MiB");
    for name in ["", "/", "/%20a", "/a%00"] {
        worker.ask(&format!("POST {run}/signals{name}"), "").await.invalid("cannot name a signal");
    }
    worker.ask(&format!("GET {run}/signals/a"), "").await.bytes(405);
    let unknown = format!("POST /v1/runs/{:032}/signals/a", 0);
    worker.ask(&unknown, "").await.problem(404, "not_found", "no run");
    worker.ask(&signal, "second").await.bytes(204);
    let ended = worker.ask(&format!("GET {run}?wait=30s"), "").await.json(200);
    assert_eq!(ended["outputs"]["y"][0]["text"], "second");
    worker.ask(&signal, "").await.problem(409, "conflict", "has succeeded");
}

#[tokio::test]
async fn runs_and_state_are_a_tenants_own_and_an_invoker_sees_only_runs_it_knows() {
    let other = Dispatcher::builder().engines(1).build().unwrap();
    other.put_composition("same", "input item x\noutput item x").unwrap();
    let worker = Worker::with(|options| {
        let mut tenant = Tenant::new("other", other);
        tenant.tokens = vec![("invoke".into(), Role::Invoke), ("deploy".into(), Role::Deploy)];
        (options.token, options.tenants) = (Some("default".into()), vec![tenant]);
    });
    let ask = |token: &str, line: &str| {
        worker
            .call(line, "1")
            .header("prefer", "respond-async")
            .header("authorization", &format!("Bearer {token}"))
            .send()
    };
    let run = format!(
        "/v1/runs/{}",
        ask("invoke", "POST /v1/invoke/same").await.json(202)["id"].as_str().unwrap()
    );
    assert_eq!(ask("invoke", &format!("GET {run}?wait=30s")).await.json(200)["state"], "succeeded");
    ask("invoke", &format!("POST {run}/signals/a")).await.problem(409, "conflict", "succeeded");
    ask("default", &format!("POST {run}/signals/a")).await.bytes(404);
    ask("deploy", "PUT /v1/json/n").await.bytes(204);
    for path in [&run, "/v1/json/n"] {
        ask("default", &format!("GET {path}")).await.bytes(404);
    }
    for path in ["/v1/runs", &format!("{run}/recording"), "/v1/json/n", "/v1/books", "/v1/queues/q"]
    {
        ask("invoke", &format!("GET {path}")).await.bytes(403);
    }
}
