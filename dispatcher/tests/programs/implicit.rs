//! The clock and random bytes: real by default, and yet repeated exactly where a run must be.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use dandelion_dispatcher::{CompositionConfig, Item, RunId, RunState, Set};
use dandelion_service::DispatcherExt;

use crate::support::{
    Rig, all_rigs, build, build_for_all, finish, first_output, printed, rigs_with, wasm_rig,
};

fn now() -> u128 {
    UNIX_EPOCH.elapsed().unwrap().as_nanos()
}

fn numbers(text: &str) -> Vec<u128> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

fn distinct_words(texts: &[String]) -> usize {
    texts.iter().flat_map(|text| text.split_whitespace()).collect::<BTreeSet<_>>().len()
}

/// One for each backend, with snapshots.
fn backends() -> impl Iterator<Item = Rig> {
    rigs_with(true, |builder| builder).chain(wasm_rig())
}

impl Rig {
    fn texts(&self, name: &str, input: impl Into<Set>) -> Vec<String> {
        let outcome = self.call(name, input).unwrap();
        first_output(&outcome).iter().map(|it| String::from_utf8_lossy(it.data()).into()).collect()
    }

    fn start_run(&self, name: &str) -> RunId {
        let target = self.dispatcher.target(name).unwrap();
        finish(target.start([(&target.inputs()[0].name, Item::new("").into())], None)).unwrap()
    }

    /// Makes durable runs until `until` is over. What is under way then is lost, as in a crash.
    fn work<T>(&self, until: impl Future<Output = T>) -> T {
        finish(async {
            tokio::select! {
                never = self.dispatcher.work() => match never {},
                output = until => output,
            }
        })
    }

    fn finish_run(&self, name: &str) -> RunId {
        self.work(self.dispatcher.wait_for_run(self.start_run(name))).unwrap().id
    }

    fn replay(&self, id: RunId) -> dandelion_durable::Replay {
        let recording = finish(self.dispatcher.durable().recording(id)).unwrap().data().clone();
        finish(self.dispatcher.durable().replay(recording, &drop)).unwrap()
    }
}

#[test]
fn the_clock_starts_at_the_time_of_each_call() {
    for rig in all_rigs() {
        for program in rig.tools() {
            // Before its first input, where a snapshot would repeat them.
            rig.load(program, &["now", "now", "uptime", "obey"]);
            let mut last_uptime = 0;
            for _ in 0..2 {
                let (before, times, after) = (now(), numbers(&rig.text("f", "")), now());
                let [first, second, uptime] = times[..] else { panic!("{times:?}") };
                assert!((before..after).contains(&first), "{before} {first} {after}");
                assert_eq!(second - first, 1000);
                assert!(uptime > std::mem::replace(&mut last_uptime, uptime));
            }
        }
    }
}

#[test]
fn a_call_that_has_waited_for_a_long_one_has_its_own_time() {
    for rig in backends() {
        let mut config = rig.config(&["obey"]);
        config.timeout = Duration::from_secs(1);
        rig.put("slow", rig.tool(), config, &[]);
        rig.load(rig.tool(), &["obey"]).text("f", "");
        let flow = "input item x\noutput item y\ny = slow(x) or else f(\"now\")";
        rig.dispatcher.put_composition("main", flow).unwrap();
        let before = now();
        assert!(numbers(&rig.text("main", "loop"))[0] > before + 1_000_000_000);
    }
}

#[test]
fn calls_with_equal_inputs_share_no_random_value() {
    for rig in all_rigs() {
        // With `GRND_NONBLOCK` and `GRND_INSECURE`, as runtimes ask for their own keys.
        let native = ["random", "random=1", "random=4", "pid"];
        for program in rig.tools() {
            for kind in &native[..if rig.backend == "wasm" { 1 } else { 4 }] {
                rig.load(program, &[kind, "obey"]);
                assert_eq!(distinct_words(&[(); 2].map(|()| rig.text("f", ""))), 2, "{kind}");
            }
        }
        rig.load(rig.tool(), &["obey"]);
        let flow = "input set x\noutput set y\ny = for each shard in x : f(shard)";
        rig.dispatcher.put_composition("shards", flow).unwrap();
        assert_eq!(distinct_words(&rig.texts("shards", vec![Item::new("random random"); 4])), 8);
    }
}

#[test]
fn the_generators_of_cpp_and_rust_are_seeded_in_each_call_and_repeat_in_a_replay() {
    let mut programs = build_for_all("c++ -static-pie", "dice.cpp", "-O1");
    programs.extend(build(
        "rustc -C target-feature=+crt-static",
        "dice.rs",
        "--edition=2021 -Cstrip=symbols",
    ));
    for rig in rigs_with(true, |builder| builder) {
        for program in rig.holding(&programs) {
            rig.load(program, &[]);
            let texts = [(); 2].map(|()| rig.text("f", ""));
            assert_eq!(distinct_words(&texts), 2 * texts[0].split(' ').count());
            assert_eq!(rig.replay(rig.finish_run("f")).is_same, Some(true));
        }
    }
}

#[test]
fn timed_waits_take_their_time_on_the_clock_and_none_in_the_worker() {
    for rig in backends() {
        let native = ["sleep", "poll", "until", "select", "condition"];
        for program in rig.tools() {
            rig.load(program, &["obey"]);
            for wait in &native[..if rig.backend == "wasm" { 3 } else { 5 }] {
                let times = numbers(&rig.text("f", &format!("now {wait}=3600 now")));
                assert_eq!((times[1] - times[0]) / 1_000_000, 3_600_000, "{wait}");
            }
        }
        let times = numbers(&rig.load(rig.tool(), &["obey"]).text("f", "now spin=5 now"));
        assert_eq!((times[1] - times[0]) / 1_000_000, 5);
    }
}

#[test]
fn a_deterministic_function_follows_its_inputs_alike_on_every_backend() {
    let inputs = [
        Item::new("a"),
        Item::new("b"),
        Item::new("a\0"),
        Item::new("a").with_name("n"),
        Item::new("a").with_key(1),
    ];
    let mut first = None;
    for rig in all_rigs() {
        for program in rig.tools() {
            let mut config = rig.config(&["clock", "clock", "random", "random"]);
            config.deterministic = true;
            rig.put("f", program, config, &[]);
            let texts = inputs.clone().map(|input| {
                let outcome = rig.call("f", input).unwrap();
                assert_eq!(outcome.steps()[0].asked, ["the clock", "random bytes"]);
                printed(&outcome).strip_prefix("946685800 946686800 ").unwrap().to_owned()
            });
            assert_eq!(distinct_words(&texts), 10);
            assert_eq!(first.get_or_insert(texts.clone()), &texts);
        }
    }
}

/// What each call read is appended to a book at once, and is an output only after all the restarts.
#[test]
fn a_durable_run_reads_the_same_after_crashes_and_in_a_replay() {
    let flow = r#"input item x
        output set y
        first = f("now random")
        many = for each line in system_Slice("abc", "0..1\n1..2\n2..3") : f("now random")
        chained = g(g(first))
        logged = system_LogAppend("book", first, "")
        more = system_LogAppend("book", many, "") after logged
        most = system_LogAppend("book", chained, "") after more
        woke = system_Sleep("300ms") after most
        y = all(first, many, chained) after woke"#;
    let read = "input item x\noutput set y\ny, p, c = system_LogRead(\"book\", x)";
    for backend in backends().map(|rig| rig.backend) {
        let folder = tempfile::tempdir().unwrap();
        let open = || Rig::new(backend, true, |builder| builder.data_dir(folder.path()));
        let mut rig = open();
        rig.load(rig.tool(), &["obey"]);
        rig.put("g", rig.tool(), rig.config(&["cat=/dev/stdin", "now", "random"]), &[]);
        let mut config = rig.config(&[
            "cat=/in/a/0",
            "cat=/in/b/0",
            "cat=/in/b/1",
            "cat=/in/b/2",
            "cat=/in/c/0",
        ]);
        config.inputs = ["a", "b", "c"].map(String::from).into();
        rig.put("all", rig.tool(), config, &[]);
        rig.dispatcher.put_composition("main", flow).unwrap();
        rig.dispatcher.put_composition("read", read).unwrap();
        let (id, mut restarts) = (rig.start_run("main"), 0);
        while let before = finish(rig.dispatcher.run(id)).unwrap()
            && before.ended.is_none()
        {
            rig.work(async {
                while let now = rig.dispatcher.run(id).await.unwrap()
                    && (now.steps, now.ended) == (before.steps, None)
                {
                    tokio::task::yield_now().await;
                }
            });
            drop(rig);
            (rig, restarts) = (open(), restarts + 1);
        }
        let outputs = finish(rig.dispatcher.run_outputs(id)).unwrap();
        let logged = ["1", "2", "3", "4", "5"].map(|position| rig.text("read", position));
        assert_eq!(outputs[0].1[0].data(), logged.concat().as_bytes());
        assert_eq!(distinct_words(&logged[..4]), 8);
        // Several steps may be logged at once, but the sleep parts them from the end.
        assert!(restarts > 1, "{restarts}");
        assert_eq!(rig.replay(id).is_same, Some(true));
        assert_ne!(finish(rig.dispatcher.run_outputs(rig.finish_run("main"))).unwrap(), outputs);
    }
}

#[test]
fn a_failure_is_replayed_with_what_its_call_read() {
    for rig in backends() {
        let id = rig.load(rig.tool(), &["now", "random", "exit=3"]).finish_run("f");
        let error = finish(rig.dispatcher.run_outputs(id)).unwrap_err();
        assert_eq!(error.stderr().unwrap().split_whitespace().count(), 2);
        assert_eq!(rig.replay(id).result.unwrap_err().stderr(), error.stderr());
    }
}

#[test]
fn a_later_delivery_reads_anew_unless_an_effect_rests_on_what_was_read() {
    let rig = backends().next().unwrap();
    rig.load(rig.tool(), &["obey"]);
    rig.put("fail", rig.tool(), rig.config(&["cat=/dev/stdin", "exit=1"]), &[]);
    for (queue, call, distinct) in
        [("a", "system_LogTail(\"book\", a)", 4), ("b", "system_LogAppend(\"book\", a, \"\")", 2)]
    {
        let flow = format!("input item x\na = f(x)\nb = {call}\nfail(a) after b");
        let mut config = CompositionConfig::default();
        (config.queue, config.deliveries) = (Some(queue.into()), 2);
        rig.dispatcher.put_composition_with(queue, flow, config).unwrap();
        let push = format!("input item x\noutput set y\ny = system_QueuePush(\"{queue}\", x)");
        rig.dispatcher.put_composition("push", push).unwrap();
        rig.text("push", "now random");
        let printed = rig.work(async {
            loop {
                let runs = rig.dispatcher.runs(None, 2).await.unwrap().into_iter();
                let printed =
                    runs.filter(|run| run.name == queue).filter_map(|run| match run.state {
                        RunState::Failed(error) => error.stderr().map(String::from),
                        _ => None,
                    });
                match printed.collect::<Vec<_>>() {
                    both if both.len() == 2 => break both,
                    _ => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        });
        assert_eq!(distinct_words(&printed), distinct, "{printed:?}");
    }
}

#[test]
fn a_result_that_depends_on_the_clock_or_on_random_bytes_is_never_reused() {
    for rig in backends() {
        let mut config = rig.config(&["obey"]);
        rig.put("inner", rig.tool(), config.clone(), &[]);
        config.memoize = true;
        rig.put("f", rig.tool(), config.clone(), &[]);
        config.deterministic = true;
        rig.put("fixed", rig.tool(), config, &[]);
        let mut memoized = CompositionConfig::default();
        memoized.memoize = true;
        rig.dispatcher
            .put_composition_with("outer", "input item x\noutput item y\ny = inner(x)", memoized)
            .unwrap();
        let is_hit =
            |name, order| rig.call(name, Item::new(order)).unwrap().is_cache_hit().unwrap();
        for name in ["f", "outer"] {
            for (order, is_kept) in
                [("say=x", true), ("sleep=1", true), ("now", false), ("random", false)]
            {
                assert_eq!(
                    [is_hit(name, order), is_hit(name, order)],
                    [false, is_kept],
                    "{name} {order}"
                );
            }
            let flow =
                format!("input set x\noutput set y\ny = for each shard in x : {name}(\"random\")");
            rig.dispatcher.put_composition("shards", flow).unwrap();
            assert_eq!(distinct_words(&rig.texts("shards", vec![Item::new(""); 100])), 100);
        }
        assert_eq!([is_hit("fixed", "now random"), is_hit("fixed", "now random")], [false, true]);
    }
}

#[test]
fn what_a_failed_call_has_printed_is_kept() {
    for rig in backends() {
        rig.load(rig.tool(), &["obey"]);
        for end in ["exit=1", "peek=0xfffffff0"] {
            let orders = format!("say=clue cat=/dev/null flood=1 {end}");
            let error = rig.call("f", Item::new(orders)).unwrap_err();
            let lines: Vec<_> = error.stderr().unwrap().lines().map(str::trim).collect();
            assert_eq!(lines, ["clue", "0"], "{end}");
        }
    }
}
