//! What a program has in place of a process, and what it is refused.

use dandelion_dispatcher::{Code, Item};

use crate::support::{TOOLS, all_rigs, rigs};

#[test]
fn arguments_and_environment() {
    for rig in all_rigs() {
        let mut config = rig.config(&["", "a b\u{e9}", "arguments", "environment"]);
        config.env = [("HOME", "/x"), ("A", "b=c")].map(|(a, b)| (a.into(), b.into())).into();
        rig.put("f", rig.tool(), config, &[]);
        let expected = "[busybox][][a b\u{e9}][arguments][environment]\
                        [A=b=c][HOME=/x][PATH=/usr/bin:/bin][TMPDIR=/tmp]";
        assert_eq!(rig.text("f", ""), expected);
    }
}

#[test]
fn refusals_and_fatal_signals_are_named() {
    let refusals = [
        ("socket", "a socket"),
        ("fork", "another process"),
        ("exec", "another process"),
        ("code", "writable code"),
        ("unknown", "system call 999"),
    ];
    for rig in rigs() {
        for program in rig.holding(&TOOLS) {
            rig.load(program, &["obey"]);
            for (order, words) in
                refusals.into_iter().filter(|it| it.0 != "code" || rig.backend != "mmu")
            {
                assert_eq!(rig.call("f", Item::new(order)).unwrap().steps()[0].asked, [words]);
                let error = rig.error("f", &format!("{order} exit=3"), Code::FunctionExit);
                assert!(error.exit_code() == Some(3) && error.detail().contains(words), "{error}");
            }
            assert!(rig.call("f", Item::new("say=x")).unwrap().steps()[0].asked.is_empty());
            for (order, code, words) in
                [("abort", 134, "aborted"), ("raise=15", 143, "signal"), ("pause", 134, "deadlock")]
            {
                let error = rig.error("f", order, Code::FunctionExit);
                assert_eq!(error.exit_code(), Some(code));
                assert!(error.stderr().unwrap().contains(words), "{error:?}");
            }
        }
    }
}
