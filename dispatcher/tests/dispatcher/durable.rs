//! Durable runs. Dropping the future of `work` stands in for a crash.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::{Builder, Code, CompositionConfig, Item, RunId, RunState, Set};
use dandelion_service::DispatcherExt;
use dandelion_test_support::{Tally, rounds};
use parking_lot::Mutex;

use crate::support::{Rig, assert_fails, bounded, builder, config, flow, set, until};

/// A server that honours idempotency keys, and answers after a while with something new. It fails as
/// often as an item says `flaky N`.
#[derive(Default)]
struct Server {
    answers: Mutex<HashMap<String, (Set, usize)>>,
    calls: Mutex<usize>,
}

impl IoFunction for Server {
    fn name(&self) -> &str {
        "serve"
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y"]
    }

    fn call(&self, IoCall { inputs, idempotency_key, .. }: IoCall) -> IoFuture<'_> {
        let (mut answers, mut calls) = (self.answers.lock(), self.calls.lock());
        let number = answers.len();
        let (first, number) =
            answers.entry(idempotency_key.unwrap()).or_insert((inputs[0].clone(), number)).clone();
        *calls += 1;
        let failures =
            first[0].data().strip_prefix(b"flaky ").map_or(0, |it| usize::from(it[0] - b'0'));
        let (is_failing, is_same) = (*calls <= failures, first == inputs[0]);
        Box::pin(async move {
            tokio::time::sleep(Duration::from_micros(fastrand::u64(..4000))).await;
            match (is_failing, is_same) {
                (true, _) => Err(IoError::Failed("not yet".into())),
                (_, false) => Err(IoError::Invalid("the key was another request's".into())),
                _ => Ok(vec![set([format!("{number}a"), format!("{number}b")])]),
            }
        })
    }
}

fn rig(builder: Builder) -> (Rig, Arc<Server>) {
    let server = Arc::<Server>::default();
    (Rig::with(builder, [server.clone() as _]), server)
}

impl Rig {
    pub async fn start(&self, name: &str, x: Set) -> RunId {
        self.dispatcher.target(name).unwrap().start([("x", x)], None).await.unwrap()
    }

    pub async fn working<T>(&self, future: impl Future<Output = T>) -> T {
        let output = tokio::select! {
            never = self.dispatcher.work() => match never {},
            output = bounded(future) => output,
        };
        // Its tasks are dropped the next time that this task yields.
        tokio::time::sleep(Duration::from_millis(1)).await;
        output
    }

    /// Makes runs until one whose first step is a sleep has logged that.
    pub async fn until_asleep(&self, id: RunId) {
        self.working(async {
            while self.dispatcher.run(id).await.unwrap().steps == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
        .await;
    }

    pub async fn finish(&self, id: RunId) -> Result<Set, dandelion_dispatcher::Error> {
        self.working(self.dispatcher.wait_for_run(id)).await?;
        Ok(self.dispatcher.run_outputs(id).await?.remove(0).1)
    }

    pub fn tuned(&self, name: &str, statements: &str, change: impl FnOnce(&mut CompositionConfig)) {
        let mut config = CompositionConfig::default();
        config.backoff = Duration::from_millis(1);
        change(&mut config);
        self.dispatcher.put_composition_with(name, flow(statements), config).unwrap();
    }
}

/// Streams, reductions and recursion make their calls in another order each time.
#[tokio::test]
async fn a_run_that_keeps_starting_over_makes_each_call_as_it_first_did() {
    let (rig, server) = rig(builder());
    rig.dispatcher
        .put_composition("pair", "input set a, b\noutput set y\ny = serve(a) after b")
        .unwrap();
    rig.flow("deep", "y = if 1 : serve(serve(x)) else : x");
    let statements = r#"
        a = for each item in x : serve("same")
        b = for each item in a : deep(item) or else "lost"
        c = for each item in b : serve(obey(item))
        d = for each item in c : system_JSONIncrement("count", "", 1)
        y = reduce pair over c"#;
    rig.flow("main", statements);
    let (id, mut crashes) = (rig.start("main", set(0..10)).await, 0);
    while rig.dispatcher.run(id).await.unwrap().ended.is_none() {
        let before = *server.calls.lock();
        let progress = async {
            until(|| *server.calls.lock() >= before + 30).await;
            // So that more and more of a wide stage is logged.
            tokio::time::sleep(Duration::from_millis(crashes)).await;
        };
        rig.working(async {
            tokio::select! { () = progress => {}, _ = rig.dispatcher.wait_for_run(id) => {} }
        })
        .await;
        crashes += 1;
    }
    assert_eq!(rig.finish(id).await.unwrap().len(), 2);
    assert_eq!(server.answers.lock().len(), 10 + 40 + 40 + 79);
    assert_eq!(rig.eval(r#"y = system_JSONGet("count")"#).await, ["80"]);
    assert!(crashes > 3 && *server.calls.lock() > 169);
    rig.assert_all_is_freed().await;
}

/// Unfinished runs of an earlier release have these in their logs.
#[tokio::test]
async fn the_ids_of_steps_stay_as_they_are() {
    let (rig, server) = rig(builder());
    rig.dispatcher.put_composition("pair", "input set a, b\noutput set y\ny = serve(a)").unwrap();
    rig.flow("main", "a = for each i in x : obey(serve(i))\nb = for each i in a : obey(\"exit\") or else serve(i)\ny = reduce pair over b");
    rig.finish(rig.start("main", set([1, 2])).await).await.unwrap();
    let sum = server
        .answers
        .lock()
        .keys()
        .map(|key| u128::from_str_radix(&key[33..], 16).unwrap())
        .fold(0, u128::wrapping_add);
    assert_eq!(format!("{sum:x}"), "9eb253372c07a4343cd34e59e8d6636");
}

#[tokio::test]
async fn a_step_is_retried_within_bounds_under_one_key() {
    for (failures, retries, calls, is_ok) in [(2, 2, 3, true), (3, 2, 3, false), (1, 0, 1, false)] {
        let (rig, server) = rig(builder());
        rig.tuned("main", "y = serve(x)", |config| config.retries = retries);
        let result = rig.finish(rig.start("main", set([format!("flaky {failures}")])).await).await;
        assert_eq!((*server.calls.lock(), server.answers.lock().len()), (calls, 1));
        assert_eq!(
            result.err().map(|it| (it.code(), it.line())),
            (!is_ok).then_some((Code::IoFailed, Some(3)))
        );
    }
}

#[tokio::test]
async fn a_time_out_that_was_caught_stands_after_a_restart() {
    let (rig, _) = rig(builder());
    let mut brief = config();
    let timeout = Duration::from_millis(100);
    brief.timeout = timeout;
    rig.dispatcher.put_function("brief", rig.binaries.obey.clone(), brief).unwrap();
    rig.tuned("main", "a = brief(note(x)) or else \"gave up\"\ny = gate(a)", |_| {});
    let id = rig.start("main", set(["loop"])).await;
    rig.working(until(|| rig.gate.calls() == 1)).await;
    rig.gate.open();
    let before = rig.dispatcher.usage().engine_time;
    assert_eq!((rig.finish(id).await, rig.note.calls()), (Ok(set(["gave up"])), 1));
    // The call's last moments may be charged only now, but not a second try.
    assert!(rig.dispatcher.usage().engine_time - before < timeout);

    // One that nothing catches is tried again, and the I/O before it is not.
    rig.tuned("bare", "y = brief(note(x))", |config| config.retries = 2);
    let (id, runs) =
        (rig.start("bare", set(["loop"])).await, rig.dispatcher.executor().counts().attempts);
    assert_eq!(rig.finish(id).await.unwrap_err().code(), Code::Timeout);
    assert_eq!((rig.dispatcher.executor().counts().attempts - runs, rig.note.calls()), (3, 2));
}

#[tokio::test]
async fn a_run_cancelled_while_queued_running_or_waiting_to_retry_starts_nothing_later() {
    let (rig, server) = rig(builder());
    rig.flow("held", "y = note(gate(x))");
    rig.tuned("failing", "y = serve(x)", |config| {
        (config.retries, config.backoff) = (9, Duration::from_millis(200))
    });
    let cancel = async |id| {
        assert_eq!(rig.dispatcher.cancel_run(id).await.unwrap().state, RunState::Cancelled)
    };
    cancel(rig.start("held", set([1])).await).await;
    let (running, waiting) =
        (rig.start("held", set([2])).await, rig.start("failing", set(["flaky 9"])).await);
    rig.working(async {
        until(|| rig.gate.calls() == 1 && *server.calls.lock() > 0).await;
        cancel(running).await;
        cancel(waiting).await;
        let calls = *server.calls.lock();
        rig.gate.open();
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!((rig.gate.calls(), rig.note.calls(), *server.calls.lock()), (1, 0, calls));
    })
    .await;
}

#[tokio::test]
async fn sleeping_runs_do_not_count_against_max_runs_and_wake_on_time_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let open = || rig(builder().max_runs(2).data_dir(folder.path())).0;
    let first = open();
    first.flow("nap", "y = system_Sleep(x)");
    for _ in 0..20 {
        first.start("nap", set(["1h"])).await;
    }
    let id = first.start("nap", set(["6s"])).await;
    assert_eq!(first.finish(first.start("obey", set(["awake"])).await).await, Ok(set(["awake"])));
    first.until_asleep(id).await;
    drop(first);
    let (second, restarted) = (open(), std::time::SystemTime::now());
    let woke = humantime::parse_rfc3339(
        str::from_utf8(second.finish(id).await.unwrap()[0].data()).unwrap(),
    )
    .unwrap();
    let info = second.dispatcher.run(id).await.unwrap();
    assert!(info.created + Duration::from_secs(6) <= woke && woke <= info.ended.unwrap());
    assert!(woke <= restarted + Duration::from_millis(6001));
}

#[tokio::test]
async fn a_sleep_may_last_an_hour_or_366_days_in_a_durable_run() {
    const HOUR: u64 = 3_600_000;
    let (rig, _) = rig(builder());
    rig.tuned("nap", "y = system_Sleep(x)", |config| config.retries = 0);
    let millis = |count: u64| set([format!("{count}ms")]);
    let longest = tokio::time::timeout(Duration::from_millis(50), rig.run("nap", millis(HOUR)));
    assert!(longest.await.is_err(), "it has ended");
    let refused = rig.run("nap", millis(HOUR + 1)).await;
    assert_fails(refused, Code::InvalidRequest, "can be 1h");

    let longest = rig.start("nap", millis(366 * 24 * HOUR)).await;
    let refused = rig.start("nap", millis(366 * 24 * HOUR + 1)).await;
    assert_fails(rig.finish(refused).await, Code::InvalidRequest, "or 366d");
    rig.until_asleep(longest).await;
    assert!(rig.dispatcher.run(longest).await.unwrap().ended.is_none());
}

#[tokio::test]
async fn a_queue_triggers_runs_and_what_keeps_failing_becomes_a_dead_letter() {
    let (rig, _) = rig(builder());
    rig.tuned("consume", "y = obey(gate(x))", |config| {
        (config.queue, config.deliveries, config.concurrency) = (Some("jobs".into()), 2, 3);
    });
    rig.flow("push", r#"y = system_QueuePush("jobs", x)"#);
    rig.run("push", set(["a", "exit", "b", "c", "d"])).await.unwrap();
    let length = |queue| {
        rig.dispatcher.executor().state.read_local(|view| view.queue_length(queue)).unwrap()
    };
    rig.working(async {
        until(|| rig.gate.calls() == 3).await;
        assert_eq!(rig.dispatcher.runs(None, 9).await.unwrap().len(), 3);
        rig.gate.open();
        until(|| length("jobs") == 0).await;
    })
    .await;
    let seen: Vec<_> = rig.gate.take().iter().map(|set| set[0].data().clone()).collect();
    assert_eq!((seen.len(), seen.iter().collect::<HashSet<_>>().len()), (5, 5));
    assert_eq!(rig.eval(r#"y = system_QueuePop("jobs.dead", "count=9")"#).await, ["exit"]);
}

#[tokio::test]
async fn large_items_are_kept_as_objects_until_their_run_expires() {
    let (rig, _) = rig(builder().run_retention(Duration::from_millis(1500)));
    let large: Set = [3 << 20, 5, 600_000]
        .map(|size| Item::new(vec![7; size]).with_name("n").with_key(4))
        .into_iter()
        .collect();
    rig.flow("main", "y = gate(note(x))");
    let id = rig.start("main", large.clone()).await;
    rig.working(until(|| rig.gate.calls() == 1)).await;
    assert_eq!(rig.dispatcher.collect_objects(Duration::ZERO).unwrap().removed, 0);
    rig.gate.open();
    assert!(rig.finish(id).await.unwrap() == large && rig.note.calls() == 1);
    rig.working(until(|| rig.dispatcher.list_objects(None, 9).unwrap().is_empty())).await;
    assert_eq!(rig.dispatcher.run(id).await.unwrap_err().code(), Code::NotFound);
}

/// A recording has all that is stored of a run: the records of its names, its steps and its items.
#[tokio::test]
async fn fuzz_a_damaged_recording_is_replayed_or_refused() {
    const HEADER: usize = 9;
    let (rig, _) = rig(builder());
    let mut hasty = config();
    hasty.timeout = Duration::from_secs(1);
    rig.dispatcher.put_function("obey", rig.binaries.obey.clone(), hasty).unwrap();
    rig.flow("main", "y = for each i in x : obey(serve(i)) or else system_Load(system_Store(i))");
    let id = rig.start("main", set(["a", "flaky 9"])).await;
    let _ = rig.finish(id).await;
    let good = rig.dispatcher.durable().recording(id).await.unwrap().data().clone();
    let replay = async |bytes| bounded(rig.dispatcher.durable().replay(bytes, &drop)).await;
    assert_eq!(replay(good.clone()).await.unwrap().is_same, Some(true));

    let (mut parts, mut at) = (Vec::new(), good.iter().position(|&it| it == b'\n').unwrap() + 1);
    while let [b'H' | b'S', rest @ ..] = &good[at..] {
        let end = at + HEADER + usize::from_le_bytes(*rest.first_chunk().unwrap());
        parts.push(std::mem::replace(&mut at, end)..end);
    }
    let mut tally = Tally::default();
    for mut round in rounds(500) {
        let Range { start, end } =
            if round.bool() { &parts[0] } else { round.pick(&parts) }.clone();
        let part = &good[start + HEADER..end];
        let part = if round.bool() { round.mutant(part) } else { round.overwritten(part) };
        let damaged = [&good[..=start], &part.len().to_le_bytes(), &part, &good[end..]].concat();
        tally.count(replay(damaged.into()).await.is_ok());
    }
    tally.assert_both_sides();
}
