//! `system_Await`, and the signals that it takes.

use std::time::Duration;

use dandelion_dispatcher::{Code, Item, RunId, Set};
use dandelion_service::DispatcherExt;
use dandelion_test_support::rounds;

use crate::support::{Rig, assert_fails, builder, set, until};

const WAIT: &str = r#"y = system_Await("go", x)"#;

impl Rig {
    async fn signal(&self, id: RunId, name: &str, payload: impl ToString) {
        self.dispatcher.signal_run(id, name, payload.to_string(), None).await.unwrap();
    }

    /// Waits until the run says that it waits for these signals.
    async fn until_awaiting(&self, id: RunId, names: &[&str]) {
        while self.dispatcher.run(id).await.unwrap().awaiting != names {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// The texts of the run's output, once its replay has given the same.
    async fn texts(&self, id: RunId) -> Vec<String> {
        let (output, durable) = (self.finish(id).await.unwrap(), self.dispatcher.durable());
        let recording = durable.recording(id).await.unwrap().data().clone();
        assert_eq!(durable.replay(recording, &drop).await.unwrap().is_same, Some(true));
        output.iter().map(|item| String::from_utf8_lossy(item.data()).into()).collect()
    }

    fn attempts(&self) -> u64 {
        self.dispatcher.executor().counts().attempts
    }
}

#[tokio::test]
async fn early_signals_are_kept_in_order_and_a_time_out_gives_nothing() {
    let rig = Rig::new(builder());
    let statements = r#"
        a = system_Await("go", "")
        b = system_Await(" go\n", "0s") after a
        c = system_Await("go", "20ms") after b
        d = system_Await("go", "2001-01-01T00:00:00Z") after c
        y = join(a, b, c, d)"#;
    rig.dispatcher
        .put_composition(
            "join",
            "input set a, b, c, d\noutput set y\ny = if c : d else : b after a",
        )
        .unwrap();
    rig.flow("main", statements);
    let id = rig.start("main", Set::default()).await;
    for (name, payload) in [("go", "first"), ("other", "never"), ("go", "second")] {
        rig.signal(id, name, payload).await;
    }
    assert_eq!(rig.texts(id).await, ["second"]);
    assert_eq!(rig.finish(id).await, Ok(Item::new("second").with_name("go").into()));
    let late = rig.dispatcher.signal_run(id, "go", "", None).await.unwrap_err();
    assert!(late.code() == Code::Conflict && late.detail().contains("has succeeded"), "{late}");
}

#[tokio::test]
async fn a_mistake_in_a_wait_fails_it_at_once() {
    let rig = Rig::new(builder());
    rig.flow("wait", WAIT);
    rig.flow("nameless", r#"y = system_Await(x, "1s")"#);
    assert_fails(rig.run("wait", set(["1s"])).await, Code::InvalidRequest, "--async");
    for (name, x, words) in [
        ("wait", "soon", "like `90s`"),
        ("wait", "367d", "can be 366d"),
        ("nameless", "", "cannot name a signal"),
    ] {
        let id = rig.start(name, set([x])).await;
        assert_fails(rig.finish(id).await, Code::InvalidRequest, words);
    }
}

#[tokio::test]
async fn a_waiting_run_holds_nothing_and_only_its_signal_wakes_it() {
    let rig = Rig::new(builder().max_runs(2));
    rig.flow("wait", WAIT);
    let mut ids = Vec::new();
    for _ in 0..20 {
        ids.push(rig.start("wait", Set::default()).await);
    }
    rig.working(async {
        for &id in &ids {
            rig.until_awaiting(id, &["go"]).await;
        }
        assert_eq!((rig.dispatcher.executor().runs.used(), rig.attempts()), (0, 20));
        rig.assert_all_is_freed().await;
        for &id in ids.iter().rev() {
            rig.signal(id, "other", "").await;
            rig.signal(id, "go", id).await;
            assert!(rig.dispatcher.wait_for_run(id).await.unwrap().awaiting.is_empty());
        }
        assert_eq!(rig.attempts(), 40);
    })
    .await;
    assert_eq!(rig.texts(ids[7]).await, [ids[7].to_string()]);
}

#[tokio::test]
async fn a_restart_does_not_move_the_deadline_and_a_signal_after_it_is_too_late() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Rig::new(builder().data_dir(folder.path()));
    let first = open();
    first.flow("wait", WAIT);
    let [timely, late] =
        [first.start("wait", set(["3s"])).await, first.start("wait", set(["3s"])).await];
    first.until_asleep(timely).await;
    first.until_asleep(late).await;
    first.signal(timely, "go", "in time").await;
    tokio::time::sleep(Duration::from_millis(3010)).await;
    first.signal(late, "go", "too late").await;
    drop(first);
    let second = open();
    assert_eq!(second.texts(timely).await, ["in time"]);
    assert_eq!(second.texts(late).await, [""; 0]);
}

#[tokio::test]
async fn every_iteration_waits_at_once_and_signals_in_a_row_cost_few_replays() {
    const COUNT: usize = 600;
    let rig = Rig::new(builder());
    rig.flow("one", "n = note(x)\ny = system_Await(x, \"\") after n");
    rig.flow("main", "y = for each item in x : one(item)");
    let id = rig.start("main", set(0..COUNT)).await;
    rig.working(async {
        until(|| rig.note.calls() == COUNT && rig.dispatcher.executor().runs.used() == 0).await;
        for number in (0..COUNT).rev() {
            rig.signal(id, &number.to_string(), number).await;
        }
        rig.dispatcher.wait_for_run(id).await.unwrap();
    })
    .await;
    assert!(rig.attempts() < 20, "{}", rig.attempts());
    assert_eq!(rig.texts(id).await, Vec::from_iter((0..COUNT).map(|it| it.to_string())));
}

#[tokio::test]
async fn fuzz_each_signal_is_taken_once_however_often_the_run_starts_over() {
    let rig = Rig::new(builder());
    rig.flow("main", r#"y = for each item in x : system_Await("go", "")"#);
    for mut round in rounds(3) {
        let id = rig.start("main", set(0..40)).await;
        for number in 0..40 {
            let pause = Duration::from_micros(round.u64(..3000));
            rig.working(async {
                rig.signal(id, "go", format!("{number:02}")).await;
                tokio::time::sleep(pause).await;
            })
            .await;
        }
        let mut taken = rig.texts(id).await;
        taken.sort();
        assert_eq!(taken, Vec::from_iter((0..40).map(|it| format!("{it:02}"))));
    }
}

/// `gate` fails the block in which a wait is under way.
const GIVES_UP: &str = r#"
    first = attempt(x) or else "gave up"
    y = system_Await("go", "") after first"#;

#[tokio::test]
async fn a_wait_that_is_cancelled_leaves_its_signal_to_the_next() {
    // The signal comes after the failure, or so close before it that it is being taken.
    for is_racing in [false, true] {
        let rig = Rig::new(builder());
        rig.tuned("attempt", "y = system_Await(\"go\", \"\")\ngate(\"refuse\")", |it| {
            it.retries = 0
        });
        rig.flow("main", GIVES_UP);
        let id = rig.start("main", Set::default()).await;
        rig.working(async {
            rig.until_awaiting(id, &["go"]).await;
            if is_racing {
                let state = &rig.dispatcher.executor().state;
                let (name, payload) = ("go".into(), "kept".into());
                rig.gate.open();
                // This blocks the run's thread, so the run sees both at once. The failure is logged first.
                let signal = dandelion_store::state::Effect::Signal { run: id, name, payload };
                futures_lite::future::block_on(state.change(signal)).unwrap();
            } else {
                rig.gate.open();
                until(|| rig.dispatcher.executor().runs.used() == 0).await;
                rig.signal(id, "go", "kept").await;
            }
            rig.dispatcher.wait_for_run(id).await.unwrap();
        })
        .await;
        assert_eq!(rig.texts(id).await, ["kept"]);
    }
}

#[tokio::test]
async fn a_later_delivery_keeps_what_was_taken_and_gets_what_was_not() {
    let rig = Rig::new(builder());
    let statements = r#"
        a = system_Await("go", "")
        b = system_Await("more", "0s") after a
        c = if b : a else : obey("exit")
        y = note(c)"#;
    rig.tuned("consume", statements, |config| config.queue = Some("jobs".into()));
    rig.flow("push", r#"y = system_QueuePush("jobs", x)"#);
    rig.run("push", set(["job"])).await.unwrap();
    rig.working(async {
        let first = loop {
            match rig.dispatcher.runs(None, 1).await.unwrap().pop() {
                Some(run) => break run.id,
                None => tokio::time::sleep(Duration::from_millis(1)).await,
            }
        };
        rig.signal(first, "go", "taken once").await;
        rig.dispatcher.wait_for_run(first).await.unwrap();
        rig.signal(first, "more", "1").await;
        until(|| rig.note.calls() == 1).await;
    })
    .await;
    assert_eq!(rig.note.take()[0][0].data(), "taken once");
}
