//! The clock and random bytes in a script whose start-up all calls share.

use std::collections::BTreeSet;
use std::time::UNIX_EPOCH;

use dandelion_dispatcher::{Dispatcher, Item};

use crate::support::{Rig, rigs};

/// Whether three calls with the same input have no word in common.
async fn share_nothing(rig: &Rig) -> bool {
    let mut words = Vec::new();
    for _ in 0..3 {
        words.extend(rig.text(&[&[""]]).await.split_whitespace().map(String::from));
    }
    words.iter().collect::<BTreeSet<_>>().len() == words.len()
}

#[tokio::test]
async fn every_generator_differs_between_calls_whatever_start_up_drew() {
    let script = "import os, random, secrets, ssl, tempfile, uuid
own, children = random.Random(), []
own.random(), random.random(), random.gauss(0, 1), uuid.uuid4(), tempfile.mktemp(), ssl.RAND_bytes(8)
os.register_at_fork(after_in_child=lambda: children.append(os.urandom(8).hex()))
def handler(x):
    values = [own.random(), random.gauss(0, 1), random.random(), uuid.uuid4(), uuid.uuid1(1)]
    [child] = children
    print(*values, secrets.token_hex(), tempfile.mktemp(), os.getpid(), child, ssl.RAND_bytes(8).hex())";
    for rig in rigs() {
        rig.put(script);
        assert!(share_nothing(&rig).await);
    }
}

#[tokio::test]
async fn a_seed_from_the_clock_or_the_system_is_taken_in_each_call() {
    let Some(rig) = rigs().into_iter().next() else { return };
    for seed in ["time.time()", "os.urandom(8)", "os.getpid()"] {
        let module = format!("import os, random, time\nrandom.seed({seed})");
        let script = "import random, seeds\ndef handler(x): return random.random()";
        rig.try_put(script, &[("seeds.py", &module)]).unwrap();
        assert!(share_nothing(&rig).await, "{seed}");
    }
}

#[tokio::test]
async fn start_up_has_the_time_and_the_secret_seed_of_its_deployment() {
    let script = "import random, secrets, time
began, key, own = time.time(), secrets.token_hex(), random.Random(42)
def handler(x): print(own.random(), began, key)";
    let Some(Rig { config, .. }) = rigs().into_iter().next() else { return };
    let folder = tempfile::tempdir().unwrap();
    let open = || Rig {
        dispatcher: Dispatcher::builder().data_dir(folder.path()).build().unwrap(),
        config: config.clone(),
    };
    let (rig, before) = (open(), UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
    rig.put(script);
    let first = rig.text(&[&[""]]).await;
    let [constant, began, key] = first.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    assert_eq!(constant, "0.6394267984578837");
    assert!(began.parse::<f64>().unwrap() > before);
    drop(rig);

    let mut rig = open();
    assert_eq!(rig.text(&[&[""]]).await, first);
    rig.put(script);
    assert!(!rig.text(&[&[""]]).await.contains(key));
    (rig.config.snapshot, rig.config.backend) = (false, None);
    rig.put(&script.replace("own.random(), ", ""));
    assert!(share_nothing(&rig).await);
}

#[tokio::test]
async fn tokens_expire_and_timed_waits_end() {
    let script = "import queue, select, threading, time
def handler(expiry: float):
    start = time.monotonic()
    try:
        queue.Queue().get(timeout=100)
    except queue.Empty:
        time.sleep(200), threading.Event().wait(300), select.select([], [], [], 400)
    return f'{expiry > time.time()} {time.monotonic() - start:.0f}'";
    for rig in rigs() {
        rig.put(script);
        assert_eq!(rig.text(&[&["1600000000"]]).await, "False 1000");
        assert_eq!(rig.text(&[&["9000000000"]]).await, "True 1000");
    }
}

#[tokio::test]
async fn a_program_has_the_time_of_its_call_and_its_libraries_that_of_the_deployment() {
    for rig in rigs() {
        // From Python 3.13 on, `logging` counts nanoseconds.
        let script = "import logging, time\nimport own\nstart = logging._startTime
print(start / 1e9 if isinstance(start, int) else start, own.began, time.time())";
        rig.try_put(script, &[("own.py", "import time\nbegan = time.time()")]).unwrap();
        let before = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let text = rig.text(&[&[""]]).await;
        let is_later = text.split_whitespace().map(|time| time.parse::<f64>().unwrap() > before);
        assert_eq!(is_later.collect::<Vec<_>>(), [false, true, true]);
    }
}

#[tokio::test]
async fn a_lock_does_not_count_as_reading_the_clock() {
    let script = "import logging, queue, threading, time\ndef handler(code: str): exec(code)";
    for rig in rigs() {
        rig.put(script);
        for (code, asked) in [
            ("with threading.Lock(), open('/app/f.py') as file: queue.Queue().put(file.read())", 0),
            ("time.perf_counter(), threading.Lock().acquire()", 1),
        ] {
            let target = rig.dispatcher.target("f").unwrap().timed(true);
            let outcome = target.invoke([("code", Item::new(code).into())]).await.unwrap();
            assert_eq!(outcome.steps()[0].asked, ["the clock"][..asked], "{code}");
        }
    }
}
