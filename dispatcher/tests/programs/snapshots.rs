//! Start-up happens once, and calls share nothing else.

use std::time::Duration;

use dandelion_dispatcher::{Code, Item};
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::support::{BACKENDS, Rig, TOOLS, build_for_all, finish, printed, rigs, rigs_with};

#[test]
fn start_up_is_not_repeated_and_nothing_else_is_kept() {
    for rig in rigs() {
        for program in rig.holding(&TOOLS) {
            rig.load(program, &["stamp", "write=/tmp/early", "count", "obey"]);
            // Of different sizes, for the sake of `stamp` on AArch64.
            let orders = [0, 1, 2].map(|n| " ".repeat(n << 16) + "count remove=/tmp/early");
            let texts = orders.map(|orders| rig.text("f", &orders));
            assert!(texts.iter().all(|text| text.ends_with(" ok\n1 42 2 43 ok\n")), "{texts:?}");
            assert_eq!([texts[0] == texts[1], texts[1] == texts[2]], [rig.snapshot; 2]);
        }
    }
}

#[test]
fn no_callers_data_is_in_a_later_call() {
    for rig in rigs() {
        rig.load(rig.glibc_tool(), &["obey"]);
        let orders = "write=/tmp/Classified allocate=500000 search=deifissalC";
        assert_eq!(rig.text("f", orders), "ok\nfound ");
        assert_eq!(rig.text("f", "search=deifissalC"), "clean ");
        rig.error("f", "write=/tmp/Classified peek=1", Code::FunctionFault);
        assert_eq!(rig.text("f", "search=deifissalC"), "clean ");
    }
}

#[test]
fn registers_rounding_and_the_thread_pointer_survive() {
    for rig in rigs() {
        for order in ["registers=0", "registers=1"] {
            rig.load(rig.tool(), &[order, "say=kept"]);
            assert_eq!([rig.text("f", "x"), rig.text("f", "y")], ["kept"; 2]);
        }
    }
}

#[test]
fn they_also_survive_a_system_call_that_traps_on_aarch64() {
    let far = build_for_all("cc -static-pie", "tool.c", "-O1 -DFAR -lm");
    let cheri = BACKENDS.iter().filter(|&&backend| backend == "cheri");
    for rig in
        cheri.flat_map(|name| [true, false].map(|snapshot| Rig::new(name, snapshot, |it| it)))
    {
        let mut config = rig.config(&["registers", "say=kept"]);
        config.memory = 256 << 20;
        rig.put("f", rig.holding(&far).next().unwrap(), config, &[]);
        assert_eq!([rig.text("f", "x"), rig.text("f", "y")], ["kept"; 2]);
    }
}

#[test]
fn untouched_memory_stays_out_of_the_snapshot() {
    // With its zeros, the image would be over the budget, and go when another is loaded.
    for backend in BACKENDS.iter() {
        let folder = tempfile::tempdir().unwrap();
        let rig = Rig::new(backend, true, |it| it.code_budget(64 << 20).data_dir(folder.path()));
        let mut config = rig.config(&["stamp", "sparse=0x4000000", "obey", "sparse=0x4000000"]);
        config.memory = 1 << 30;
        rig.put("f", rig.tool(), config, &[]);
        rig.put("other", rig.tool(), rig.config(&[]), &[]);
        let first = ["f", "other", "other"].map(|name| rig.text(name, ""));
        // Neither can be loaded again.
        std::fs::remove_dir_all(folder.path().join("code")).unwrap();
        assert_eq!(rig.text("f", ""), first[0]);
    }
}

#[test]
fn trouble_before_the_first_input_harms_nobody() {
    for rig in rigs() {
        rig.put("good", rig.tool(), rig.config(&["obey"]), &[]);
        for (order, code) in [
            ("peek=1", Code::FunctionFault),
            ("exit=4", Code::FunctionExit),
            ("abort", Code::FunctionExit),
            ("loop", Code::Timeout),
            ("allocate=99999999", Code::OutOfMemory),
        ] {
            let mut config = rig.config(&["flood=1", order, "obey"]);
            if code == Code::Timeout {
                config.timeout = Duration::from_millis(100);
            }
            rig.put("f", rig.tool(), config, &[]);
            for _ in 0..2 {
                let error = rig.error("f", "", code);
                assert!(code == Code::Timeout || error.stderr().unwrap().contains(" 0"));
                assert_eq!(rig.text("good", "say=fine"), "fine");
            }
        }
    }
}

#[test]
fn an_endless_start_up_can_be_cancelled() {
    for rig in rigs_with(true, |builder| builder) {
        rig.put("good", rig.tool(), rig.config(&["obey"]), &[]);
        let mut config = rig.config(&["loop"]);
        config.timeout = Duration::from_secs(3600);
        rig.put("f", rig.tool(), config, &[]);
        for wait in [0, 5, 300].map(Duration::from_millis) {
            let call = rig.start("f", Item::new("").into());
            assert!(finish(async { tokio::time::timeout(wait, call).await }).is_err());
            assert_eq!(rig.text("good", "say=fine"), "fine");
        }
    }
}

#[test]
fn two_engines_start_one_program_at_once() {
    for rig in rigs_with(true, |builder| builder.engines(2)) {
        for _ in 0..3 {
            rig.load(rig.tool(), &["allocate=9000000", "obey"]);
            let calls = (0..16).map(|number| {
                let call = rig.start("f", Item::new(format!("say={number}")).into());
                call.map(move |outcome| assert_eq!(printed(&outcome.unwrap()), number.to_string()))
            });
            finish(join_all(calls));
        }
    }
}

#[test]
fn a_chain_of_programs_that_have_never_run() {
    for rig in rigs() {
        for name in ["a", "b", "c"] {
            rig.put(name, rig.tool(), rig.config(&["cat=/dev/stdin", &format!("say={name}")]), &[]);
        }
        let flow = "input item x\noutput item y\ny = a(c(b(a(x))))";
        rig.dispatcher.put_composition("chain", flow).unwrap();
        assert_eq!([rig.text("chain", "1"), rig.text("chain", "2")], ["1abca", "2abca"]);
    }
}

#[test]
fn an_evicted_program_gets_a_second_snapshot() {
    for rig in rigs_with(true, |builder| builder.code_budget(1)) {
        for name in ["a", "b", "c"] {
            rig.put(name, rig.tool(), rig.config(&["stamp", "obey"]), &[]);
        }
        let texts = ["a", "b", "c", "a"].map(|name| rig.text(name, "count"));
        assert!(texts.iter().all(|text| text.ends_with(" 1 42 ")));
        // On AArch64 a function has nothing to tell two start-ups apart by.
        assert_eq!(texts[0] == texts[3], rig.backend == "cheri" || cfg!(target_arch = "aarch64"));
    }
}

#[test]
fn a_program_that_lies_about_its_pause_fails_alone() {
    for rig in rigs_with(true, |builder| builder) {
        let lie = |args: &[&str]| {
            let mut config = rig.config(args);
            config.timeout = Duration::from_millis(300);
            rig.put("f", rig.tool(), config, &[]);
            rig.call("f", Item::new("say=x")).unwrap_err().code()
        };
        for args in [
            ["claim=-1", "leave=261"],
            ["claim=0", "leave=261"],
            ["obey", "leave=261"],
            ["say=x", "leave=0"],
        ] {
            assert_ne!(lie(&args), Code::Internal, "{args:?}");
        }
        assert_eq!(rig.load(rig.tool(), &["obey"]).text("f", "say=fine"), "fine");
    }
}

#[test]
fn a_program_that_overwrites_the_library_os_fails_alone() {
    for rig in rigs_with(true, |builder| builder) {
        rig.put("good", rig.tool(), rig.config(&["obey"]), &[]);
        for seed in 0..12 {
            let scribble = format!("scribble={seed}");
            let mut config = rig.config(if seed < 10 { &[] } else { &["obey"] });
            config.args.extend([scribble, "obey".into()]);
            config.timeout = Duration::from_millis(300);
            rig.put("f", rig.tool(), config, &[]);
            for later in 0..if seed < 10 { 2 } else { 1 } {
                let result = rig.call("f", Item::new(format!("say=x scribble={later}")));
                assert!(!result.as_ref().is_err_and(|e| e.code() == Code::Internal), "{result:?}");
            }
            assert_eq!(rig.text("good", "say=fine"), "fine");
        }
    }
}
