//! What a handler takes and gives.

use dandelion_dispatcher::{Dispatcher, Item};

use crate::support::{Rig, config, has_python, rigs, texts};

#[tokio::test]
async fn annotations_pick_the_form() {
    let script = r#"
from typing import Any, List, Optional, TypedDict
from dandelion import Item
class Point(TypedDict): x: int
def handler(a, b: bytes, c: str, /, d: int, e: "float", f: dict[str, Any], g: Item, h: list[int],
            i: List["str"], j: Point, k: Optional[int] = 7, *, l: list[dict], m: str | None = None):
    return repr([a, b, c, d, e, f, g, h, i, j, k, l, m])
"#;
    #[rustfmt::skip]
    let inputs: [&[&str]; 13] = [
        &["a"], &[""], &["é"], &[" 4\n"], &["2.5"], &[r#"{"x": [1]}"#], &["g"], &["1", "2"], &[],
        &[r#"{"x": 1}"#], &[], &["{}"], &["m"],
    ];
    for rig in rigs() {
        rig.put(script);
        assert_eq!(
            rig.text(&inputs).await,
            "[b'a', b'', 'é', 4, 2.5, {'x': [1]}, Item(name='', key=0, data=b'g'), [1, 2], [], {'x': 1}, 7, [{}], 'm']"
        );
    }
}

#[tokio::test]
async fn results_become_sets() {
    for mut rig in rigs() {
        rig.config.outputs = ["stdout", "one", "many", "none"].map(String::from).into();
        rig.put(
            "from dandelion import Item
def handler(quiet: int):
    print('printed')
    many = [b'a', 'é', 3, 0.5, {'k': None}, True, bytearray(b'z'), b'']
    return [] if quiet else None, Item('n', 7, b'd'), many, None",
        );
        let outcome = rig.call(&[&["0"]]).await.unwrap();
        assert_eq!(texts(&outcome, "stdout"), ["printed\n"]);
        assert_eq!(outcome.output("one").unwrap()[..], [Item::new("d").with_name("n").with_key(7)]);
        assert_eq!(
            texts(&outcome, "many"),
            ["a", "é", "3", "0.5", r#"{"k": null}"#, "true", "z", ""]
        );
        assert!(texts(&outcome, "none").is_empty());
        assert!(texts(&rig.call(&[&["1"]]).await.unwrap(), "stdout").is_empty());
    }
}

#[tokio::test]
async fn what_a_handler_returns_is_json() {
    let script = r#"import dataclasses, datetime, decimal, enum, uuid
Point = dataclasses.make_dataclass("Point", ["x"])
def handler(code: str): return eval(code)"#;
    let rich = "{'a': [datetime.date(2024, 2, 29), datetime.datetime(2024, 1, 2, 3, 4)], \
                'b': decimal.Decimal('1.10'), 'c': Point({2, 1}), 'd': uuid.UUID(int=1), 1: enum.Enum('E', 'X').X}";
    for rig in rigs() {
        rig.put(script);
        assert_eq!(
            rig.text(&[&[rich]]).await,
            r#"{"a": ["2024-02-29", "2024-01-02T03:04:00"], "b": "1.10", "c": {"x": [1, 2]}, "d": "00000000-0000-0000-0000-000000000001", "1": 1}"#
        );
        let lines = rig.call(&[&["[{'id': 1}, {'id': 2}, 3, 0.5, True]"]]).await.unwrap();
        assert_eq!(texts(&lines, "stdout").concat(), "{\"id\": 1}\n{\"id\": 2}\n3\n0.5\ntrue\n");
        for (code, words) in [
            ("{'rows': [{'mean': float('nan')}]}", "result['rows'][0]['mean'] is nan"),
            ("[{'a': -1e999}]", "result['a'] is -inf"),
            ("{'a': b''}", "result['a'] is a `bytes`"),
            ("print('clue') or 1 / 0", "clue\nTraceback"),
        ] {
            let error = rig.call(&[&[code]]).await.unwrap_err();
            assert!(error.stderr().unwrap().contains(words), "{error:?}");
        }
    }
}

#[tokio::test]
async fn declared_inputs_bind_by_name_or_else_by_position() {
    for mut rig in rigs() {
        for (inputs, expected) in [(["b", "a"], "21"), (["x", "a"], "12")] {
            rig.config.inputs = inputs.map(String::from).into();
            rig.put("def wrap(f): return lambda *a: f(*a)\n@wrap\ndef handler(a: str, b: str): return a + b");
            assert_eq!(rig.text(&[&["1"], &["2"]]).await, expected);
        }
    }
}

#[test]
fn nothing_in_the_interpreter_bars_a_backend() {
    if has_python() {
        let dispatcher = Dispatcher::builder().build().unwrap();
        dispatcher.put_function("f", "def handler(): pass", config()).unwrap();
        assert_eq!(dispatcher.function("f").unwrap().note, None);
    }
}

#[tokio::test]
async fn no_call_sees_another() {
    for rig in rigs() {
        rig.put(
            "import os
seen = []
def handler(word: str):
    seen.append(word)
    open('/tmp/' + word, 'w').close()
    return f'{seen} {os.listdir(\"/tmp\")}'
if __name__ == '__main__': raise SystemExit(3)",
        );
        for word in ["a", "b", "c"] {
            assert_eq!(rig.text(&[&[word]]).await, format!("['{word}'] ['{word}']"));
        }
    }
}

#[tokio::test]
async fn deterministic_results_follow_from_the_inputs_with_or_without_a_snapshot() {
    let script = "import random, time
early, own = random.random(), random.Random(42)
def handler(x): return f'{own.random()} {early} {list({*\"abcdef\"})} {time.time()}|{random.random()}'";
    let mut results = Vec::new();
    for mut rig in rigs() {
        // Without a snapshot, libraries are loaded in the call, which `mpk` forbids.
        let is_mpk = rig.config.backend.as_deref() == Some("mpk");
        for snapshot in [true, is_mpk] {
            (rig.config.snapshot, rig.config.deterministic) = (snapshot, true);
            rig.put(script);
            let (one, two) = (rig.text(&[&["1"]]).await, rig.text(&[&["2"]]).await);
            assert!(one.starts_with("0.6394267984578837 "), "{one}");
            assert_eq!(one.split('|').next(), two.split('|').next());
            assert_ne!(one, two);
            results.push(one);
        }
    }
    assert!(results.is_sorted_by(|a, b| a == b), "{results:?}");
}

#[tokio::test]
async fn only_what_the_script_asks_for_is_traced() {
    for rig in rigs() {
        rig.put("import random, tempfile\ndef handler(x): return open('/in/x/0').read()");
        let target = rig.dispatcher.target("f").unwrap().timed(true);
        let outcome = target.invoke([("x", Item::new("").into())]).await.unwrap();
        assert_eq!(outcome.steps()[0].asked, [""; 0]);
    }
}

#[tokio::test]
async fn a_script_may_come_from_windows() {
    for rig in rigs() {
        rig.put("\u{feff}def handler(\r\n    name: str,\r\n):\r\n    return 'é' + name\r\n");
        assert_eq!(rig.text(&[&["x"]]).await, "éx");
    }
}

#[tokio::test]
async fn buffers_that_are_left_open_are_flushed() {
    for rig in rigs() {
        for start in ["out = open('/out/stdout/a', 'w')", "out = sys.stdout = open(1, 'w')"] {
            rig.put(&format!("import sys\n{start}\ndef handler(): out.write('kept')"));
            assert_eq!(rig.text(&[]).await, "kept");
        }
    }
}

#[tokio::test]
async fn a_function_outlives_its_worker() {
    if !has_python() {
        return;
    }
    let (folder, script) = (tempfile::tempdir().unwrap(), "def handler(n: int): return n + 1");
    let start = || Rig {
        dispatcher: Dispatcher::builder().data_dir(folder.path()).build().unwrap(),
        config: config(),
    };
    start().put(script);
    let rig = start();
    let info = rig.dispatcher.function("f").unwrap();
    assert_eq!((info.size, info.config.runtime), (script.len(), config().runtime));
    assert_eq!(info.blake3, blake3::hash(script.as_bytes()).to_string());
    assert_eq!(rig.text(&[&["41"]]).await, "42");
}

#[tokio::test]
async fn a_handler_may_be_async() {
    let script = "import asyncio
async def share(n):
    await asyncio.sleep(n)
    return await asyncio.to_thread(lambda: 6 // n)
async def handler(a: int, *, b: int): return str(await asyncio.gather(share(a), share(b)))";
    for rig in rigs() {
        rig.put(script);
        assert_eq!(rig.text(&[&["3"], &["2"]]).await, "[2, 3]");
        let error = rig.call(&[&["1"], &["0"]]).await.unwrap_err();
        let stderr = error.stderr().unwrap();
        assert!(stderr.lines().nth(1).unwrap().ends_with("line 5, in handler"), "{stderr}");
    }
}

#[tokio::test]
async fn the_environment_is_the_function_s_own() {
    let script = "import os, sys, time
def handler(): return f'{sorted(os.environ)} {sys.flags.optimize} {time.localtime(0).tm_hour}'";
    for mut rig in rigs() {
        let variables = [("PYTHONOPTIMIZE", "2"), ("TZ", "Asia/Tokyo")];
        rig.config.env = variables.map(|(name, value)| (name.into(), value.into())).into();
        rig.put(script);
        assert_eq!(rig.text(&[]).await, "['HOME', 'PATH', 'PYTHONOPTIMIZE', 'TMPDIR', 'TZ'] 0 9");
    }
}
