//! What an author is told when a script is wrong.

use std::time::Duration;

use dandelion_dispatcher::Code;

use crate::support::rigs;

#[tokio::test]
async fn a_script_that_can_never_work_is_refused() {
    for mut rig in rigs() {
        rig.config.ok_exit = vec![0, 1];
        for (script, line, words) in [
            ("x = 1\ndef handler(:", 2, "SyntaxError"),
            ("print(1", 1, "SyntaxError"),
            (
                "import re\n\ndef hanlder(x): pass\nprint(1)",
                3,
                "did you mean `handler` for `hanlder`",
            ),
            ("import re\ndef main(x): pass", 2, "rename `main` to `handler`"),
            ("handler = lambda x: x", 1, "only defines things"),
            ("def handler(\n  x: set[int],\n): pass", 2, "the annotation of `x` is not a form"),
            ("def handler(x: 'Itme'): pass", 1, "name 'Itme' is not defined"),
            ("import numpy\ndef handler(x): pass", 1, "'numpy'\nA function has only its app's"),
        ] {
            let error = rig.try_put(script, &[]).unwrap_err();
            let stderr = error.stderr().unwrap();
            assert_eq!(error.code(), Code::InvalidFunction);
            assert!(stderr.contains(&format!("File \"/app/f.py\", line {line}")), "{stderr}");
            assert!(stderr.contains(words) && !stderr.contains("_dandelion"), "{stderr}");
            assert!(error.detail().contains(stderr.trim_end()), "{error}");
        }
        rig.config.inputs = vec!["a".into(), "b".into()];
        let error = rig.try_put("def handler(a): pass", &[]).unwrap_err();
        assert!(error.detail().contains("the function's inputs are `a`, `b`"), "{error}");
    }
}

#[tokio::test]
async fn a_slow_start_is_not_refused() {
    for mut rig in rigs() {
        rig.config.timeout = Duration::from_millis(200);
        rig.put("while True: pass\ndef handler(): pass");
        assert_eq!(rig.call(&[]).await.unwrap_err().code(), Code::Timeout);
    }
}

#[tokio::test]
async fn a_traceback_has_only_the_script_s_frames() {
    let script = "def handler(n: int):\n    raise KeyError(n)\n";
    for rig in rigs() {
        rig.try_put(script, &[("src/look.py", script)]).unwrap();
        let error = rig.call(&[&["5"]]).await.unwrap_err();
        assert_eq!((error.code(), error.exit_code()), (Code::FunctionExit, Some(1)));
        assert_eq!(
            error.stderr().unwrap(),
            "Traceback (most recent call last):\n  File \"/app/src/look.py\", line 2, in handler\n    raise KeyError(n)\nKeyError: 5\n"
        );
    }
}

#[tokio::test]
async fn a_value_that_does_not_fit_is_named() {
    let cases: [([&[&str]; 2], _); 8] = [
        ([&["x"], &[]], "`n` is not an integer"),
        ([&["1", "2"], &[]], "annotate it as `list[int]`, or call the function in a `for each`"),
        ([&[], &[]], "give it a default"),
        ([&["0"], &["{}", "[]"]], "`rows[1]` is not a JSON object (it is JSON for a list)"),
        ([&["0"], &["{"]], "`rows[0]` is not a JSON object"),
        ([&["0"], &[]], "returned a `set` as an item of `stdout`"),
        ([&["1"], &[]], "returned 2 values"),
        ([&["2"], &[]], "the key -1"),
    ];
    for rig in rigs() {
        rig.put(
            "from dandelion import Item
def handler(n: int, rows: list[dict]): return [{1}, (1, 2), Item(key=-1)][n]",
        );
        for (inputs, words) in cases {
            let error = rig.call(&inputs).await.unwrap_err();
            assert!(error.stderr().unwrap().contains(words), "{error:?}");
        }
    }
}

#[tokio::test]
async fn running_out_of_memory_or_stack_is_reported() {
    for mut rig in rigs() {
        rig.config.memory = 64 << 20;
        rig.put("def handler(code: str): exec(code, {})");
        for code in ["bytes(1 << 30)", "raise MemoryError", "a = []\nwhile True: a.append([0] * 9)"]
        {
            let error = rig.call(&[&[code]]).await.unwrap_err();
            assert_eq!(error.code(), Code::OutOfMemory, "{error:?}");
        }
        let error = rig.call(&[&["def f(): f()\nf()"]]).await.unwrap_err();
        assert!(error.stderr().unwrap().contains("RecursionError"), "{error:?}");
    }
}
