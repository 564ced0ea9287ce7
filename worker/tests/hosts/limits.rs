//! Resource limits (`ulimit`).

use crate::NATIVE;
use crate::harness::{ECHO, Run, Scratch, assert_has};

#[test]
fn under_a_resource_limit_a_function_runs_or_the_limit_is_named() {
    let mut scratch = Scratch::unprivileged();
    scratch.write("echo.c", ECHO).run("cc echo.c -o echo").success();
    let program = scratch.command("").get_program().to_owned();
    scratch.use_program("bash".into());
    let limits = [
        ("-f", &[0, 1, 1 << 20][..]),
        ("-v", &[400_000, 4_000_000]),
        ("-d", &[200_000]),
        ("-n", &[8, 10, 12, 14, 16, 20, 24]),
        ("-u", &[1, 2, 3, 4, 5, 6]),
    ];
    for (flag, values) in limits {
        for (value, backend) in values.iter().flat_map(|it| NATIVE.iter().map(move |b| (it, b))) {
            let script = format!(
                "ulimit {flag} {value} && exec \"$0\" run echo stdin=hi --backend {backend}"
            );
            let ended = scratch.command("-c").arg(&script).arg(&program).run();
            let is_named = ended.code.is_some_and(|code| code < 3)
                && ended.stderr.contains(&format!("ulimit {flag}"));
            assert!(ended.stdout == b"hi" || is_named, "{script}: {ended:?}");
        }
    }
    // With too few threads it cannot start, whichever is the first to fail.
    for threads in 1..=6 {
        let script = format!("ulimit -u {threads} && exec \"$0\" serve --listen 0 --engines 3");
        assert_has(
            &scratch.command("-c").arg(script).arg(&program).run().stderr,
            &["error: ", "ulimit -u"],
        );
    }
    let script = "ulimit -t 1000 && PATH=/nowhere exec \"$0\" doctor";
    assert_has(
        &scratch.command("-c").arg(script).arg(&program).run().text(),
        &["`ulimit -t` is set"],
    );
}
