//! Functions with `calls`, in durable runs.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use dandelion_dispatcher::Code;
use dandelion_service::DispatcherExt;
use dandelion_test_support::rounds;
use parking_lot::Mutex;

use super::support::{Stage, native_stages, stages};
use crate::support::{BACKENDS, finish, printed};

/// The program prints a hash of what does not depend on the order of its replies, and one of that order and of the
/// clock. Its requests hold the second, and `serve` checks that a key never comes with another request.
#[test]
fn fuzz_seeded_programs_give_the_same_result_resumed_killed_and_replayed() {
    for stage in stages() {
        for mut round in rounds(3) {
            let line = format!("seeded - {}", round.u32(..1_000_000));
            let plain = stage.text(&line);
            finish(async {
                let (id, mut steps, mut kills) = (stage.start(&line).await, 0, 0);
                while !stage.work_until(id, |now| now > steps).await {
                    (steps, kills) = (stage.rig.dispatcher.run(id).await.unwrap().steps, kills + 1);
                }
                let killed = stage.result(id).await.unwrap();
                assert!(kills > 3 && killed.split(' ').next() == plain.split(' ').next(), "{line}");

                let (durable, begun) =
                    (stage.rig.dispatcher.durable(), stage.world.begun.load(SeqCst));
                let recording = durable.recording(id).await.unwrap().data().clone();
                let replay = durable.replay(recording, &drop).await.unwrap();
                assert_eq!(
                    (printed(&replay.result.unwrap()), stage.world.begun.load(SeqCst)),
                    (killed, begun)
                );
            });
        }
    }
}

#[test]
fn a_plain_series_of_effects_logs_nothing_else_and_replay_shows_each() {
    for stage in stages() {
        finish(async {
            let id = stage.start("repeat serve 10").await;
            assert_eq!(stage.result(id).await.unwrap(), "answer 9");
            // And the seed.
            assert_eq!(stage.rig.dispatcher.run(id).await.unwrap().steps, 11);
            let (durable, shown) = (stage.rig.dispatcher.durable(), Mutex::new(Vec::new()));
            let recording = durable.recording(id).await.unwrap().data().clone();
            durable.replay(recording, &|step| shown.lock().push(step.function)).await.unwrap();
            assert_eq!(shown.into_inner(), [&["serve"; 10][..], &["f"]].concat());
        });
    }
}

#[test]
fn a_long_sleep_suspends_the_run_and_a_restart_does_not_move_it() {
    let stage = Stage::new(BACKENDS[0], true, |builder| builder);
    finish(async {
        let (id, begun) = (stage.start("sleep serve 6000").await, Instant::now());
        stage.work_until(id, |_| begun.elapsed() > Duration::from_secs(4)).await;
        let id_of_year = stage.start("sleep echo 1000000000").await;
        let seen = stage.result(id).await.unwrap();
        assert!(seen.split(' ').all(|it| (6000..9900).contains(&it.parse().unwrap())), "{seen}");
        assert_eq!(stage.world.served.lock().len(), 2);
        assert_eq!(stage.world.begun.load(SeqCst), 3);
        assert!(stage.rig.dispatcher.run(id_of_year).await.unwrap().ended.is_none());
        assert_eq!(stage.rig.dispatcher.executor().runs.used(), 0);
    });
}

#[test]
fn a_request_that_was_given_up_on_is_not_sent_again() {
    for stage in stages() {
        finish(async {
            let id = stage.start("cancel hang x").await;
            assert_eq!(stage.result(id).await.unwrap(), "x");
            let (durable, begun) = (stage.rig.dispatcher.durable(), stage.world.begun.load(SeqCst));
            let recording = durable.recording(id).await.unwrap().data().clone();
            assert_eq!(durable.replay(recording, &drop).await.unwrap().is_same, Some(true));
            assert_eq!(begun, 2);
        });
    }
}

#[test]
fn code_that_goes_another_way_is_stopped() {
    for stage in native_stages().filter(|stage| stage.rig.backend != "cheri") {
        for callee in ["serve", "twice", "fail"] {
            finish(async {
                let id = stage.start(&format!("diverge {callee}")).await;
                stage.work_until(id, |_| stage.world.hanging.load(SeqCst) > 0).await;
                let (begun, error) =
                    (stage.world.begun.load(SeqCst), stage.result(id).await.unwrap_err());
                assert!(
                    error.code() == Code::Conflict && error.detail().contains("with other inputs"),
                    "{error}"
                );
                assert_eq!(stage.world.begun.load(SeqCst), begun);
            });
        }
    }
}
