//! Reads and changes through three workers are linearizable, while NATS is partitioned and processes die.
//!
//! The seeds fix the faults and the clients' choices, but not their timing.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use dandelion_test_support::{Rng, effort};
use rustix::process::Signal;

use super::TestCluster;
use super::checker::check;
use super::clients::{Clients, FLOW};
use super::link::Cut;
use crate::harness::{Worker, request, wait_until};

const LOG: &str = "dandelion_log_0";

/// Snapshots are made all the time, so a worker that was away needs one.
const FLAGS: &str = "--nats-compact-at 1KiB";

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The log's leader is cut off from both other servers.
    IsolateLeader(Cut),
    IsolateFollower(Cut),
    /// The leader is cut off from one server, and the third reaches both.
    Bridge(Cut),
    KillLeader,
    KillAllServers,
    KillWorker,
    FreezeWorker,
}

/// Every run has the first three. With more effort, further ones are drawn from all.
const FAULTS: [Fault; 10] = [
    Fault::IsolateLeader(Cut::Stall),
    Fault::KillWorker,
    Fault::KillLeader,
    Fault::IsolateLeader(Cut::Close),
    Fault::IsolateFollower(Cut::Stall),
    Fault::IsolateFollower(Cut::Close),
    Fault::Bridge(Cut::Stall),
    Fault::Bridge(Cut::Close),
    Fault::KillAllServers,
    Fault::FreezeWorker,
];

/// Injects the faults. Each worker knows only the server with its own index, so it stays on its
/// side of a partition.
struct Nemesis<'a> {
    cluster: TestCluster,
    workers: [Option<Worker>; 3],
    clients: &'a Clients,
}

impl Nemesis<'_> {
    fn start_worker(&mut self, index: usize) {
        let worker = self.workers[index].insert(self.cluster.worker_at(index, FLAGS));
        self.clients.urls.lock().unwrap()[index] = Some(worker.url.clone());
    }

    /// Waits until each of these workers has answered some more changes.
    fn wait_for_changes(&self, workers: &[usize]) {
        let answered = |&index: &usize| self.clients.answered[index].load(SeqCst);
        let before: Vec<_> = workers.iter().map(answered).collect();
        wait_until(&format!("the workers {workers:?} take changes"), || {
            workers.iter().map(answered).zip(&before).all(|(now, before)| now > before + 15)
        });
    }

    /// Keeps up a fault until the unaffected workers have made progress, and then heals it.
    fn inject(&mut self, fault: Fault, random: &mut Rng) {
        let leader = self.cluster.nats.leader(LOG);
        let (follower, any) = ((leader + random.usize(1..3)) % 3, random.usize(..3));
        let all_but = |index: usize| [(index + 1) % 3, (index + 2) % 3];
        match fault {
            Fault::IsolateLeader(cut) | Fault::IsolateFollower(cut) => {
                let index =
                    if matches!(fault, Fault::IsolateLeader(_)) { leader } else { follower };
                self.cluster.nats.isolate(index, Some(cut));
                self.wait_for_changes(&all_but(index));
                self.cluster.nats.isolate(index, None);
            }
            Fault::Bridge(cut) => {
                self.cluster.nats.cut(leader, follower, Some(cut));
                (0..5).for_each(|_| self.wait_for_changes(&[3 - leader - follower]));
                self.cluster.nats.cut(leader, follower, None);
            }
            Fault::KillLeader => {
                self.cluster.nats.kill(leader);
                self.wait_for_changes(&all_but(leader));
                self.cluster.nats.launch(leader);
            }
            Fault::KillAllServers => {
                (0..3).for_each(|index| self.cluster.nats.kill(index));
                (0..3).for_each(|index| self.cluster.nats.launch(index));
            }
            Fault::KillWorker => {
                // Frozen first, so that it dies with changes under way.
                self.workers[any].iter().for_each(Worker::freeze);
                self.wait_for_changes(&all_but(any));
                self.clients.urls.lock().unwrap()[any] = None;
                self.workers[any] = None;
                self.start_worker(any);
            }
            Fault::FreezeWorker => {
                self.workers[any].iter().for_each(Worker::freeze);
                (0..10).for_each(|_| self.wait_for_changes(&all_but(any)));
                self.workers[any].iter().for_each(|worker| worker.signal(Signal::CONT));
            }
        }
        self.wait_for_changes(&[0, 1, 2]);
    }
}

impl Drop for Nemesis<'_> {
    fn drop(&mut self) {
        self.clients.is_over.store(true, SeqCst);
    }
}

#[test]
fn histories_are_linearizable_under_partitions_and_kills() {
    let Some(cluster) = TestCluster::start_linked() else { return };
    let (clients, mut random) = (&Clients::default(), Rng::with_seed(effort().into()));
    thread::scope(|scope| {
        let mut nemesis = Nemesis { cluster, workers: Default::default(), clients };
        (0..3).for_each(|index| nemesis.start_worker(index));
        let scratch = nemesis.cluster.scratch.write("append.flow", FLOW);
        scratch.ask(nemesis.workers[0].as_ref().unwrap(), "deploy append.flow").success();
        let start = |index: usize| {
            let random = random.fork();
            scope.spawn(move || clients.run(index % 3, index < 3, random))
        };
        let threads: Vec<_> = (0..9).map(start).collect();
        nemesis.wait_for_changes(&[0, 1, 2]);
        for index in 0..3 * effort() as usize {
            let fault =
                FAULTS.get(index).copied().unwrap_or_else(|| random.choice(FAULTS).unwrap());
            println!("{fault:?}");
            nemesis.inject(fault, &mut random);
        }
        clients.is_over.store(true, SeqCst);
        threads.into_iter().for_each(|thread| thread.join().unwrap());

        // What was lost or made twice shows at the end, in every copy and in a new one.
        let (keys, late) =
            (clients.histories.lock().unwrap().clone(), nemesis.cluster.worker("late", ""));
        for worker in nemesis.workers.iter().flatten().chain([&late]) {
            for &key in keys.keys() {
                wait_until("a last read", || clients.read(&worker.url, key).is_some());
            }
        }
    });
    let histories = clients.histories.lock().unwrap();
    let all = || histories.values().flatten();
    let unknown = all().filter(|it| it.returned.is_none()).count();
    println!("{} operations on {} keys, {unknown} indeterminate", all().count(), histories.len());
    for (key, history) in &*histories {
        if let Err((operation, value)) = check(history) {
            history.iter().for_each(|it| println!("{it:?}"));
            panic!(
                "{key:?} is not linearizable: it had come to {value:?}, and no order explains {operation:?}"
            );
        }
    }
}

#[test]
fn concurrent_reads_share_a_message_and_on_one_server_need_none() {
    for (cluster, most) in [(TestCluster::start(), 319), (TestCluster::start_small(), 0)] {
        let Some(cluster) = cluster else { return };
        let worker = cluster.worker("a", "");
        cluster.scratch.ask(&worker, "json set n 1").success();
        let last = || {
            cluster.nats.ask(&format!("$JS.API.STREAM.INFO.{LOG}"), b"")["state"]["last_seq"]
                .as_u64()
                .unwrap()
        };
        let read = || assert_eq!(request(&worker.url, "GET /v1/json/n", "", "").unwrap().1, 1);
        let before = last();
        thread::scope(|scope| {
            (0..32).for_each(|_| drop(scope.spawn(|| (0..10).for_each(|_| read()))))
        });
        assert!(last() - before <= most);
    }
}
