//! Signals that are sent to one worker for a run of another.

use super::{TestCluster, members};
use crate::harness::wait_until;

const FLOW: &str = "output set second
first = system_Await(\"one\", \"\")
second = system_Await(\"two\", \"\") after first";

#[test]
fn any_worker_takes_a_signal_and_a_run_that_moves_goes_on_waiting() {
    let Some(cluster) = TestCluster::start_small() else { return };
    let (owner, other, scratch) =
        (cluster.worker("a", ""), cluster.worker("b", ""), &cluster.scratch);
    wait_until("they know each other", || members(&owner).len() == 2);
    scratch.write("main.flow", FLOW).ask(&owner, "deploy main.flow").success();
    let runs = [(); 2].map(|()| scratch.ask(&owner, "invoke main --async").text());
    let until_awaiting = |run: &str, name: &str| {
        let show = || scratch.ask(&other, &format!("runs show {run}")).json();
        wait_until("it waits", || show()["awaiting"][0] == name);
    };
    for run in &runs {
        until_awaiting(run, "one");
        scratch.ask(&other, &format!("runs signal {run} one")).success();
        until_awaiting(run, "two");
    }
    drop(owner);
    // One is sent while its run has no worker, and the other after the takeover.
    for run in &runs {
        scratch.ask(&other, &format!("runs signal {run} two moved")).success();
        assert_eq!(scratch.ask(&other, &format!("runs wait {run}")).text(), "moved");
    }
}
