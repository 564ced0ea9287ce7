//! Malformed BSON bodies.

use super::*;
use crate::harness::wait_until;

#[tokio::test]
async fn a_mistake_is_named_by_its_field() {
    let worker = Worker::start().having_probe().await;
    let good = || item("", 0, "");
    let holding = |bad| call("probe", [set("", []), set("", [good(), good(), bad])]);
    for (request, words) in [
        (doc! {"sets": []}, "exactly one of"),
        (with(call("probe", []), "composition", ""), "exactly one of"),
        (doc! {"name": 1, "sets": []}, "`name` has the type Int32; send a string"),
        (doc! {"name": "probe"}, "`sets` is missing; send an array"),
        (doc! {"name": "probe", "sets": [1]}, "`sets[0]` has the type Int32; send a document"),
        (doc! {"name": "probe", "sets": [{}]}, "`sets[0].items` is missing"),
        (holding(without(good(), "key")), "`sets[1].items[2].key` is missing"),
        (holding(with(good(), "key", -1)), "is -1; send a number from 0 to 4294967295"),
        (holding(with(good(), "key", 1_i64 << 32)), "is 4294967296"),
        (holding(with(good(), "key", 1.0)), "Double"),
        (holding(with(good(), "data", "text")), ".data` has the type String; send BSON binary"),
    ] {
        worker.hot(request).await.invalid(words);
    }
    for (field, value, words) in [
        ("context_size", bson!(-1), "`context_size` is -1"),
        ("binary", bson!([1, 256]), "`binary[1]` is 256; send a number from 0 to 255"),
        ("binary", bson!("ELF"), "`binary` has the type String"),
        ("input_sets", bson!(["a"]), "`input_sets[0]` is not a pair"),
        ("input_sets", bson!([["a", [["n"]]]]), "`input_sets[0][1][0]` is not a pair"),
        ("output_sets", bson!([null]), "`output_sets[0]` has the type Null"),
        ("min_set_bytes", bson!(1), "`min_set_bytes`"),
    ] {
        worker.register(with(probe(), field, value)).await.invalid(words);
    }
    worker.register(without(probe(), "binary")).await.invalid("`binary` is missing");
    worker.post("/register/composition", doc! {}).await.invalid("`composition` is missing");
    worker.ask("POST /hot/io", r#"{"name": "probe"}"#).await.invalid("not valid BSON");
}

#[tokio::test]
async fn deep_nesting_is_never_entered() {
    let depth = 200_000_u32;
    let mut body = call("probe", []).to_vec().unwrap();
    body.pop();
    for level in (0..depth).rev() {
        body.extend([3, 0].into_iter().chain((5 + 7 * level).to_le_bytes()));
    }
    body.extend((0..=depth).map(|_| 0));
    let length = u32::try_from(body.len()).unwrap();
    body[..4].copy_from_slice(&length.to_le_bytes());
    Worker::start().having_probe().await.ask("POST /hot/io", body).await.has_sets([]);
}

#[tokio::test]
async fn fuzz_truncated_and_mutated_bodies_get_a_reply() {
    let worker = Worker::start().having_probe().await;
    let sets = [set("s", [item("a", 1, "data"), item("", 2, "")]), one("", "x")];
    let text =
        format!("{DECLARE_PROBE} composition c(A) => (X) {{ probe(a = each A) => (X = x); }}");
    let inputs = bson!([["a", [["n", [1, 2]]]], ["b", null]]);
    let registration = with(function("f", b"\x7fELF", &[], &["x"]), "input_sets", inputs);
    for (line, body) in [
        ("POST /hot/io", call("probe", sets.clone())),
        ("POST /cold/io", inline(&text, sets)),
        ("POST /register/function", registration),
        ("POST /register/composition", doc! {"composition": &text}),
    ] {
        let body = body.to_vec().unwrap();
        for length in (0..body.len()).step_by(3) {
            worker.ask(line, &body[..length]).await.invalid("not valid BSON");
        }
        for mut round in dandelion_test_support::rounds(300) {
            let body = [&body[..4], &round.overwritten(&body[4..])].concat();
            let answer = worker.ask(line, &body).await;
            assert!([200, 400, 404].contains(&answer.status), "{answer:?}");
        }
    }
    wait_until(|| worker.budget_used() == 0).await;
}
