//! Binaries and layers that are sent ahead, and named by hash.

use dandelion_data::archive::{Files, Node};
use dandelion_dispatcher::Dispatcher;
use serde_json::{Value, json};

use crate::harness::{ECHO, Worker};
use crate::programs::PROGRAM;
use crate::tenants::with_tenants;

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_string()
}

fn layer(path: &str, node: Node) -> Vec<u8> {
    let (mut files, mut bytes) = (Files::default(), Vec::new());
    files.insert(path, node).unwrap();
    files.write("", &mut bytes).map(|()| bytes).unwrap()
}

impl Worker {
    async fn send_code(&self, bytes: &[u8]) -> String {
        self.ask(&format!("PUT /v1/code/{}", hash(bytes)), bytes).await.bytes(204);
        hash(bytes)
    }

    async fn missing(&self, hashes: &[&str]) -> Value {
        let question = json!({"hashes": hashes}).to_string();
        self.ask("POST /v1/code/missing", question).await.json(200)["hashes"].take()
    }
}

#[tokio::test]
async fn code_is_sent_once_past_the_limit_of_a_body_and_goes_with_its_last_function() {
    let folder = tempfile::tempdir().unwrap();
    for builder in [Dispatcher::builder(), Dispatcher::builder().data_dir(folder.path())] {
        let worker = Worker::without_functions(builder, |options| options.max_body = 4096);
        let lower = layer("app/data/bytes", Node::file(vec![b'x'; 1 << 20]));
        let upper = layer("app/data/bytes", Node::file("upper"));
        let all = [&PROGRAM, &lower, &upper].map(|bytes| hash(bytes));
        let all = all.each_ref().map(String::as_str);
        assert_eq!(worker.missing(&all).await, json!(all));
        let code = |layers: &[&str]| json!({"binary": all[0], "layers": layers});
        let put = async |name, code: Value| {
            worker.ask(&format!("PUT /v1/functions/{name}?bundle=true"), code.to_string()).await
        };
        put("f", code(&[])).await.problem(404, "not_found", "PUT /v1/code/");

        for bytes in [&PROGRAM, &lower, &upper] {
            worker.send_code(bytes).await;
        }
        let view = put("f", code(&all[1..2])).await.json(201);
        assert_eq!(
            view["implementations"][0]["layers"],
            json!([{"blake3": all[1], "size": lower.len()}])
        );
        let app = json!({"functions": [{"name": "g", "bundle": code(&all[1..])}]});
        worker.ask("PUT /v1/apps/a", app.to_string()).await.bytes(201);
        assert_eq!(worker.ask("POST /v1/invoke/f", "").await.bytes(200).len(), 3 + (1 << 20));
        assert_eq!(worker.ask("POST /v1/invoke/g", "").await.bytes(200), b"[g]upper");

        assert_eq!(worker.missing(&all).await, json!([]));
        worker.ask("DELETE /v1/apps/a", "").await.bytes(204);
        let only_upper = async { while worker.missing(&all).await != json!([all[2]]) {} };
        crate::harness::with_timeout(only_upper).await;
    }
}

#[tokio::test]
async fn an_upload_that_is_never_deployed_is_gone_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let files = || std::fs::read_dir(folder.path().join("code")).unwrap().count();
    let mut worker =
        Worker::without_functions(Dispatcher::builder().data_dir(folder.path()), |_| {});
    worker.send_code(b"unused").await;
    worker.ask(&format!("PUT /v1/code/{}", hash(b"one")), "other").await.invalid("hash is");
    crate::harness::wait_until(|| files() == 1).await;
    worker.running.take();
    (&mut worker.task).await.unwrap();
    drop(worker);
    crate::harness::wait_until(|| Dispatcher::builder().data_dir(folder.path()).build().is_ok())
        .await;
    assert_eq!(files(), 0);
}

#[tokio::test]
async fn what_is_not_a_layer_is_refused() {
    let worker = Worker::start();
    let (program, bare) = (worker.send_code(&PROGRAM).await, worker.send_code(&ECHO).await);
    let outside = worker.send_code(&layer("etc/x", Node::file(""))).await;
    for (code, words) in [
        (json!({"binary": program, "layers": [bare]}), "not an archive"),
        (json!({"binary": program, "layers": vec![&outside; 6]}), "the limit is 5"),
        (json!({"binary": program, "files": outside}), "`etc/x` outside `app/`"),
        (json!({"binary": bare, "layers": [outside]}), "bare function"),
        (json!({"binary": program, "interpreter": {"binary": program}}), "no `runtime`"),
    ] {
        let reply = worker.ask("PUT /v1/functions/f?bundle=true", code.to_string()).await;
        reply.problem(400, "invalid_function", words);
    }
    worker.ask("PUT /v1/code/12", "").await.invalid("64 hexadecimal digits");
    let nameless = json!({"functions": [{"name": "f"}]}).to_string();
    worker.ask("PUT /v1/apps/a", nameless).await.invalid("`base64` or `bundle`");

    // The worker has this program's interpreter, and must not supply it.
    let dynamic = std::fs::read("/usr/bin/env").unwrap();
    let reply = worker.ask("PUT /v1/functions/f", dynamic).await;
    reply.problem(
        400,
        "invalid_function",
        "did not come with it; deploy it with `dandelion deploy",
    );
}

#[tokio::test]
async fn a_tenants_code_is_its_own_and_within_its_quota() {
    let (worker, _) = with_tenants(|config| config.stored = Some(64 << 10), |_| {});
    let send = async |token, bytes: &[u8]| {
        worker.with_token(token, &format!("PUT /v1/code/{}", hash(bytes)), bytes).await
    };
    send("a", &ECHO).await.bytes(204);
    let (question, code) = (json!({"hashes": [hash(&ECHO)]}), json!({"binary": hash(&ECHO)}));
    let answer = worker.with_token("b", "POST /v1/code/missing", question.to_string()).await;
    assert_eq!(answer.json(200), question);
    for (token, status) in [("b", 404), ("a", 201)] {
        worker
            .with_token(token, "PUT /v1/functions/f?bundle=true", code.to_string())
            .await
            .bytes(status);
    }
    send("a-invoke", b"x").await.bytes(403);
    send("a", &[1; 40 << 10]).await.bytes(204);
    assert!(String::from_utf8_lossy(send("a", &[2; 40 << 10]).await.bytes(422)).contains("quota"));
    send("b", &[2; 40 << 10]).await.bytes(204);

    // What a refused deployment has named makes room for the next attempt.
    let code = json!({"binary": hash(&[1; 40 << 10])}).to_string();
    worker.with_token("a", "PUT /v1/functions/g?bundle=true", code).await.bytes(400);
    send("a", &[2; 40 << 10]).await.bytes(204);
}
