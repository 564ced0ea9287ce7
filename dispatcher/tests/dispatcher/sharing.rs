//! Several tenants on the same cores, and calls that are preempted for others.

use std::time::Duration;

use dandelion_dispatcher::{Code, Dispatcher, TenantConfig};
use dandelion_libc::Compiler;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::support::{Rig, begin, bounded, builder, config, flow, run, set, until};

const SLICE: Duration = Duration::from_millis(5);

/// A tenant that has `obey`.
fn tenant(rig: &Rig, config: TenantConfig) -> Dispatcher {
    let tenant = rig.dispatcher.tenant(config).unwrap();
    tenant.put_function("obey", rig.binaries.obey.clone(), crate::support::config()).unwrap();
    tenant
}

#[tokio::test]
async fn names_and_data_are_a_tenant_s_own() {
    let folder = tempfile::tempdir().unwrap();
    for is_first_start in [true, false] {
        let rig = Rig::new(builder().data_dir(folder.path()));
        let [a, b] = ["a", "b"].map(|name| rig.dispatcher.tenant(TenantConfig::new(name)).unwrap());
        if is_first_start {
            a.put_function("mark", rig.binaries.mark_a.clone(), config()).unwrap();
            b.put_function("mark", rig.binaries.mark_b.clone(), config()).unwrap();
        }
        assert_eq!(run(&a, "mark", set(["by "])).await, Ok(set(["by a"])));
        assert_eq!(run(&b, "mark", set(["by "])).await, Ok(set(["by b"])));
        for (dispatcher, name) in [(&rig.dispatcher, "mark"), (&a, "obey"), (&a, "note")] {
            assert_eq!(run(dispatcher, name, set([1])).await.unwrap_err().code(), Code::NotFound);
        }
        let usage = a.usage();
        let expected = if is_first_start { (1, 3, 4) } else { (2, 6, 8) };
        assert_eq!((usage.runs, usage.bytes_in, usage.bytes_out), expected);
        // An engine's time is charged after it has answered.
        until(|| !a.usage().engine_time.is_zero()).await;
        assert!(rig.dispatcher.usage().engine_time.is_zero());
        assert!(rig.dispatcher.tenant(TenantConfig::new("../a")).is_err());
    }
}

#[tokio::test]
async fn a_tenant_at_its_quota_leaves_room_for_the_others() {
    let rig = Rig::new(builder());
    let mut config = TenantConfig::new("small");
    (config.memory, config.concurrency) = (Some(16 << 20), Some(1));
    config.io_functions.push(rig.gate.clone());
    let small = tenant(&rig, config);

    let mut greedy = crate::support::config();
    greedy.memory = 17 << 20;
    let error = small.put_function("greedy", rig.binaries.obey.clone(), greedy).unwrap_err();
    assert!(error.to_string().contains("quota of 16MiB"), "{error}");
    assert_eq!(
        run(&small, "gate", set(["x".repeat(17 << 20)])).await.unwrap_err().code(),
        Code::LimitExceeded
    );
    let _held = begin(run(&small, "gate", set([1])));
    assert_eq!(run(&small, "obey", set([2])).await.unwrap_err().code(), Code::Overloaded);
    rig.assert_works().await;
}

#[tokio::test]
async fn tenants_get_time_by_weight_however_much_they_ask_for() {
    let rig = Rig::new(builder().engines(1).time_slice(SLICE));
    let mut heavy = TenantConfig::new("heavy");
    heavy.weight = 3;
    let (crowd, heavy) = (tenant(&rig, TenantConfig::new("crowd")), tenant(&rig, heavy));
    let _runs: Vec<_> = [&crowd; 20]
        .into_iter()
        .chain([&heavy])
        .map(|tenant| begin(run(tenant, "obey", set(["loop"]))))
        .collect();
    until(|| crowd.usage().engine_time > Duration::from_millis(400)).await;
    // Both figures are the scheduler's own, so a slow machine does not skew their ratio.
    let ratio = heavy.usage().engine_time.div_duration_f64(crowd.usage().engine_time);
    assert!((2.0..4.0).contains(&ratio), "{ratio}");
}

#[tokio::test]
async fn a_long_queue_of_one_tenant_does_not_hold_up_another() {
    let rig = Rig::new(builder().engines(1));
    let (busy, mut brief) = (tenant(&rig, TenantConfig::new("busy")), config());
    brief.timeout = Duration::from_millis(100);
    busy.put_function("obey", rig.binaries.obey.clone(), brief).unwrap();
    // Together these would take far longer than the test may.
    let _queued: Vec<_> = (0..1000).map(|_| begin(run(&busy, "obey", set(["loop"])))).collect();
    for _ in 0..5 {
        rig.assert_works().await;
    }
    assert!(busy.usage().engine_time < Duration::from_secs(20));
}

#[tokio::test]
async fn with_a_slice_endless_calls_are_preempted_and_can_still_be_cancelled() {
    for rig in Rig::each(|builder| builder.engines(1).time_slice(SLICE)) {
        rig.warm_up("obey").await;
        let other = tenant(&rig, TenantConfig::new("other"));
        // More than may be paused at once.
        let endless: Vec<_> = (0..8).map(|_| begin(run(&other, "obey", set(["loop"])))).collect();
        let own = begin(rig.run("obey", set(["loop"])));
        bounded(join_all((0..20).map(|_| rig.assert_works()))).await;
        drop((endless, own));
        assert_eq!(run(&other, "obey", set(["fine"])).await, Ok(set(["fine"])));
    }
}

#[tokio::test]
async fn by_default_no_tenants_can_hold_every_engine_against_another() {
    for rig in Rig::each(|builder| builder) {
        // These begin while there is one tenant, as durable runs do after a restart.
        let first: Vec<_> = (0..2).map(|_| begin(rig.run("obey", set(["loop"])))).collect();
        until(|| rig.dispatcher.usage().engine_time > 4 * SLICE).await;
        let [a, b, modest] = ["a", "b", "modest"].map(|name| tenant(&rig, TenantConfig::new(name)));
        // Far more than may be paused at once.
        let crowd = [&a, &b].repeat(20).into_iter().map(|it| begin(run(it, "obey", set(["loop"]))));
        let crowd: Vec<_> = crowd.collect();
        until(|| [&a, &b].iter().all(|it| it.usage().engine_time > 4 * SLICE)).await;
        // Alone, it would have an engine left for the others.
        let own = begin(run(&modest, "obey", set(["loop"])));
        for n in 0..5 {
            assert_eq!(run(&modest, "obey", set([n])).await, Ok(set([n])));
        }
        drop((first, crowd, own));
        assert_eq!(run(&a, "obey", set(["fine"])).await, Ok(set(["fine"])));
    }
}

#[tokio::test]
async fn by_default_a_call_is_not_preempted_for_its_own_tenant() {
    let rig = Rig::new(builder().engines(1));
    let _idle = tenant(&rig, TenantConfig::new("idle"));
    let endless = begin(rig.run("obey", set(["loop"])));
    let mut next = begin(rig.run("obey", set(["next"])));
    until(|| rig.dispatcher.usage().engine_time > 20 * SLICE).await;
    assert!(next.as_mut().now_or_never().is_none());
    drop(endless);
    assert_eq!(next.await, Ok(set(["next"])));
}

#[tokio::test]
async fn tenants_that_have_every_run_between_them_do_not_shut_out_the_others() {
    let rig = Rig::new(builder().max_runs(32));
    let tenants = ["a", "b", "c", "d", "e"].map(|name| tenant(&rig, TenantConfig::new(name)));
    let [greedy @ .., modest] = &tenants;
    let endless = greedy.iter().cycle().take(32).map(|it| begin(run(it, "obey", set(["loop"]))));
    let _endless: Vec<_> = endless.collect();
    assert_eq!(run(&greedy[0], "obey", set([1])).await.unwrap_err().code(), Code::Overloaded);
    assert_eq!(run(modest, "obey", set([1])).await, Ok(set([1])));
    rig.assert_works().await;
}

#[tokio::test]
async fn a_program_that_never_gets_to_its_snapshot_is_preempted_too() {
    let spinner = Compiler::new()
        .unwrap()
        .build("int main(void) { for (volatile int on = 1; on;) {} }", &[])
        .unwrap();
    let rig = Rig::new(builder().engines(1).time_slice(SLICE));
    rig.function("spin", &spinner.into());
    let _endless = begin(rig.run("spin", set([1])));
    until(|| !rig.dispatcher.usage().engine_time.is_zero()).await;
    rig.assert_works().await;
}

#[tokio::test]
async fn a_paused_call_s_deadline_stands_still() {
    for rig in Rig::each(|builder| builder.engines(1).time_slice(SLICE)) {
        let mut config = config();
        config.timeout = Duration::from_millis(150);
        rig.dispatcher.put_function("urgent", rig.binaries.obey.clone(), config.clone()).unwrap();
        for result in join_all((0..3).map(|_| rig.run("urgent", set(["loop"])))).await {
            assert_eq!(result.unwrap_err().code(), Code::Timeout);
        }
        // Had their deadlines run on, the three would have shared one timeout.
        until(|| rig.dispatcher.usage().engine_time > 2 * config.timeout).await;
    }
}

#[tokio::test]
async fn a_run_that_has_begun_goes_on_before_others_begin() {
    let rig = Rig::new(builder().engines(1));
    let mut slow = config();
    slow.timeout = Duration::from_millis(50);
    rig.dispatcher.put_function("slow", rig.binaries.obey.clone(), slow).unwrap();
    rig.dispatcher.put_composition("begun", flow("y = obey(gate(x))")).unwrap();
    let begun = begin(rig.run("begun", set(["done"])));
    let _crowd: Vec<_> = (0..1000).map(|_| begin(rig.run("slow", set(["loop"])))).collect();
    rig.gate.open();
    assert_eq!(begun.await, Ok(set(["done"])));
    assert!(rig.dispatcher.usage().engine_time < Duration::from_secs(20));
}

#[tokio::test]
async fn a_run_that_cannot_meet_its_deadline_is_refused_before_it_does_anything() {
    let rig = Rig::new(builder().engines(1));
    rig.flow("main", "y = obey(note(x))");
    let urgent = rig.dispatcher.target("main").unwrap().deadline(Duration::from_millis(20));
    urgent.invoke([("x", set([1]))]).await.unwrap();
    rig.function("unknown", &rig.binaries.obey);
    let _crowd: Vec<_> = (0..100).map(|_| begin(rig.run("unknown", set(["loop"])))).collect();
    let error = urgent.invoke([("x", set([2]))]).await.unwrap_err();
    assert_eq!((error.code(), rig.note.calls()), (Code::Overloaded, 1), "{error}");
}
