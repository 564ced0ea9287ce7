//! Mistakes, at registration and in a call.

use dandelion_dispatcher::Code;

use crate::support::{OBEY, assert_has, rig, set};

#[test]
fn registration_finds_mistakes() {
    let Some(mut rig) = rig() else { return };
    for (script, parts) in [
        ("export function handler(a) {\n  a +* 1\n}", ["/app/f.mjs:2", "SyntaxError"]),
        ("console.log(1)\nconsole.log(;", ["/app/f.cjs:2", "SyntaxError"]),
        ("import 'absent';\nconsole.log(1)", ["Cannot find package 'absent'", "/app/f.mjs"]),
        ("exports.handler = () => 1;\nnull.x", ["TypeError", "/app/f.cjs:2"]),
        ("\nexports.hander = () => 1", ["did you mean `handler` for `hander`?", "/app/f.cjs:2"]),
        (
            "export const handler = () => 1; await new Promise(() => {})",
            ["nothing can settle", "f.mjs"],
        ),
    ] {
        let error = rig.try_put(script).unwrap_err();
        assert_eq!(error.code(), Code::InvalidFunction);
        assert_has(&error.to_string(), &parts);
    }
    rig.config.inputs = vec!["a".into(), "b".into()];
    let error = rig.try_put("exports.handler = (a) => 1").unwrap_err();
    assert_has(&error.to_string(), &["the function's inputs are `a`, `b`"]);
}

#[tokio::test]
async fn a_failed_call_says_why_and_where() {
    let Some(mut rig) = rig() else { return };
    rig.config.memory = 96 << 20;
    rig.put(OBEY);
    for (code, parts) in [
        ("await null; throw new RangeError('no')", ["RangeError: no", "/app/f.cjs:3"]),
        ("setTimeout(() => { throw new Error('late') })", ["Error: late", "/app/f.cjs:3"]),
        ("Promise.reject(new Error('lost'))", ["Error: lost", "/app/f.cjs:3"]),
        ("throw 'text'", ["Uncaught", "'text'"]),
        ("await new Promise(() => {})", ["nothing can settle", "/app/f.cjs:3"]),
        ("return new Map()", ["`Map`", "a plain object"]),
        ("return { n: 1n }", ["not JSON", "BigInt"]),
        ("return new Item({ key: -1 })", ["the key -1", "4294967295"]),
    ] {
        let error = rig.call([set(&[code])]).await.unwrap_err();
        assert_eq!(error.exit_code(), Some(1), "{code}");
        assert_has(error.stderr().unwrap(), &parts);
    }
    let hoard = "for (const all = []; ; ) all.push(new Array(50000).fill(0.5))";
    assert_eq!(rig.call([set(&[hoard])]).await.unwrap_err().code(), Code::OutOfMemory);
    let litter = "let sum = 0; for (let i = 0; i < 600; i++) sum += new Array(50000).fill(0.5).length; return sum";
    assert_eq!(rig.text(litter).await, "30000000");
}
