//! What only a Wasm module can do wrong, and how its engine shares the worker's process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dandelion_compute_drivers::{
    Batch, Cause, Code, FailureKind, Function, Interface, Progress, file_in_memory, inspect,
};
use dandelion_data::Bytes;
use dandelion_data::archive::{Files, Node};

use crate::rig::{MIB, Rig, function, interface, order, single};

crate::on_every_backend!(
    wasm: traps_are_named,
    memory_tables_and_outputs_share_one_limit,
    what_cannot_run_is_refused_with_the_cause,
    calls_into_the_system_are_bounded,
    each_limit_of_the_system_may_be_reached_and_not_passed,
    only_app_shows_of_a_function_s_layers,
    a_straight_line_of_slow_calls_meets_its_deadline,
    a_deep_stack_that_unwinds_slowly_meets_its_deadline,
    call_frames_have_a_mebibyte,
    nans_are_the_same_everywhere,
    paused_calls_go_on_from_other_threads,
    modules_are_evicted_under_the_budget_and_load_again,
);

/// A command with a page of memory, and these imports as `$name`.
fn command(imports: &[(&str, &str)], rest: &str, body: &str) -> Bytes {
    let imports = imports.iter().map(|(name, parameters)| {
        format!(r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {parameters}) (result i32)))"#)
    });
    let imports: String = imports.collect();
    module(&format!(
        r#"{imports} (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
        (memory (export "memory") 1) {rest} (func $start (export "_start") (local $i i32) {body})"#
    ))
}

fn module(fields: &str) -> Bytes {
    wat::parse_str(format!("(module {fields})")).unwrap().into()
}

fn failure_kind(rig: &mut Rig, module: Bytes) -> Option<FailureKind> {
    let interface = Interface { outputs: vec!["stdout".into()], ..interface(0, 8 * MIB) };
    rig.call(&function(module, interface), []).err().map(|failure| failure.kind)
}

fn traps_are_named(rig: &mut Rig) {
    for (what, a, b, cause, words) in [
        ("read", 64 * MIB, 0, Cause::Read, "outside its memory"),
        ("write", usize::MAX, 0, Cause::Read, "outside its memory"),
        ("recurse", usize::MAX, 0, Cause::Read, "overflowed the stack"),
        ("illegal", 0, 0, Cause::Signal, "`unreachable` (in `dandelion_main`"),
        ("divide", 1, 0, Cause::Signal, "divided by zero"),
        ("jump", 0, 0, Cause::Jump, "null pointer"),
        ("jump", 999, 0, Cause::Jump, "table"),
        ("forge data", 1024, usize::MAX, Cause::Read, "address 0x400"),
        ("bad name", 0, 0, Cause::OutputName, "UTF-8"),
    ] {
        let failure = rig.expect_fault(what, a, b, cause);
        assert!(failure.detail.contains(words), "{failure:?}");
    }
    let failure = rig.failure("exit", 3, 0);
    assert_eq!((failure.kind, &*failure.stderr), (FailureKind::Exit(3), "last words"));
    let overflow = Some(FailureKind::Fault(Cause::StackOverflow));
    assert_eq!(failure_kind(rig, command(&[], "", "(call $start)")), overflow);
}

fn memory_tables_and_outputs_share_one_limit(rig: &mut Rig) {
    rig.call(&rig.unruly.clone(), [order("allocate", 28 * MIB, 0)]).unwrap();
    for (what, size) in [("allocate", 29 * MIB), ("forge copies", 0)] {
        let failure = rig.failure(what, size, 0);
        assert!(failure.kind == FailureKind::OutOfMemory && failure.detail.contains("32MiB"));
    }
    let grow_table = |pages| {
        let body = format!(
            "(drop (memory.grow (i32.const {pages})))
            (call $exit (table.grow (ref.null func) (i32.const 200000)))"
        );
        command(&[], "(table 0 funcref)", &body)
    };
    assert_eq!(failure_kind(rig, grow_table(0)), None);
    assert_eq!(failure_kind(rig, grow_table(120)), Some(FailureKind::OutOfMemory));
}

fn what_cannot_run_is_refused_with_the_cause(rig: &mut Rig) {
    let precompile = |code: &Bytes| rig.backend.precompile(code);
    let with = |fields: &str| module(&format!(r#"{fields} (func (export "_start"))"#));
    let wasi = |import: &str| with(&format!(r#"(import "wasi_snapshot_preview1" {import})"#));
    for (binary, words) in [
        (Bytes::from_static(b"\0asm\x0D\0\x01\0"), "a Wasm component"),
        (with("").slice(..20), "damaged"),
        (module(r#"(func (export "_initialize"))"#), "reactor"),
        (module(r#"(func (export "_start") (param i32))"#), "parameters"),
        (module(r#"(func (export "_start") (i32.const 1))"#), "does not compile"),
        (with("(memory 1 1 shared)"), "threads"),
        (with(r#"(import "wasi" "thread-spawn" (func))"#), "threads"),
        (with("(memory i64 1)"), "64-bit"),
        (with("(memory 1) (memory 1)"), "several memories"),
        (with("(memory 200)"), "raise `memory` to 13MiB"),
        (with("(table 262145 funcref)"), "tables"),
        (with(&"(table 1 funcref)".repeat(5)), "tables"),
        (with(r#"(import "env" "system" (func))"#), "`system` from `env`"),
        (wasi(r#""sched_yield" (func (result i32))"#), "export its memory"),
        (wasi(r#""proc_exit" (func)"#), "wrong type"),
    ] {
        let result = inspect(&binary, &interface(1, 8 * MIB)).and_then(|_| precompile(&binary));
        let reason = result.expect_err(words).to_string();
        assert!(reason.contains(words), "{reason}");
    }
    let most = with(&"(table 262144 funcref)".repeat(4));
    inspect(&most, &interface(1, 16 * MIB)).unwrap();
    precompile(&most).unwrap();
}

/// The compiler has a process of its own, and is left out.
#[cfg(all(feature = "wasm", target_os = "linux"))]
#[test]
fn fuzz_damaged_modules_are_inspected_or_refused() {
    let parts = r#"(table 2 funcref) (data (i32.const 8) "data")"#;
    let good = command(&[("fd_write", "i32 i32 i32 i32")], parts, "nop");
    let mut tally = dandelion_test_support::Tally::default();
    for mut round in dandelion_test_support::rounds(3000) {
        let module = if round.bool() { round.mutant(&good) } else { round.overwritten(&good) };
        tally.count(inspect(&module, &interface(1, 8 * MIB)).is_ok());
    }
    tally.assert_both_sides();
}

fn calls_into_the_system_are_bounded(rig: &mut Rig) {
    let imports = [
        ("fd_write", "i32 i32 i32 i32"),
        ("fd_pwrite", "i32 i32 i32 i64 i32"),
        ("poll_oneoff", "i32 i32 i32 i32"),
        ("path_create_directory", "i32 i32 i32"),
        ("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
    ];
    // In a body, `1` is short for `i32.const 1`, and `1L` for `i64.const 1`.
    let mut run = |body: &str| {
        let words =
            body.split(' ').map(|word| match (word.parse::<i64>(), word.strip_suffix('L')) {
                (Ok(number), _) => format!("i32.const {number}"),
                (_, Some(number)) => format!("i64.const {number}"),
                _ => word.into(),
            });
        let data = r#"(data (i32.const 0) "\00\00\00\00\00\00\01\00") (data (i32.const 9000) "d")"#;
        failure_kind(rig, command(&imports, data, &words.collect::<Vec<_>>().join(" ")))
    };
    let (exit, full) = (|code| Some(FailureKind::Exit(code)), Some(FailureKind::OutOfMemory));
    assert_eq!(run("1 0 -1 16 call $fd_write call $exit"), exit(28));
    assert_eq!(run("1 16384 1024 16 call $fd_write call $exit"), None);
    assert_eq!(run("1 16384 1025 16 call $fd_write call $exit"), exit(28));
    assert_eq!(run("0 0 -1 16 call $poll_oneoff call $exit"), exit(28));
    assert_eq!(run("7 0 60000 call $path_create_directory call $exit"), exit(37));
    assert_eq!(run("1 -4 1 16 call $fd_write drop"), Some(FailureKind::Fault(Cause::Read)));
    assert_eq!(run("loop $more 1 0 1 16 call $fd_write i32.eqz br_if $more end"), full);

    // A write far beyond the end of a file in /tmp, and then folders in folders without end.
    let sparse = "7 0 9000 1 1 -1L -1L 0 16 call $path_open drop 9 0 1 -9L 16 call $fd_pwrite";
    assert_eq!(run(&format!("{sparse} call $exit")), full);
    assert_eq!(run(&format!("{sparse} 51 i32.sub call $exit")), None);
    let name = "9000 1";
    let deeper = format!(
        "7 local.set $i loop $more local.get $i {name} call $path_create_directory if 1 call $exit end \
         local.get $i 0 {name} 2 0L 0L 0 16 call $path_open if 2 call $exit end \
         16 i32.load local.set $i br $more end"
    );
    assert_eq!(run(&deeper), exit(2), "it runs out of descriptors");
}

/// The module exits with the number, from 1, of the first step that gives something else.
fn each_limit_of_the_system_may_be_reached_and_not_passed(rig: &mut Rig) {
    let imports = [
        ("poll_oneoff", "i32 i32 i32 i32"),
        ("path_create_directory", "i32 i32 i32"),
        ("path_symlink", "i32 i32 i32 i32 i32"),
        ("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"),
    ];
    let data = format!(
        r#"(data (i32.const 100) ".") (data (i32.const 200) "{}x") (data (i32.const 1000) "{}")
        (data (i32.const 2000) "d{}")"#,
        "l/".repeat(41),
        "n".repeat(256),
        "/".repeat(4095),
    );
    let call = |name: &str, arguments: &[u32]| {
        let arguments: Vec<_> = arguments.iter().map(|it| format!("(i32.const {it})")).collect();
        format!("(call ${name} {})", arguments.concat())
    };
    // Descriptor 7 is /tmp.
    let make_folder = |path: u32, len: u32| call("path_create_directory", &[7, path, len]);
    let poll = |count: u32| call("poll_oneoff", &[65536, 65536, count, 16]);
    let open = "(call $path_open (i32.const 7) (i32.const 0) (i32.const 1000) (i32.const 1)
        (i32.const 1) (i64.const 0) (i64.const 0) (i32.const 0) (i32.const 16))";
    let (invalid, too_many_links, too_many_open, too_long) = (28, 32, 33, 37);
    let steps = [
        (make_folder(1000, 255), 0),
        (make_folder(1000, 256), too_long),
        (make_folder(2000, 4095), 0),
        (make_folder(2000, 4096), too_long),
        // `l` leads to `.`, and a path goes through it 40 times, then 41.
        (call("path_symlink", &[100, 1, 7, 200, 1]), 0),
        (make_folder(202, 81), 0),
        (make_folder(200, 83), too_many_links),
        ("(memory.grow (i32.const 4))".to_owned(), 1),
        (poll(4096), 0),
        (poll(4097), invalid),
        // The last descriptor that it gets, and why it gets no more.
        (format!("(loop $more (br_if $more (i32.eqz {open}))) (i32.load (i32.const 16))"), 1023),
        (open.to_owned(), too_many_open),
    ];
    let checks = steps.iter().zip(1..).map(|((step, expected), number)| {
        format!("{step} i32.const {expected} i32.ne if i32.const {number} call $exit end ")
    });
    assert_eq!(failure_kind(rig, command(&imports, &data, &checks.collect::<String>())), None);
}

/// The module exits with the first byte of the file, or with the errno.
fn only_app_shows_of_a_function_s_layers(rig: &mut Rig) {
    #[derive(Debug)]
    struct Layered(Bytes, Vec<Vec<u8>>);

    impl Code for Layered {
        fn read(&self) -> std::io::Result<Bytes> {
            Ok(self.0.clone())
        }

        fn archives(&self) -> std::io::Result<Vec<std::fs::File>> {
            self.1.iter().map(|archive| file_in_memory(archive)).collect()
        }

        fn fingerprint(&self) -> usize {
            self.0.fingerprint()
        }
    }

    let layers = [
        ("usr", vec![("a", Node::file("u"))]),
        ("app", vec![("a", Node::file("x")), ("b", Node::file("b"))]),
        (
            "app",
            vec![("a", Node::file("a")), ("to-b", Node::link("b")), ("up", Node::link("../usr/a"))],
        ),
    ];
    let archives = layers.map(|(folder, nodes)| {
        let (mut files, mut archive) = (Files::default(), Vec::new());
        nodes.into_iter().for_each(|(path, node)| files.insert(path, node).unwrap());
        files.write(folder, &mut archive).unwrap();
        archive
    });
    let imports =
        [("path_open", "i32 i32 i32 i32 i32 i64 i64 i32 i32"), ("fd_read", "i32 i32 i32 i32")];
    let (missing, not_capable) = (44, 76);
    for (path, code) in [("a", b'a'), ("to-b", b'b'), ("usr/a", missing), ("up", not_capable)] {
        let data =
            format!(r#"(data (i32.const 0) "\20\00\00\00\01") (data (i32.const 100) "{path}")"#);
        let body = format!(
            "(local.tee $i (call $path_open (i32.const 3) (i32.const 1) (i32.const 100) (i32.const {})
                (i32.const 0) (i64.const 2) (i64.const 0) (i32.const 0) (i32.const 16)))
            (if (then (call $exit (local.get $i))))
            (drop (call $fd_read (i32.load (i32.const 16)) (i32.const 0) (i32.const 1) (i32.const 16)))
            (call $exit (i32.load8_u (i32.const 32)))",
            path.len()
        );
        let layered = Arc::new(Layered(command(&imports, &data, &body), archives.to_vec()));
        let function = Function::new(layered, interface(0, 8 * MIB), Duration::from_secs(60));
        let failure = rig.call(&Arc::new(function), []).unwrap_err();
        assert_eq!(failure.kind, FailureKind::Exit(code.into()), "{path}");
    }
}

fn a_straight_line_of_slow_calls_meets_its_deadline(rig: &mut Rig) {
    // Random bytes are far slower to make, above all in a debug build.
    for step in [
        "(drop (call $random_get (i32.const 0) (i32.const 0x400000)))",
        "(memory.fill (i32.const 0) (i32.const 0) (i32.const 0x4000000))",
    ] {
        let body = format!("(drop (memory.grow (i32.const 1023))) {}", step.repeat(400));
        let module = Arc::new(command(&[("random_get", "i32 i32")], "", &body));
        let timeout = Duration::from_millis(50);
        let slow = Arc::new(Function::new(module, interface(0, 128 * MIB), timeout));
        assert_eq!(rig.call(&slow, []).unwrap_err().kind, FailureKind::Timeout);
        let started = Instant::now();
        assert_eq!(rig.call(&slow, []).unwrap_err().kind, FailureKind::Timeout);
        assert!(started.elapsed() < Duration::from_secs(20));
    }
}

/// Unchecked, the way back would end in an ordinary exit, long after the deadline.
fn a_deep_stack_that_unwinds_slowly_meets_its_deadline(rig: &mut Rig) {
    let line = "(drop (memory.grow (i32.const 0)))".repeat(1000);
    let descend = format!(
        "(func $down (param i32) (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))) {line})"
    );
    let code = Arc::new(command(&[], &descend, "(call $down (i32.const 10000))"));
    let function = Arc::new(Function::new(code, interface(0, 8 * MIB), Duration::from_millis(20)));
    assert_eq!(rig.call(&function, []).unwrap_err().kind, FailureKind::Timeout);
}

/// Each frame keeps 1,000 bytes over its call, and a few words of the compiler's.
fn call_frames_have_a_mebibyte(rig: &mut Rig) {
    let loads: String = (0..125).map(|it| format!("(i64.load (i32.const {}))", it * 8)).collect();
    let store = |it| format!("(local.set 1) (i64.store (i32.const {}) (local.get 1))", it * 8);
    let stores: String = (0..125).map(store).collect();
    let descend = format!(
        "(func $down (param i32) (local i64) {loads}
            (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))) {stores})"
    );
    let to = |depth| command(&[], &descend, &format!("(call $down (i32.const {depth}))"));
    assert_eq!(failure_kind(rig, to(900)), None);
    assert_eq!(failure_kind(rig, to(1049)), Some(FailureKind::Fault(Cause::StackOverflow)));
}

fn nans_are_the_same_everywhere(rig: &mut Rig) {
    let nan = "(i32.reinterpret_f32 (f32.div (f32.load (i32.const 0)) (f32.load (i32.const 4))))";
    let body = format!("(call $exit (i32.ne {nan} (i32.const 0x7FC00000)))");
    assert_eq!(failure_kind(rig, command(&[], "", &body)), None);
}

fn paused_calls_go_on_from_other_threads(rig: &mut Rig) {
    let count = "(loop (br_if 0 (i32.ne (i32.const 50000000)
        (local.tee $i (i32.add (local.get $i) (i32.const 1)))))) (call $exit (i32.const 7))";
    let counter = function(command(&[], "", count), interface(0, MIB));
    rig.call(&counter, []).unwrap_err();
    let mut reports = Vec::new();
    let mut run_slice = |batch: Batch, slice| match batch.wait(slice, &mut reports) {
        Progress::Running { batch, .. } => batch.pause().ok(),
        Progress::Ended { .. } => None,
    };
    let start = |_| rig.backend.engine(MIB.into()).start(vec![single(&counter, [])]);
    let all: Vec<_> =
        (0..9).map(start).map(|batch| run_slice(batch, Duration::ZERO).unwrap()).collect();
    for paused in all {
        let mut next = Some(paused);
        while let Some(paused) = next {
            let slice = || run_slice(paused.resume(), Duration::from_millis(2));
            next = std::thread::scope(|scope| scope.spawn(slice).join().unwrap());
        }
    }
    let kinds: Vec<_> = reports.iter().map(|it| it.failure.as_ref().unwrap().kind).collect();
    assert_eq!(kinds, [FailureKind::Exit(7); 9]);
}

fn modules_are_evicted_under_the_budget_and_load_again(rig: &mut Rig) {
    rig.engine = rig.backend.engine((5 * MIB).into());
    let large = command(&[], &format!("(data \"{}\")", "x".repeat(MIB)), "");
    let functions: Vec<_> = (0..4).map(|_| function(large.clone(), interface(0, MIB))).collect();
    for function in functions.iter().chain(&functions) {
        rig.call(function, []).unwrap();
    }
    let resident: Vec<_> = functions.iter().map(|function| rig.engine.is_warm(function)).collect();
    assert_eq!(resident, [false, false, true, true]);
}
