//! Tests that count or kill this process's children, and so share it with no others.
#![cfg(test)]

#[expect(dead_code, reason = "it serves the other test binary too")]
#[path = "../dispatcher/support.rs"]
mod support;

mod limits;

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use dandelion_dispatcher::Code;
use dandelion_test_support::{Requirement, skip};
use support::{BINARIES, Rig, begin, binaries_for, builder, has_backends, set, until};
use tokio::sync::Mutex;

static ALONE: Mutex<()> = Mutex::const_new(());

/// The file called `name` of each process or thread in `folder`.
fn read_all(folder: &str, name: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.filter_map(move |entry| fs::read_to_string(entry.ok()?.path().join(name)).ok())
}

/// The ids of this process's children, dead ones included until they are reaped.
fn children() -> Vec<String> {
    children_of(std::process::id())
}

fn children_of(id: u32) -> Vec<String> {
    let own = id.to_string();
    let child = |stat: String| {
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
        stat.split(' ').next().filter(|_| parent == own).map(String::from)
    };
    read_all("/proc", "stat").filter_map(child).collect()
}

fn engine_threads() -> usize {
    read_all("/proc/self/task", "comm").filter(|name| name.starts_with("engine-")).count()
}

/// Kills one of this process's children, if it has any.
fn kill_one(rng: &mut fastrand::Rng) -> bool {
    rng.choice(children()).is_some_and(|id| {
        let mut kill = Command::new("sh");
        kill.args(["-c", "kill -KILL \"$0\"", &id]).stderr(Stdio::null());
        kill.status().unwrap().success()
    })
}

/// `wasm` runs its calls in the worker itself.
fn has_processes(rig: &Rig) -> bool {
    rig.dispatcher.backends() != ["wasm"]
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn engines_that_are_killed_never_give_a_wrong_result() {
    let _alone = ALONE.lock().await;
    for rig in Rig::each(|builder| builder).filter(has_processes) {
        rig.function("a", &rig.binaries.mark_a);
        rig.function("b", &rig.binaries.mark_b);
        rig.flow("main", "y = for each i in x : a(b(obey(a(i))))");
        let killer = std::thread::spawn(|| {
            let (mut rng, mut kills) = (fastrand::Rng::with_seed(1), 0);
            for _ in 0..60 {
                std::thread::sleep(Duration::from_millis(rng.u64(..10)));
                kills += usize::from(kill_one(&mut rng));
            }
            kills
        });
        let expected = set((0..200).map(|n| format!("{n}aba")));
        while !killer.is_finished() {
            match rig.run("main", set(0..200)).await {
                Ok(y) => assert_eq!(y, expected),
                // A call that loses engine after engine is taken to be the cause.
                Err(error) => {
                    let is_loss = matches!(error.code(), Code::FunctionFault | Code::Internal);
                    assert!(is_loss && error.detail().contains("signal 9"), "{error}");
                }
            }
        }
        assert!(killer.join().unwrap() > 0);
        assert_eq!(rig.run("main", set(0..200)).await, Ok(expected));
    }
}

#[tokio::test]
async fn the_loss_of_one_engine_fails_no_run() {
    let _alone = ALONE.lock().await;
    for rig in Rig::each(|builder| builder.engines(1)).filter(has_processes) {
        for _ in 0..5 {
            rig.warm_up("obey").await;
            assert!(kill_one(&mut fastrand::Rng::with_seed(1)));
            rig.assert_works().await;
        }
    }
}

#[tokio::test]
async fn the_loss_of_all_of_an_engines_processes_fails_no_run() {
    let _alone = ALONE.lock().await;
    for rig in
        Rig::each(|builder| builder.engines(1)).filter(|it| it.dispatcher.backends() == ["mpk"])
    {
        let names = Vec::from_iter((0..70).map(|number| format!("f{number}")));
        for name in &names {
            rig.function(name, &rig.binaries.mark_a);
            assert_eq!(rig.run(name, set([""])).await, Ok(set(["a"])));
        }
        // Each process then has room, and so could be given the next function.
        names.iter().step_by(7).for_each(|name| drop(rig.dispatcher.delete_function(name)));
        std::thread::sleep(Duration::from_secs(3));
        assert!(children().len() >= 5);
        assert!(
            Command::new("sh")
                .args(["-c", "kill -KILL \"$@\"", ""])
                .args(children())
                .status()
                .unwrap()
                .success()
        );
        rig.function("new", &rig.binaries.mark_b);
        assert_eq!(rig.run("new", set([""])).await, Ok(set(["b"])));
    }
}

#[tokio::test]
async fn dropping_the_dispatcher_leaves_no_process_or_thread() {
    let _alone = ALONE.lock().await;
    for rig in Rig::each(|builder| builder.engines(3)).filter(has_processes) {
        let endless = begin(rig.run("obey", set(["loop"])));
        rig.warm_up("obey").await;
        until(|| engine_threads() == 3).await;
        assert!(!children().is_empty());
        // The run has the last handle.
        drop(rig);
        drop(endless);
        assert_eq!(children(), [""; 0]);
        until(|| engine_threads() == 0).await;
    }
}

#[tokio::test]
async fn no_engine_outlives_a_worker_that_is_killed() {
    const NAME: &str = "no_engine_outlives_a_worker_that_is_killed";
    const ROLE: &str = "DANDELION_TEST_WORKER_ON";
    if let Ok(backend) = std::env::var(ROLE) {
        let rig = Rig::new(builder().backend(&backend));
        let _endless = begin(rig.run("obey", set(["loop"])));
        rig.warm_up("obey").await;
        println!("\nserving");
        // Until it is killed, or the test has gone.
        return drop(std::io::stdin().read_to_end(&mut Vec::new()));
    }
    let _alone = ALONE.lock().await;
    for backend in support::BACKENDS.iter().filter(|&&backend| backend != "wasm") {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([NAME, "--exact", "--nocapture"]).env(ROLE, backend);
        let mut worker = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(worker.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "serving"));
        let engines = children_of(worker.id());
        worker.kill().unwrap();
        worker.wait().unwrap();
        assert!(!engines.is_empty());
        let is_alive = |id| {
            fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
        };
        until(|| !engines.iter().any(is_alive)).await;
    }
}

#[tokio::test]
async fn a_start_boots_the_emulator_only_if_a_stored_function_needs_it_and_only_once() {
    const NAME: &str =
        "a_start_boots_the_emulator_only_if_a_stored_function_needs_it_and_only_once";
    const FOLDER: &str = "DANDELION_TEST_START_IN";
    const EMULATOR: &str = "DANDELION_MORELLO_QEMU";
    if let Ok(folder) = std::env::var(FOLDER) {
        return drop(builder().data_dir(folder).build().unwrap());
    }
    let _alone = ALONE.lock().await;
    let Ok(emulator) = std::env::var(EMULATOR) else {
        return skip(Requirement::MorelloEmulator, format!("{EMULATOR} is not set"));
    };
    if !has_backends(&["cheri"]) {
        return;
    }
    let top = tempfile::tempdir().unwrap();
    let [data, counter, boots] = ["data", "counter", "boots"].map(|name| top.path().join(name));
    let script = format!("#!/bin/sh\necho >>'{}'\nexec '{emulator}' \"$@\"\n", boots.display());
    fs::write(&counter, script).unwrap();
    fs::set_permissions(&counter, fs::Permissions::from_mode(0o700)).unwrap();
    for (has_x86, expected) in [(true, 0), (false, 1)] {
        let rig = Rig::new(builder().data_dir(&data));
        for name in ["a", "b", "c"] {
            rig.function(name, &binaries_for("cheri").obey);
            if has_x86 {
                rig.dispatcher.add_implementation(name, BINARIES.obey.clone()).unwrap();
            }
        }
        drop(rig);
        let mut start = Command::new(std::env::current_exe().unwrap());
        start.args([NAME, "--exact"]).env(FOLDER, &data).env(EMULATOR, &counter);
        assert!(start.output().unwrap().status.success());
        assert_eq!(fs::read(&boots).unwrap_or_default().len(), expected);
    }
}
