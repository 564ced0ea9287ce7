//! `/hot/*` and `/cold/*`.

use std::time::Duration;

use dandelion_dispatcher::Dispatcher;

use super::*;
use crate::client::VERSIONS;
use crate::harness::{all_bytes, wait_until};

#[tokio::test]
async fn any_suffix_method_type_and_protocol_will_do() {
    let worker = Worker::start();
    let matmul = with(function("matmul", &MATMUL, &[""], &[""]), "binary", numbers(&*MATMUL));
    let request = call("matmul", [set("", [item("A", 7, matrix(&[2, 1, 2, 3, 4]))])]);
    for version in VERSIONS {
        let send = |line, body: &Document| {
            let call = worker.call(line, body.to_vec().unwrap());
            call.header("content-type", "text/plain").over(version).send()
        };
        send("PUT /register/function", &matmul).await.registered();
        for line in ["POST /hot/matmul", "GET /cold/matmul", "PUT /hot/a/b?c", "POST /cold/"] {
            let product = item("", 7, matrix(&[2, 5, 11, 11, 25]));
            send(line, &request).await.has_sets([set("", [product])]);
        }
    }
    worker.post("/warm/matmul", request).await.problem(404, "not_found", "/openapi.json");
}

#[tokio::test]
async fn sets_bind_by_position_and_empty_ones_are_left_out() {
    let worker = Worker::start().having_probe().await;
    let items = [item("n", u32::MAX.into(), all_bytes()), item("é\0", 1, ""), item("n", 1, "z")];
    let sets = [set("b", items.clone()), one("a", "second"), one("surplus", "!trap")];
    worker.hot(call("probe", sets)).await.has_sets([set("x", items), one("y", "second")]);
    worker.hot(call("probe", [one("", "first")])).await.has_sets([one("x", "first")]);
    worker.hot(call("probe", [set("", []), one("", "")])).await.has_sets([one("y", "")]);
    assert_eq!(
        worker.hot(call("probe", [])).await.bytes(200),
        b"\x10\0\0\0\x04sets\0\x05\0\0\0\0\0"
    );

    let shuffled = doc! {"data": binary("d"), "more": [1], "key": 5_i32, "identifier": "i"};
    let request = doc! {"sets": [{"items": [shuffled], "more": 1}], "more": 1, "name": "probe"};
    worker.hot(request).await.has_sets([set("x", [item("i", 5, "d")])]);
    worker.hot(call("echo", [one("", "ours")])).await.has_sets([one("stdout", "ours")]);
}

#[tokio::test]
async fn compositions_run_registered_or_inline() {
    let worker = Worker::start().having_probe().await;
    let text = format!(
        "{DECLARE_PROBE} composition c(In, Through) => (One, Through, Two) {{
            probe(a = keyed In) => (One = x);
            probe(a = all Through) => (Two = x);
        }}"
    );
    let sets =
        [set("in", [item("p", 2, "2"), item("q", 1, "1"), item("r", 2, "3")]), one("t", "T")];
    let sorted = [item("q", 1, "1"), item("p", 2, "2"), item("r", 2, "3")];
    let expected = [set("x", sorted), one("t", "T"), one("x", "T")];
    worker.hot(inline(&text, sets.clone())).await.has_sets(expected.clone());
    worker.hot(call("c", [])).await.problem(404, "not_found", "`c`");
    for _ in 0..2 {
        worker.compose(&text).await.registered();
    }
    worker.hot(call("c", sets.clone())).await.has_sets(expected.clone());
    worker.hot(call("c", &sets[..1])).await.has_sets(&expected[..1]);

    worker.compose("").await.registered();
    let problem = worker.compose("function f(\n=> ;").await.problem(400, "invalid_composition", "");
    assert_eq!(problem["line"], 2);
    worker.hot(inline(DECLARE_PROBE, [])).await.problem(400, "invalid_composition", "exactly one");
}

#[tokio::test]
async fn every_failure_gets_a_reply() {
    let worker = Worker::start().having_probe().await;
    let told = |word, key| worker.hot(call("probe", [set("", [item("", key, word)])]));
    assert_eq!(told("!exit", 0).await.problem(422, "function_exit", "")["exit_code"], 3);
    told("!trap", 0).await.problem(422, "function_fault", "");
    told("!wild", 0).await.problem(422, "function_fault", "");
    told("!heap", 1 << 30).await.problem(422, "out_of_memory", "");
    worker.hot(call("prob", [])).await.problem(404, "not_found", "`probe`");
    worker.register(with(probe(), "context_size", 1)).await.registered();
    let large = call("probe", [one("", vec![0; 3 << 20])]);
    worker.hot(large).await.problem(422, "out_of_memory", "");
    told("fine", 0).await.has_sets([one("x", "fine")]);

    let hasty = Worker::with(|options| options.bson_timeout = Duration::from_millis(50));
    let answer = hasty.having_probe().await.hot(call("probe", [one("", "!spin")])).await;
    answer.problem(504, "timeout", "50ms");
}

#[tokio::test]
async fn large_requests_work_within_the_limits() {
    let builder = Dispatcher::builder().data_budget(8 << 20);
    let worker = Worker::custom(builder, |options| options.max_body = 6 << 20).having_probe().await;
    let items: Vec<_> = (0..1100).map(|key| item("n", key, all_bytes())).collect();
    worker.hot(call("probe", [set("", items.clone())])).await.has_sets([set("x", items)]);
    let of_size = |size| worker.hot(call("probe", [one("", vec![0; size])]));
    of_size(6 << 20).await.problem(413, "too_large", "--max-body");
    // The reply and the item that it is made from do not fit together.
    let text = "composition c(In) => (In) {}";
    let answer = worker.hot(inline(text, [one("", vec![0; 5 << 20])])).await;
    answer.problem(413, "too_large", "--data-budget");
    wait_until(|| worker.budget_used() == 0).await;
}

#[tokio::test]
async fn the_token_and_the_origin_are_checked() {
    let worker = Worker::with(|options| options.token = Some("s3cret".into()));
    for (path, body) in [
        ("/register/function", probe()),
        ("/register/composition", doc! {"composition": DECLARE_PROBE}),
        ("/hot/io", call("probe", [])),
        ("/cold/io", call("probe", [])),
    ] {
        let bare = || worker.call(&format!("POST {path}"), body.to_vec().unwrap());
        let with_token = || bare().header("authorization", "Bearer s3cret");
        bare().send().await.problem(401, "unauthorized", "token");
        let foreign = with_token().header("origin", "http://other.example");
        foreign.send().await.problem(403, "unauthorized", "origin");
        with_token().send().await.bytes(200);
    }
}

#[tokio::test]
async fn only_a_cold_call_reads_the_code_again() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Dispatcher::builder().data_dir(folder.path());
    let worker = Worker::without_functions(builder, |_| {}).having_probe().await;
    worker.hot(call("probe", [])).await.has_sets([]);
    for file in fs::read_dir(folder.path().join("code")).unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    worker.hot(call("probe", [])).await.has_sets([]);
    worker.post("/cold/io", call("probe", [])).await.problem(500, "internal", "probe");
}

#[tokio::test]
async fn an_idempotency_key_is_honoured_or_refused() {
    let worker = Worker::start();
    let post = |path: &str, request: Document| {
        let call = worker.call(&format!("POST {path}"), request.to_vec().unwrap());
        call.header("idempotency-key", "k").send()
    };
    let push = || call("system_QueuePush", [one("queue", "q"), one("messages", "m")]);
    let plain =
        worker.hot(call("system_QueuePush", [one("queue", "r"), one("messages", "m")])).await;
    for _ in 0..2 {
        assert_eq!(post("/hot/compute", push()).await.bytes(200), plain.bytes(200));
    }
    post("/cold/compute", push()).await.invalid("durable run");
    post("/hot/compute", inline("input set x\noutput set x", [])).await.invalid("durable run");
}
