//! The three forms of inputs.

use dandelion_data::{Item, Set};
use dandelion_server::wire::{SETS_TYPE, decode_sets, write_sets};
use serde_json::json;

use crate::client::{Reply, VERSIONS, echo_head, rest};
use crate::harness::{ECHO, Worker, all_bytes};

async fn send_json(worker: &Worker, body: impl AsRef<[u8]>) -> Reply {
    worker.call("POST /v1/invoke/pair", body).header("content-type", SETS_TYPE).send().await
}

async fn send_form(worker: &Worker, body: impl AsRef<[u8]>) -> Reply {
    let call = worker.call("POST /v1/invoke/pair", body);
    call.header("content-type", "Multipart/Form-Data; boundary=\"B\"").send().await
}

pub fn form(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let parts = parts.iter().flat_map(|&(parameters, data)| {
        let head = format!("--B\r\nContent-Disposition: form-data; {parameters}\r\n\r\n");
        [head.as_bytes(), data, b"\r\n"].concat()
    });
    parts.chain(*b"--B--\r\n").collect()
}

#[track_caller]
fn assert_sets(answer: &Reply, x: Vec<Item>, y: Vec<Item>) {
    let expected = [("x".into(), x.into()), ("y".into(), y.into())];
    assert_eq!(decode_sets(answer.bytes(200)).unwrap(), expected);
}

#[tokio::test]
async fn a_raw_body_is_one_item_whatever_its_type_or_size() {
    let worker = Worker::start();
    for version in VERSIONS {
        for (content_type, copies) in [
            ("application/json", 1),
            ("application/x-www-form-urlencoded", 1),
            ("text/plain", 0),
            ("application/octet-stream", 10_000),
        ] {
            let body = all_bytes().repeat(copies);
            let call = worker.call("POST /v1/invoke/echo", &body).over(version);
            assert!(call.header("content-type", content_type).send().await.bytes(200) == body);
        }
    }
    let empty = worker.call("POST /v1/invoke/echo", "").header("accept", SETS_TYPE).send().await;
    assert_eq!(empty.json(200), json!({"stdout": [{"name": "", "key": 0, "text": ""}]}));
}

#[tokio::test]
async fn chunks_and_trailers_are_framing_only() {
    let worker = Worker::start();
    let head = echo_head("Transfer-Encoding: chunked\r\nConnection: close");
    let reply = rest(worker.raw(head + "2\r\nab\r\n1\r\nc\r\n0\r\nLate: x\r\n\r\n").await).await;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("\r\n\r\nabc"), "{reply}");
}

#[tokio::test]
async fn a_raw_body_needs_one_input_to_go_to() {
    let worker = Worker::start();
    let line = format!("curl -F a=@FILE -F b=@FILE http://{}/v1/invoke/pair", worker.address);
    worker.ask("POST /v1/invoke/pair", "x").await.invalid(&line);
    worker.ask("PUT /v1/functions/source?inputs=", &*ECHO).await.bytes(201);
    assert_eq!(worker.ask("POST /v1/invoke/source", "").await.bytes(200), b"");
    worker.ask("POST /v1/invoke/source", "x").await.invalid("has no inputs");
}

#[tokio::test]
async fn json_keeps_bytes_names_keys_and_order() {
    let worker = Worker::start();
    let mut items = vec![Item::new(all_bytes()).with_name("é\"\n").with_key(u32::MAX)];
    items.extend((0..=255u8).rev().map(|byte| Item::new(vec![byte]).with_key(byte.into())));
    let large = vec![Item::new(all_bytes().repeat(1000))];
    let sets = [items.clone(), large.clone()].map(Set::from);
    let mut json = Vec::new();
    write_sets(&mut json, [("b", &sets[1]), ("a", &sets[0])]).unwrap();
    let answer = send_json(&worker, json).await;
    assert_sets(&answer, items, large);
}

#[tokio::test]
async fn json_has_short_forms() {
    let worker = Worker::start();
    let body = r#"{"a": "1", "b": {"base64": "Mg"}, "a": ["3", {"base64": "NA\n=="}], "b": []}"#;
    let answer = send_json(&worker, format!("\u{feff}{body}")).await;
    assert_sets(&answer, ["1", "3", "4"].map(Item::new).into(), vec![Item::new("2")]);
    assert_sets(&send_json(&worker, "{}").await, vec![], vec![]);
}

#[tokio::test]
async fn mistakes_in_json_say_where_they_are() {
    let worker = Worker::start();
    let many = (0..5000).map(|number| format!(r#""s{number}": []"#)).collect::<Vec<_>>().join(",");
    for (body, words) in [
        ("[]", "expected an object like"),
        ("{\"a\": \"1\",\n\"b\": [\"1\", 2]}", "item 2 of the set `b`"),
        ("{\"a\": \"1\",\n\"b\": 1}", "at line 2 column 6"),
        (r#"{"a": [[]]}"#, "expected a string, or an object"),
        (r#"{"a": {"txet": ""}}"#, "unknown field `txet`"),
        (r#"{"a": {}}"#, "either `text` or `base64`"),
        (r#"{"a": {"text": "", "base64": ""}}"#, "either `text` or `base64`"),
        (r#"{"a": {"base64": "!!"}}"#, "not standard base64"),
        (r#"{"a": {"text": "", "key": 4294967296}}"#, "expected u32"),
        (r#"{"a": {"object": "00"}}"#, "`00` is not an id"),
        (r#"{"a": ""} x"#, "trailing characters"),
        (r#"{"c": []}"#, "has no input `c`"),
        (&format!("{{{many}}}"), "over 4096 sets"),
        (&format!(r#"{{"{}": []}}"#, "n".repeat(100_000)), "cannot name a set"),
        (&format!(r#"{{"a": {{"key": "{}"}}}}"#, "k".repeat(100_000)), "… at line 1"),
    ] {
        let answer = send_json(&worker, body).await;
        answer.invalid(words);
        assert!(answer.body.len() < 1000);
    }
}

#[tokio::test]
async fn a_form_keeps_bytes_names_and_order() {
    let worker = Worker::start();
    let almost = b"\r\n--Bx\r\n--B--x\r\n--\r\n-B\r\n".as_slice();
    let body = form(&[
        (r#"name="a"; filename="é %22%41.bin""#, &all_bytes()),
        ("name=b", b""),
        (r#"filename="no"; filename*=UTF-8''%E2%82%AC; name="a""#, almost),
    ]);
    let a = vec![Item::new(all_bytes()).with_name("é \"%41.bin"), Item::new(almost).with_name("€")];
    assert_sets(&send_form(&worker, body).await, a, vec![Item::new("")]);

    let large = all_bytes().repeat(1000);
    let answer = send_form(&worker, form(&[("name=b", &large)])).await;
    assert_sets(&answer, vec![], vec![Item::new(large)]);
}

#[tokio::test]
async fn a_file_field_in_which_nothing_was_picked_is_an_empty_set() {
    let worker = Worker::start();
    let body = form(&[
        ("name=\"a\"; filename=\"\"\r\nContent-Type: application/octet-stream", b""),
        (r#"name=b; filename="empty""#, b""),
        (r#"name=b; filename="""#, b"unnamed"),
        ("name=b; filename*=UTF-8''", b""),
    ]);
    let b = vec![Item::new("").with_name("empty"), Item::new("unnamed"), Item::new("")];
    assert_sets(&send_form(&worker, body).await, vec![], b);
}

#[tokio::test]
async fn a_form_may_have_a_preamble_padding_and_no_last_line_break() {
    let worker = Worker::start();
    let body = "hello\r\n--B \t\r\ncontent-disposition: form-data; name=a\r\n\r\n--B--";
    assert_sets(&send_form(&worker, body).await, vec![Item::new("")], vec![]);
    assert_sets(&send_form(&worker, form(&[])).await, vec![], vec![]);
}

#[tokio::test]
async fn a_form_that_is_cut_short_anywhere_never_runs() {
    let worker = Worker::start();
    let body = form(&[("name=a", b"1"), ("name=b", b"2")]);
    for length in 0..body.len() - "\r\n".len() {
        send_form(&worker, &body[..length]).await.invalid("boundary");
    }
    send_form(&worker, form(&[("name=a", b""), ("x=y", b"")])).await.invalid("part 2 of the form");
    send_form(&worker, form(&[("name=a; filename*=UTF-8''%FF", b"")])).await.invalid("not UTF-8");
    send_form(&worker, form(&[("name=a\r\nbroken", b"")])).await.invalid("malformed");
    let call = worker.call("POST /v1/invoke/pair", body);
    call.header("content-type", "multipart/form-data").send().await.invalid("needs a `boundary`");
}
