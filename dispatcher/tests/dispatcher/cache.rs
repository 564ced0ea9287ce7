//! Cached results: when a call runs, and when it does not.

use std::time::Duration;

use dandelion_dispatcher::{
    Builder, Code, CompositionConfig, Dispatcher, Error, FunctionConfig, Item, Outcome, Set,
};
use dandelion_service::TargetExt;
use futures_util::future::join_all;

use crate::support::{Rig, begin, bounded, builder, config, flow, has_backends, set};

fn memoized(change: impl FnOnce(&mut FunctionConfig)) -> FunctionConfig {
    let mut config = config();
    config.memoize = true;
    change(&mut config);
    config
}

/// A rig with the function `kept`, which is `obey` with `memoize`.
fn rig(builder: Builder) -> Rig {
    let rig = Rig::new(builder);
    rig.dispatcher.put_function("kept", rig.binaries.obey.clone(), memoized(|_| {})).unwrap();
    rig
}

fn put(dispatcher: &Dispatcher, name: &str, statements: &str) -> Result<(), Error> {
    let mut config = CompositionConfig::default();
    config.memoize = true;
    dispatcher.put_composition_with(name, flow(statements), config).map(drop)
}

/// A rig with `down(x) => (y, is_more)`.
fn counting_rig() -> Option<Rig> {
    let rig = has_backends(&["mmu"]).then(|| rig(builder()))?;
    let compiler = dandelion_libc::Compiler::new().unwrap();
    let (binary, mut config) =
        (compiler.build(include_str!("functions/count_down.c"), &[]), config());
    config.outputs.push("is_more".into());
    rig.dispatcher.put_function("down", binary.unwrap(), config).unwrap();
    Some(rig)
}

async fn invoke(dispatcher: &Dispatcher, name: &str, x: impl Into<Set>) -> Result<Outcome, Error> {
    bounded(dispatcher.target(name)?.timed(true).invoke([("x", x.into())])).await
}

async fn is_hit(dispatcher: &Dispatcher, name: &str, x: impl Into<Set>) -> bool {
    invoke(dispatcher, name, x).await.unwrap().is_cache_hit().unwrap()
}

/// How many calls ran on an engine.
fn ran(outcome: &Outcome) -> usize {
    outcome.steps().iter().filter(|step| step.backend != Some("cache")).map(|step| step.calls).sum()
}

#[tokio::test]
async fn a_result_is_found_by_code_settings_and_inputs() {
    let Rig { dispatcher, binaries, .. } = &rig(builder());
    let item = || Item::new("a");
    let distinct: [Set; 6] = [
        item().into(),
        item().with_name("n").into(),
        item().with_key(1).into(),
        set(["a", ""]),
        set(["", "a"]),
        Set::default(),
    ];
    for is_known in [false, true] {
        for x in &distinct {
            let outcome = invoke(dispatcher, "kept", x.clone()).await.unwrap();
            assert_eq!((outcome.output("y"), outcome.is_cache_hit()), (Some(x), Some(is_known)));
            assert_eq!(ran(&outcome), usize::from(!is_known));
        }
    }
    let reference = dispatcher.object(dispatcher.put_object("a").unwrap()).unwrap();
    assert!(is_hit(dispatcher, "kept", reference).await);
    let cold = dispatcher.target("kept").unwrap().cold(true);
    assert_eq!(cold.invoke([("x", set(["a"]))]).await.unwrap().is_cache_hit(), None);

    let other_settings = memoized(|config| config.ok_exit.push(3));
    for (binary, config, is_known) in [
        (&binaries.mark_a, memoized(|_| {}), false),
        (&binaries.obey, other_settings, false),
        (&binaries.obey, memoized(|_| {}), true),
    ] {
        dispatcher.put_function("kept", binary.clone(), config).unwrap();
        assert_eq!(is_hit(dispatcher, "kept", item()).await, is_known);
    }
}

#[tokio::test]
async fn a_composition_is_found_by_all_that_it_calls_and_must_stay_pure() {
    let rig = rig(builder());
    let dispatcher = &rig.dispatcher;
    rig.function("mark", &rig.binaries.mark_a);
    rig.flow("inner", "y = mark(x)");
    put(dispatcher, "outer", "y = inner(x)").unwrap();
    let before = rig.run("outer", set(["x"])).await.unwrap();
    assert!(is_hit(dispatcher, "outer", set(["x"])).await);
    rig.function("mark", &rig.binaries.mark_b);
    assert_ne!(rig.run("outer", set(["x"])).await.unwrap(), before);

    let refusals = [
        (put(dispatcher, "direct", "y = note(x)"), "it calls `note`"),
        (put(dispatcher, "dynamic", "y = system_Call(x, x)"), "it calls `system_Call`"),
        (put(dispatcher, "storing", "y = system_Store(x)"), "it calls `system_Store`"),
        (
            dispatcher.put_composition("inner", flow("y = note(x)")).map(drop),
            "`inner`, which it needs,",
        ),
    ];
    for (result, words) in refusals {
        let error = result.unwrap_err();
        assert!(
            error.code() == Code::InvalidComposition && error.detail().contains(words),
            "{error}"
        );
    }

    put(dispatcher, "loading", "y = system_Load(x)").unwrap();
    let id = dispatcher.put_object("stored").unwrap();
    for _ in 0..2 {
        assert_eq!(rig.run("loading", set([id])).await, Ok(set(["stored"])));
    }
}

#[tokio::test]
async fn identical_calls_in_flight_run_once() {
    let rig = rig(builder());
    rig.flow("all", "y = for each i in x : kept(i)");
    let texts = || set((0..3000).map(|number| number % 7));
    let outcomes = join_all((0..8).map(|_| invoke(&rig.dispatcher, "all", texts()))).await;
    let outcomes: Vec<_> = outcomes.into_iter().map(Result::unwrap).collect();
    assert!(outcomes.iter().all(|outcome| outcome.output("y") == Some(&texts())));
    assert_eq!(outcomes.iter().map(ran).sum::<usize>(), 7);
}

#[tokio::test]
async fn a_failure_is_shared_in_flight_and_not_kept() {
    let rig = rig(builder());
    let hurried = memoized(|config| config.timeout = Duration::from_millis(200));
    rig.dispatcher.put_function("hurried", rig.binaries.obey.clone(), hurried).unwrap();
    let started = std::time::Instant::now();
    let results = join_all((0..1000).map(|_| rig.run("hurried", set(["loop"])))).await;
    assert!(results.iter().all(|it| it.as_ref().is_err_and(|error| error.code() == Code::Timeout)));
    assert!(started.elapsed() < Duration::from_secs(100), "they ran one after another");

    // Each has its own fallback, although only one of them runs the call.
    rig.flow("fall", "y = for each i in x : kept(i) or else obey(\"saved\")");
    for _ in 0..2 {
        let outcome = invoke(&rig.dispatcher, "fall", set(["exit", "exit", "exit"])).await.unwrap();
        assert_eq!(outcome.output("y"), Some(&set(["saved"; 3])));
        assert_eq!(outcome.is_cache_hit(), Some(false));
    }

    put(&rig.dispatcher, "after_exit", "y = obey(\"exit\") or else obey(x)").unwrap();
    put(&rig.dispatcher, "after_time", "y = hurried(\"loop\") or else obey(x)").unwrap();
    for (name, is_kept) in [("after_exit", true), ("after_time", false)] {
        assert!(!is_hit(&rig.dispatcher, name, set(["x"])).await);
        assert_eq!(is_hit(&rig.dispatcher, name, set(["x"])).await, is_kept, "{name}");
    }
}

#[tokio::test]
async fn when_the_first_caller_goes_away_another_takes_over() {
    let rig = rig(builder().engines(1));
    let blocker = begin(rig.run("obey", set(["loop"])));
    let first = begin(rig.run("kept", set(["wanted"])));
    let second = begin(rig.run("kept", set(["wanted"])));
    drop((first, blocker));
    assert_eq!(second.await, Ok(set(["wanted"])));
}

#[tokio::test]
async fn branching_recursion_is_linear_even_in_runs_that_wait_for_each_other() {
    let Some(rig) = counting_rig() else { return };
    let twice = "less, more = down(x)\n y = if more : obey(twice(down(less))) else : x\n\
                 a = if more : twice(less) else : x";
    put(&rig.dispatcher, "twice", twice).unwrap();
    let starts = [200, 150, 199, 200, 30];
    let outcomes =
        join_all(starts.map(|start| invoke(&rig.dispatcher, "twice", set([start])))).await;
    let calls: usize = outcomes.iter().map(|outcome| ran(outcome.as_ref().unwrap())).sum();
    assert!((600..3000).contains(&calls), "{calls}");
}

#[tokio::test]
async fn a_long_chain_of_tail_calls_ends_and_a_cycle_is_refused() {
    let Some(rig) = counting_rig() else { return };
    put(&rig.dispatcher, "line", "less, more = down(x)\n y = if more : line(less) else : x")
        .unwrap();
    let depth = dandelion_dispatcher::limits::MAX_DEPTH + 100;
    assert_eq!(rig.run("line", set([depth])).await, Ok(set([0])));
    let tenth = Item::new((depth - 10).to_string()).with_key(0);
    assert!(is_hit(&rig.dispatcher, "line", tenth).await);

    put(&rig.dispatcher, "circle", "less, more = down(x)\n y = obey(circle(less))").unwrap();
    for result in join_all([0, 1, 5].map(|start| rig.run("circle", set([start])))).await {
        let error = result.unwrap_err();
        assert!(
            error.code() == Code::LimitExceeded && error.detail().contains("its own result"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn results_outlast_a_restart_within_their_budget_and_damage_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let start = || rig(builder().data_dir(folder.path()).cache_budget(8 << 20)).dispatcher;
    let files =
        || std::fs::read_dir(folder.path().join("results")).unwrap().map(|it| it.unwrap().path());
    let large = |byte: u8| Set::from(vec![Item::new("small"), Item::new(vec![byte; 1 << 20])]);
    let check = async |dispatcher: &Dispatcher, is_known: bool| {
        for x in [set(["small"]), large(0)] {
            let outcome = invoke(dispatcher, "kept", x.clone()).await.unwrap();
            assert!(outcome.output("y") == Some(&x) && outcome.is_cache_hit() == Some(is_known));
        }
    };
    check(&start(), false).await;
    check(&start(), true).await;
    for path in files() {
        let mut bytes = std::fs::read(&path).unwrap();
        bytes[2] ^= 1;
        std::fs::write(path, bytes).unwrap();
    }
    check(&start(), false).await;

    let dispatcher = start();
    for byte in 1..20 {
        assert!(!is_hit(&dispatcher, "kept", large(byte)).await);
    }
    drop(dispatcher);
    assert!(files().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 8 << 20);
    let dispatcher = start();
    assert!(
        is_hit(&dispatcher, "kept", large(19)).await
            && !is_hit(&dispatcher, "kept", large(1)).await
    );
}

#[tokio::test]
async fn a_tenant_has_its_own_results() {
    let rig = rig(builder());
    let other = rig.dispatcher.tenant(dandelion_dispatcher::TenantConfig::new("other")).unwrap();
    other.put_function("kept", rig.binaries.obey.clone(), memoized(|_| {})).unwrap();
    for dispatcher in [&rig.dispatcher, &other] {
        assert!(!is_hit(dispatcher, "kept", set(["x"])).await);
    }
}
