//! A sleep ends on time, however many longer ones began before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dandelion_dispatcher::Set;

use crate::support::{Rig, Simple, bounded, builder, set, until};

/// No test lasts for one of the long ones.
fn short_behind(long: usize) -> Set {
    set(std::iter::repeat_n("1h", long).chain(["1ms"]))
}

#[tokio::test]
async fn a_short_sleep_does_not_wait_for_long_ones() {
    let rig = Rig::new(builder().data_budget(1 << 30));
    rig.flow("nap", "t = system_Sleep(x)\ny = obey(t)");
    rig.flow("naps", "t = for each i in x : nap(i)\ny = for each i in t : obey(i)");
    for (first, long) in [
        ("system_Sleep(i)", 64),
        // More than the other I/O calls that may be under way.
        ("system_Sleep(i)", 5000),
        // More than the frames that a loop opens otherwise.
        ("nap(i)", 15_000),
        ("naps(i)", 300),
        ("system_Sleep(i) or else i", 300),
    ] {
        rig.flow("main", &format!("a = for each i in x : {first}\ny = for each i in a : note(i)"));
        tokio::select! {
            result = rig.run("main", short_behind(long)) => panic!("{first}: {result:?}"),
            () = until(|| rig.note.calls() > 0) => assert_eq!(rig.note.take().len(), 1),
        }
    }
    let id = rig.start("main", short_behind(300)).await;
    rig.working(until(|| rig.note.calls() > 0)).await;
    rig.dispatcher.cancel_run(id).await.unwrap();
    rig.assert_all_is_freed().await;
}

#[tokio::test]
async fn iterations_that_sleep_keep_to_the_limit_of_their_loop_when_they_fetch() {
    let (now, most) = (Arc::<AtomicUsize>::default(), Arc::<AtomicUsize>::default());
    let seen = most.clone();
    let get = Simple::named("get", move |x| {
        seen.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        let now = now.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(2)).await;
            now.fetch_sub(1, SeqCst);
            Ok(x)
        }
    });
    // A quarter of it has room for what 8 fetches may give.
    let rig = Rig::with(builder().data_budget(16 << 20), [get]);
    rig.flow("later", "t = system_Sleep(\"200ms\")\ny = get(x) after t");
    rig.flow("beside", "t = system_Sleep(\"200ms\")\nb = get(x)\ny = obey(b) after t");
    for (turn, limit) in [("later", 8), ("beside", 64 + 8)] {
        rig.flow(
            "main",
            &format!("a = for each i in x : {turn}(i)\ny = for each i in a : obey(i)"),
        );
        assert_eq!(bounded(rig.run("main", set(0..500))).await, Ok(set(0..500)));
        let most = most.swap(0, SeqCst);
        assert!(most <= limit, "{most} at once in `{turn}`");
    }
    rig.assert_all_is_freed().await;
}
