//! What the deliveries of one queue message share.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dandelion_dispatcher::io::{IoCall, IoError, IoFunction, IoFuture};
use dandelion_dispatcher::{Builder, Item, RunState, Set};
use dandelion_service::DispatcherExt;
use parking_lot::Mutex;

use crate::support::{Rig, builder, set, until};

/// Notes each request with its key, and gives it back. It fails the first N that say `down N`.
#[derive(Default)]
struct Server(Mutex<Vec<(String, String)>>);

impl Server {
    fn keys_of(&self, request: &str) -> Vec<String> {
        let requests = self.0.lock();
        requests.iter().filter(|it| it.0.starts_with(request)).map(|it| it.1.clone()).collect()
    }

    /// How often a request has come, and under how many keys.
    fn count(&self, request: &str) -> (usize, usize) {
        let keys = self.keys_of(request);
        (keys.len(), keys.iter().collect::<HashSet<_>>().len())
    }
}

impl IoFunction for Server {
    fn name(&self) -> &str {
        "post"
    }

    fn inputs(&self) -> &[&str] {
        &["x"]
    }

    fn outputs(&self) -> &[&str] {
        &["y"]
    }

    fn call(&self, IoCall { inputs, idempotency_key, .. }: IoCall) -> IoFuture<'_> {
        let text = String::from_utf8_lossy(inputs[0][0].data()).into_owned();
        let failures = text.strip_prefix("down ").map_or(0, |it| it.parse().unwrap());
        let is_down = self.keys_of(&text).len() < failures;
        self.0.lock().push((text, idempotency_key.unwrap()));
        Box::pin(
            async move { if is_down { Err(IoError::Failed("down".into())) } else { Ok(inputs) } },
        )
    }
}

fn rig(builder: Builder, server: &Arc<Server>) -> Rig {
    Rig::with(builder, [server.clone() as _])
}

impl Rig {
    fn consume(&self, statements: &str, deliveries: u32) {
        self.tuned("consume", statements, |config| {
            (config.queue, config.deliveries, config.retries) =
                (Some("jobs".into()), deliveries, 0);
        });
    }

    async fn push(&self, messages: Set) {
        self.flow("push", r#"y = system_QueuePush("jobs", x)"#);
        self.run("push", messages).await.unwrap();
    }

    fn length(&self, queue: &str) -> u64 {
        self.dispatcher.executor().state.read_local(|view| view.queue_length(queue)).unwrap()
    }

    async fn drain(&self) {
        self.working(until(|| self.length("jobs") == 0)).await;
    }

    /// Works until one more run has failed, and no longer.
    async fn fail_once(&self) {
        let failed = async || {
            let runs = self.dispatcher.runs(None, 99).await.unwrap();
            runs.iter().filter(|run| matches!(run.state, RunState::Failed(_))).count()
        };
        let before = failed().await;
        self.working(async {
            while failed().await == before {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
        .await;
    }

    async fn assert_replays(&self) {
        for run in self.dispatcher.runs(None, 99).await.unwrap() {
            let recording =
                self.dispatcher.durable().recording(run.id).await.unwrap().data().clone();
            assert_eq!(
                self.dispatcher.durable().replay(recording, &drop).await.unwrap().is_same,
                Some(true)
            );
        }
    }
}

const EFFECTS: &str = r#"
    a = post(x)
    b = system_JSONIncrement("count", "", 1) after a
"#;

#[tokio::test]
async fn only_the_step_that_failed_is_made_again_however_short_the_retention() {
    let (folder, server) = (tempfile::tempdir().unwrap(), Arc::default());
    let open = || rig(builder().data_dir(folder.path()).run_retention(Duration::ZERO), &server);
    let first = open();
    first.consume(&format!("{EFFECTS} y = post(\"down 2\") after b"), 3);
    first.push(set(["order"])).await;
    first.fail_once().await;
    drop(first);
    let rig = open();
    rig.drain().await;
    assert_eq!((server.count("order"), server.count("down")), ((1, 1), (3, 1)));
    assert_eq!(rig.eval(r#"y = system_JSONGet("count")"#).await, ["1"]);
    assert_eq!(rig.length("jobs.dead"), 0);

    // A message that waits for its next delivery during an upgrade must keep its keys.
    assert_eq!(&server.keys_of("order")[0][33..], "62d388d72ea8467063e95840e4ccba3b");

    // An equal message is another message.
    rig.push(set(["order"])).await;
    rig.drain().await;
    assert_eq!((server.count("order"), server.count("down")), ((2, 2), (4, 2)));
    let runs =
        || rig.dispatcher.executor().state.read_local(|view| view.runs(None, false, 9)).unwrap();
    rig.working(until(|| runs().is_empty())).await;
}

#[tokio::test]
async fn a_function_that_keeps_failing_repeats_nothing_before_it() {
    let server = Arc::default();
    let rig = rig(builder(), &server);
    rig.consume(&format!("{EFFECTS} y = obey(\"exit\") after b"), 2);
    rig.push(set(["order"])).await;
    rig.drain().await;
    assert_eq!((server.count("order"), rig.length("jobs.dead")), ((1, 1), 1));
    assert_eq!(rig.eval(r#"y = system_JSONGet("count")"#).await, ["1"]);
    rig.assert_replays().await;
}

#[tokio::test]
async fn new_code_repeats_no_call_of_the_old_wherever_it_makes_it() {
    let server = Arc::default();
    let rig = rig(builder(), &server);
    let twice = r#"c = post("twice") after b
        d = post("twice") after c"#;
    rig.consume(
        &format!("{EFFECTS} {twice}\n e = post(\"old\") after d\n y = post(\"down 2\") after e"),
        3,
    );
    // It is kept in an object of each run's own.
    rig.push(Item::new("order".repeat(100_000)).into()).await;
    rig.fail_once().await;

    // Every id now stands for another call, and an equal call has been added.
    let end = r#"e = post("twice") after d
        f = post("new") after e
        y = post("down 2") after f"#;
    rig.consume(&format!("z = note(\"first\"){EFFECTS} {twice}\n {end}"), 3);
    rig.drain().await;
    let counts = ["order", "twice", "old", "new", "down"].map(|request| server.count(request));
    assert_eq!(counts, [(1, 1), (3, 3), (1, 1), (1, 1), (3, 1)]);
    assert_eq!((server.count("").1, rig.note.calls(), rig.length("jobs.dead")), (7, 1, 0));
    assert_eq!(rig.eval(r#"y = system_JSONGet("count")"#).await, ["1"]);
    rig.assert_replays().await;
}

/// Stands in for `system_HTTP`. The first time, a request that says `shaky` gets a 503 that says `exit`, `pending`
/// gets a 200 that says so, and `stuck` gets nothing. `slow` waits for the first of those, and `late` for the last.
/// `overlapping` waits until `slow` has begun.
#[derive(Default)]
struct Http(Arc<Server>);

impl IoFunction for Http {
    fn name(&self) -> &str {
        "system_HTTP"
    }

    fn inputs(&self) -> &[&str] {
        &["request"]
    }

    fn outputs(&self) -> &[&str] {
        &["body", "head"]
    }

    fn call(&self, IoCall { inputs, idempotency_key, .. }: IoCall) -> IoFuture<'_> {
        let text = String::from_utf8_lossy(inputs[0][0].data()).into_owned();
        let is_first = self.0.keys_of(&text).is_empty();
        self.0.0.lock().push((text.clone(), idempotency_key.unwrap()));
        Box::pin(async move {
            if text.contains("slow") {
                until(|| self.0.count("POST shaky").0 > 0).await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            } else if text.contains("overlapping") {
                until(|| self.0.count("POST slow").0 > 0).await;
            } else if text.contains("late") {
                until(|| self.0.count("POST stuck").0 > 0).await;
            } else if text.contains("stuck") && is_first {
                std::future::pending::<()>().await;
            }
            let status = if text.contains("shaky") && is_first { 503 } else { 200 };
            let is_bad = status == 503 || text.contains("pending") && is_first;
            let body = if is_bad {
                "exit".into()
            } else {
                format!("POST stuck {}", self.0.count(&text).0)
            };
            Ok(vec![set([body]), set([format!("HTTP/1.1 {status}\n")])])
        })
    }
}

#[tokio::test]
async fn reads_and_error_statuses_are_tried_again_unless_an_effect_may_rest_on_them() {
    let check = async |statements: &str, counts: &[(&str, usize)], dead| {
        let server = Arc::<Server>::default();
        let rig = Rig::with(builder(), [server.clone() as _, Arc::new(Http(server.clone())) as _]);
        rig.consume(statements, 2);
        rig.push(set(["order"])).await;
        rig.drain().await;
        for &(request, count) in counts {
            assert_eq!(server.count(request), (count, 1), "{request} in {statements}");
        }
        assert_eq!(rig.length("jobs.dead"), dead, "{statements}");
        rig.assert_replays().await;
    };
    tokio::join!(
        check(
            r#"a = post(system_HTTP("GET price"))
            y = obey(system_HTTP("GET pending")) after a"#,
            &[("GET price", 1), ("POST stuck", 1), ("GET pending", 2)],
            0
        ),
        // The slow one is logged later, but began before.
        check(
            r#"a = system_HTTP("POST shaky overlapping")
            b = system_HTTP("POST slow")
            y = obey(a) after b"#,
            &[("POST shaky", 2), ("POST slow", 1)],
            0
        ),
        check(
            r#"a = system_HTTP("POST shaky")
            b = post("undo") after a
            y = obey(a) after b"#,
            &[("POST shaky", 1), ("undo", 1)],
            1
        ),
        // The stuck one is never logged, and its request is made of what was read.
        check(
            r#"a = system_HTTP("GET price")
            b = system_HTTP(a)
            c = system_HTTP("GET late pending") after a
            d = obey(c)
            y = obey(b) after d"#,
            &[("GET price", 1), ("POST stuck", 2)],
            0
        ),
    );
}

#[tokio::test]
async fn a_caught_failure_is_inherited_only_if_an_effect_followed_it() {
    let check = async |statements, tries, dead| {
        let server = Arc::default();
        let rig = rig(builder(), &server);
        rig.consume(statements, 2);
        rig.push(set(["order"])).await;
        rig.drain().await;
        assert_eq!((server.count("down 1"), rig.length("jobs.dead")), ((tries, 1), dead));
        assert_eq!(server.count("undo").0 as u64, dead);
        rig.assert_replays().await;
    };
    tokio::join!(
        check(r#"y = post("down 1") or else post("down 9")"#, 2, 0),
        check("a = post(\"down 1\") or else post(\"undo\")\ny = obey(\"exit\") after a", 1, 1),
    );
}
