//! `books`, `json` and `queues`.

use super::scratch;
use crate::harness::{Run, assert_has, every_byte, saved_forms};

#[test]
fn books_objects_and_queues_work_from_the_command_line_and_outlast_the_worker() {
    let scratch = scratch();
    let worker = scratch.serve("");
    let ask = |line: &str| scratch.ask(&worker, line);
    scratch.write("bytes", every_byte());
    assert_eq!(ask("books append é/b? one --tag a&b --tag c").text(), "1\n");
    assert_eq!(
        scratch.command("books append é/b? @- --server").arg(&worker.url).feed(b"two\n\x1b").text(),
        "2\n"
    );
    ask("books append é/b? three --tag c --if-last 0").failure(1, &["not at `if_last`"]);
    assert_eq!(ask("books append é/b? @bytes --tag c --if-last 1").text(), "3\n");
    assert_eq!(ask("books read é/b? --limit 2").text(), "1\ta&b,c\tone\n2\t\ttwo\\n\\u{1b}\n");
    ask("books cache é/b? 3 @@sum").success();
    let last = ask("books read é/b? --tag c --before end --limit 1 --json").json();
    assert_eq!(
        (&last["cached"]["text"], &last["base64"].as_str().unwrap()[..8]),
        (&"@sum".into(), "AAECAwQF")
    );
    assert_eq!(
        [ask("books tail é/b? --tag a&b").text(), ask("books trim é/b? 3").text()],
        ["1\n", "3\n"]
    );

    for form in saved_forms("{\"a\":\n1}\n") {
        scratch.write("value", form);
        ask("json set x/y @value").success();
        assert_eq!(ask("json increment x/y -3 --field a").text(), "-2\n");
    }
    ask("json set x/z text").failure(2, &["not JSON", "double quotes"]);
    ask("json increment x/y").failure(2, &["not a whole number"]);
    ask("json set w -1").success();
    assert_eq!(ask("queues push q hello --key k").text(), "1\n");

    drop(worker);
    let worker = scratch.serve("");
    let ask = |line: &str| scratch.ask(&worker, line);
    assert_eq!(ask("queues push q hello --key k").text(), "1\n");
    ask("json increment w --key k").failure(1, &["use a new key"]);
    scratch.write("send.flow", "input item m\noutput item y\ny = system_QueuePush(\"r\", m)");
    ask("deploy send.flow").success();
    for _ in 0..2 {
        assert_eq!(ask("invoke send m=x --key push").text(), "1");
        assert_eq!(ask("queues push r y --key second").text(), "2\n");
        assert_eq!(ask("queues pop r --count 9 --key pop").text(), "1-1\tx\n2-1\ty\n");
        ask("queues ack r 1-1 2-1 --key ack").success();
    }
    assert_has(&ask("books list").text(), &["é/b?      3     3"]);
    assert_eq!([ask("json list").text(), ask("json list x").text()], ["w\nx/y\n", "x/y\n"]);
    assert_eq!(ask("json get x/y").json()["a"], -2);
    ask("json delete x/y").success();
    ask("json get x/y").failure(1, &["no JSON object"]);
    assert_eq!(
        [ask("queues pop q --lease 1h").text(), ask("queues pop q").text()],
        ["1-1\thello\n", ""]
    );
    assert_eq!(ask("queues list --json").json()[0]["length"], 1);
    ask("queues ack q 1-1").success();
    ask("queues ack q 1-1").failure(1, &["has been acknowledged"]);
}
