//! Several tenants on one server: authentication, what each sees, and that none can starve another.

use std::sync::Arc;

use bson::doc;
use dandelion_dispatcher::{Dispatcher, TenantConfig};
use dandelion_server::{BindError, Options, Role, Server, Tenant};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

use crate::client::{Reply, VERSIONS, read_through, rest};
use crate::harness::{ECHO, Gate, Worker, wait_until, with_timeout};

const FLOW: &str = "input set a\noutput set b\nb = gate(a)\n";

/// Serves the tenants `a` and `b`, whose tokens are `a`, `a-invoke`, `b` and `b-invoke`.
pub fn with_tenants(
    quotas: impl Fn(&mut TenantConfig),
    change: impl FnOnce(&mut Options),
) -> (Worker, [Dispatcher; 2]) {
    let gate = Arc::new(Gate(Semaphore::new(0)));
    let dispatcher = Dispatcher::builder().engines(1).build().unwrap();
    let mut options = Options::default();
    let tenants = ["a", "b"].map(|name| {
        let mut config = TenantConfig::new(name);
        config.io_functions.push(gate.clone());
        quotas(&mut config);
        let own = dispatcher.tenant(config).unwrap();
        let mut tenant = Tenant::new(name, own.clone());
        tenant.tokens = vec![(name.into(), Role::Deploy), (format!("{name}-invoke"), Role::Invoke)];
        options.tenants.push(tenant);
        own
    });
    change(&mut options);
    (Worker::serving(dispatcher, gate, options), tenants)
}

impl Worker {
    pub async fn with_token(&self, token: &str, line: &str, body: impl AsRef<[u8]>) -> Reply {
        self.call(line, body).header("authorization", &format!("Bearer {token}")).send().await
    }

    async fn bson(&self, token: &str, path: &str, body: bson::Document) -> Reply {
        self.with_token(token, &format!("POST {path}"), body.to_vec().unwrap()).await
    }
}

fn head(token: &str, line: &str, length: usize) -> String {
    format!(
        "{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\
         Content-Length: {length}\r\n\r\n"
    )
}

#[tokio::test]
async fn a_tenant_learns_nothing_of_the_names_of_another() {
    let (worker, _) = with_tenants(|_| {}, |options| options.token = Some("owner".into()));
    let probes = async |token| {
        let mut answers = Vec::new();
        for name in ["payroll", "payrol"] {
            for line in [
                "POST /v1/invoke/",
                "GET /v1/functions/",
                "GET /v1/ports/",
                "GET /v1/compositions/",
                "DELETE /v1/functions/",
            ] {
                answers.push(worker.with_token(token, &format!("{line}{name}"), "").await);
            }
            let flow = FLOW.replace("gate", name);
            answers.push(worker.with_token(token, "PUT /v1/compositions/c", flow).await);
            answers.push(worker.bson(token, "/hot/x", doc! {"name": name, "sets": []}).await);
        }
        for line in ["GET /v1/functions", "GET /v1/usage"] {
            answers.push(worker.with_token(token, line, "").await);
        }
        answers.into_iter().map(|answer| (answer.status, answer.body)).collect::<Vec<_>>()
    };
    let before = [probes("b").await, probes("owner").await];
    worker.with_token("a", "PUT /v1/functions/payroll", &*ECHO).await.bytes(201);
    assert_eq!(worker.with_token("a", "POST /v1/invoke/payroll", "x").await.bytes(200), b"x");
    assert_eq!([probes("b").await, probes("owner").await], before);
    worker.with_token("b", "PUT /v1/compositions/payroll", FLOW).await.bytes(201);
}

#[tokio::test]
async fn with_tenants_every_request_needs_a_token() {
    let (worker, [a, _]) = with_tenants(|_| {}, |_| {});
    for line in ["GET /v1/functions", "GET /v1/usage", "POST /hot/x", "POST /register/function"] {
        worker.ask(line, "").await.problem(401, "unauthorized", "needs a token");
        worker.with_token("c", line, "").await.problem(401, "unauthorized", "not this worker's");
    }
    worker.ask("GET /healthz", "").await.bytes(200);

    let mut options = Options::default();
    options.token = Some("same".into());
    options.tenants.push(Tenant::new("a", a.clone()));
    options.tenants[0].tokens.push(("same".into(), Role::Invoke));
    let refusal = Server::bind(([127, 0, 0, 1], 0).into(), a, options).err();
    assert!(matches!(refusal, Some(BindError::BadTenantToken(name)) if name == "a"));
}

#[tokio::test]
async fn an_invoke_token_only_invokes_what_is_registered() {
    let (worker, _) = with_tenants(|_| {}, |_| {});
    worker.with_token("a", "PUT /v1/functions/echo", &*ECHO).await.bytes(201);
    let ask = async |line| worker.with_token("a-invoke", line, "x").await;
    let hot = async |request| worker.bson("a-invoke", "/hot/x", request).await;
    assert_eq!(ask("POST /v1/invoke/echo").await.bytes(200), b"x");
    assert_eq!(ask("GET /v1/ports/echo").await.json(200)["inputs"][0]["name"], "stdin");
    hot(doc! {"name": "echo", "sets": []}).await.bytes(200);

    let mut refused = vec![
        hot(doc! {"composition": FLOW, "sets": []}).await,
        hot(doc! {"name": "gate", "sets": []}).await,
    ];
    let lines = "POST /v1/invoke/gate,GET /v1/functions,GET /v1/apps,GET /v1/functions/echo,\
                 PUT /v1/functions/new,DELETE /v1/functions/echo,PUT /v1/apps/new,GET /v1/usage,\
                 POST /register/function,POST /register/composition";
    for line in lines.split(',') {
        refused.push(ask(line).await);
    }
    for answer in refused {
        answer.problem(403, "unauthorized", "may only invoke");
    }
    for slip in [ask("POST /v1/invoke/ecko").await, hot(doc! {"name": "ecko", "sets": []}).await] {
        assert!(!slip.problem(404, "not_found", "`ecko`").to_string().contains("echo"));
    }
}

#[tokio::test]
async fn only_the_default_tenant_reads_local_paths() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("f"), &*ECHO).unwrap();
    let (worker, _) = with_tenants(
        |_| {},
        |options| {
            options.token = Some("owner".into());
            options.local_path_root = Some(folder.path().into());
        },
    );
    let request = doc! {
        "name": "f", "context_size": 1 << 26, "local_path": "f", "input_sets": [], "output_sets": [],
    };
    worker.bson("a", "/register/function", request.clone()).await.invalid("`local_path` is off");
    worker.bson("owner", "/register/function", request).await.bytes(200);
}

#[tokio::test]
async fn bodies_use_up_only_their_own_tenants_budget() {
    let (worker, [a, b]) = with_tenants(|config| config.memory = Some(1 << 20), |_| {});
    let almost = (1 << 20) - 1;
    let upload = worker.raw(head("a", "PUT /v1/apps/c", almost + 1) + &" ".repeat(almost)).await;
    wait_until(|| a.data_budget().used() == almost).await;
    assert_eq!(b.data_budget().used(), 0);
    let put = async |token| worker.with_token(token, "PUT /v1/compositions/c", FLOW).await;
    put("a").await.problem(503, "overloaded", "1MiB");
    put("b").await.bytes(201);
    worker.with_token("a", "GET /v1/usage", "").await.bytes(200);
    drop(upload);
}

#[tokio::test]
async fn a_tenant_that_holds_every_connection_shuts_no_other_out() {
    let (worker, _) = with_tenants(|_| {}, |options| options.max_connections = 4);
    let mut streams = Vec::new();
    for token in ["a", "a", "a", "a", "b", "b"] {
        let mut stream = worker.raw(head(token, "GET /v1/apps", 0)).await;
        assert!(read_through(&mut stream, "]}").await.starts_with("HTTP/1.1 200"));
        streams.push(stream);
    }
    for token in ["a", "b"] {
        let reply = rest(worker.raw(head(token, "GET /v1/apps", 0)).await).await;
        assert!(reply.starts_with("HTTP/1.1 503"), "{reply}");
    }
    // This is longer than a connection over the limit is kept open.
    tokio::time::sleep(std::time::Duration::from_millis(2600)).await;
    streams[5].write_all(head("b", "GET /v1/apps", 0).as_bytes()).await.unwrap();
    assert!(read_through(&mut streams[5], "]}").await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn usage_and_the_stored_quota_are_each_tenants_own() {
    let quota = ECHO.len() + 2000;
    let quotas = |config: &mut TenantConfig| {
        (config.stored, config.concurrency, config.memory) = (Some(quota), Some(3), Some(1 << 29));
    };
    let (worker, _) = with_tenants(quotas, |_| {});
    let usage = async |token| worker.with_token(token, "GET /v1/usage", "").await.json(200);
    let other = [&ECHO[..], b"other"].concat();
    worker.with_token("a", "PUT /v1/functions/one", &*ECHO).await.bytes(201);
    worker.with_token("a", "POST /v1/invoke/one", "12345").await.bytes(200);
    let answer = worker.with_token("a", "PUT /v1/functions/two", &other).await;
    answer.problem(422, "limit_exceeded", "`stored`");

    let seen = usage("a").await;
    assert_eq!((&seen["tenant"], &seen["runs"]), (&json!("a"), &json!(1)));
    assert_eq!((&seen["bytes_in"], &seen["bytes_out"]), (&json!(5), &json!(5)));
    assert_eq!(seen["quotas"], json!({"memory": 1 << 29, "concurrency": 3, "stored": quota}));
    // An engine's time is charged after it has answered.
    with_timeout(async { while usage("a").await["cpu_seconds"].as_f64().unwrap() == 0.0 {} }).await;
    assert!(seen["stored_bytes"].as_u64().unwrap() > ECHO.len() as u64);
    assert_eq!(
        (&usage("b").await["runs"], &usage("b").await["stored_bytes"]),
        (&json!(0), &json!(0))
    );
    worker.with_token("b", "PUT /v1/functions/two", &other).await.bytes(201);
}

#[tokio::test]
async fn a_run_is_stopped_at_its_deadline() {
    let worker = Worker::start();
    for version in VERSIONS {
        for (name, body) in [("gate", "x"), ("echo", "!spin")] {
            let call = worker.call(&format!("POST /v1/invoke/{name}?deadline=300ms"), body);
            call.over(version).send().await.problem(504, "timeout", "deadline of 300ms");
            // The only engine is free again.
            worker.ask("POST /v1/invoke/echo?deadline=1h", "x").await.bytes(200);
        }
    }
    wait_until(|| worker.budget_used() == 0).await;
    for bad in ["0s", "500", "soon", "-1s", ""] {
        worker.ask(&format!("POST /v1/invoke/echo?deadline={bad}"), "").await.invalid("`500ms`");
    }
}
