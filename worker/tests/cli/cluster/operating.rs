//! Logs, traces and rollbacks across workers.

use super::TestCluster;
use crate::logs::{app, get, say, texts};
use crate::versions::{assert_serves, write_app};

#[test]
fn any_worker_has_the_lines_and_traces_of_all() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let (scratch, workers) = (&cluster.scratch, ["a", "b"].map(|name| cluster.worker(name, "")));
    app(scratch);
    scratch.ask(&workers[0], "deploy app").success();
    let all = ["0", "!1", "2", "3", "!4"];
    let traces = Vec::from_iter(
        all.iter().zip(workers.iter().cycle()).map(|(text, worker)| say(worker, text)),
    );
    for worker in &workers {
        crate::harness::wait_until("it hears the other", || texts(scratch, worker, "") == all);
        assert_eq!(texts(scratch, worker, "--limit 3"), all[2..]);
        assert!(traces.iter().all(|id| get(worker, &format!("traces/{id}"))["id"] == *id));
    }
    let next = get(&workers[0], "logs")["next"].clone();
    say(&workers[0], "later");
    let page = get(&workers[1], &format!("logs?after={}", next.as_str().unwrap()));
    assert_eq!(
        (page["lines"].as_array().unwrap().len(), &page["lines"][0]["text"]),
        (1, &"later".into())
    );
}

#[test]
fn a_worker_that_joins_later_can_roll_all_back() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let (scratch, first) = (&cluster.scratch, cluster.worker("a", "--web-listen 0"));
    for word in ["good", "bad"] {
        write_app(scratch, word);
        scratch.ask(&first, "deploy shop").success();
    }
    scratch.ask(&first, "objects gc --older-than 0s").success();
    let late = cluster.worker("b", "--web-listen 0");
    scratch.ask(&late, "rollback shop").success();
    [&first, &late].into_iter().for_each(|worker| assert_serves(worker, "good", "bad"));
    scratch.ask(&first, "rollback shop").success();
    assert_serves(&late, "bad", "good");
    scratch.ask(&late, "verify").success();
}
