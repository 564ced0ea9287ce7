//! What the policy promises, each shown from several seeds on 64 slots.

use std::time::Duration;

use dandelion_test_support::{Round, rounds};

use super::model::Workload;
use super::{Coverage, SLOTS, Simulation, micros, millis};
use crate::policy::Limits;

/// Half of the seeds have a time slice.
fn simulation(round: &mut Round, max_wait: Duration) -> Simulation {
    let slice = round.bool().then_some(millis(5));
    Simulation::new(Limits { slots: SLOTS, max_wait, slice }, round.u64(..))
}

/// Calls that are far longer than any slice.
fn hog() -> Workload {
    Workload::busy(2 * SLOTS, millis(150)..millis(300))
}

/// One caller whose calls are short enough to run inline.
fn modest() -> Workload {
    Workload { think: millis(2), ..Workload::busy(1, micros(5)..micros(40)) }
}

fn any_workload(round: &mut Round) -> Workload {
    let (most_callers, think, shortest) = round
        .pick(&[
            (4, millis(3), micros(2)),
            (8, millis(3), micros(200)),
            (12, millis(20), millis(6)),
        ])
        .to_owned();
    Workload {
        mixes_backends: true,
        functions: round.usize(1..=20),
        weight: round.u32(1..=8),
        callers: round.usize(1..=most_callers),
        think,
        steps: round.usize(1..=3),
        fan_out: *round.pick(&[1, 1, 2, 6]),
        call_time: shortest..8 * shortest,
        surprises: *round.pick(&[0.0, 0.02]),
        cancels: *round.pick(&[0.0, 0.0, 0.3]),
    }
}

/// The simulation's own checks do the work here: no wake-up or slot is lost, and every run is answered.
#[test]
fn no_wake_up_is_lost_while_tenants_come_and_go() {
    let (mut coverage, mut shed) = (Coverage::default(), 0);
    for mut round in rounds(60) {
        // With few slots, the last free one is contended far more often.
        let (slots, slice) =
            (*round.pick(&[1, 2, 5, SLOTS, SLOTS]), round.bool().then_some(millis(5)));
        let limits = Limits { slots, max_wait: millis(round.u64(5..60)), slice };
        let mut simulation = Simulation { coverage, ..Simulation::new(limits, round.u64(..)) };
        for _ in 0..round.usize(2..=24) {
            simulation.add_tenant(any_workload(&mut round));
            simulation.run_for(millis(round.u64(..8)));
            if round.usize(..slots.min(4)) == 0 {
                let leaver = round.usize(..simulation.tenants.len());
                simulation.tenants[leaver].is_stopping = true;
            }
        }
        simulation.run_for(millis(40));
        simulation.finish();
        shed += simulation.tenants.iter().map(|tenant| tenant.shed).sum::<usize>();
        coverage = simulation.coverage;
    }
    let Coverage { inline, handed_over, preempted, requeued, discarded, trimmed, local, reclaimed } =
        coverage;
    let counts =
        [inline, local, reclaimed, handed_over, preempted, requeued, discarded, trimmed, shed];
    assert!(counts.iter().all(|&count| count >= 20), "{coverage:?}, {shed} shed");
}

#[test]
fn busy_tenants_get_time_by_weight_whatever_their_calls_are_like() {
    for mut round in rounds(4) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        for _ in 0..16 {
            let shortest = *round.pick(&[micros(300), millis(2), millis(20), millis(200)]);
            simulation.add_tenant(Workload {
                weight: round.u32(1..=4),
                fan_out: round.usize(1..=3),
                cancels: *round.pick(&[0.0, 0.1]),
                ..Workload::busy(round.usize(SLOTS..3 * SLOTS), shortest..2 * shortest)
            });
        }
        assert_fair(&mut simulation, millis(50), millis(400));
    }
}

/// After `warm_up`, each tenant must get within a tenth of its share of `time`, and no slot may idle.
fn assert_fair(simulation: &mut Simulation, warm_up: Duration, time: Duration) {
    simulation.run_for(warm_up);
    simulation.tenants.iter_mut().for_each(|tenant| tenant.time = Duration::ZERO);
    simulation.run_for(time);
    let weights: u32 = simulation.tenants.iter().map(|tenant| tenant.workload.weight).sum();
    for tenant in &simulation.tenants {
        let share = time * u32::try_from(SLOTS).unwrap() * tenant.workload.weight / weights;
        let ratio = tenant.time.div_duration_f64(share);
        assert!((0.9..1.1).contains(&ratio), "{ratio:.2} of its share: {:?}", tenant.workload);
    }
}

#[test]
fn a_latecomer_gets_its_share_and_no_credit_for_the_past() {
    for mut round in rounds(4) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        let workload = Workload::busy(2 * SLOTS, millis(2)..millis(8));
        (0..round.usize(1..4)).for_each(|_| _ = simulation.add_tenant(workload.clone()));
        simulation.run_for(millis(500));
        simulation.add_tenant(workload);
        assert_fair(&mut simulation, millis(20), millis(200));
    }
}

#[test]
fn long_calls_starve_neither_modest_tenants_nor_each_other() {
    for mut round in rounds(4) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        let hogs: Vec<_> = (0..round.usize(1..=6)).map(|_| simulation.add_tenant(hog())).collect();
        simulation.run_for(millis(round.u64(1..30)));
        let others: Vec<_> = (0..24).map(|_| simulation.add_tenant(modest())).collect();
        simulation.run_for(millis(300));
        simulation.finish();
        for tenant in others.iter().map(|&index| &simulation.tenants[index]) {
            // It waits for one slice at most.
            assert!(tenant.longest_run < millis(12), "{:?}", tenant.longest_run);
        }
        assert!(hogs.iter().all(|&index| simulation.tenants[index].finished >= 2 * SLOTS));
    }
}

#[test]
fn runs_that_have_begun_do_not_starve_new_ones() {
    for mut round in rounds(4) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        // Once a few more have begun than there are slots, some next step is always queued.
        let workload = Workload { steps: 400, ..Workload::busy(3 * SLOTS, micros(600)..millis(1)) };
        let tenant = simulation.add_tenant(workload);
        simulation.run_for(millis(100));
        let tenant = &simulation.tenants[tenant];
        assert_eq!((tenant.begun, tenant.finished), (3 * SLOTS, 0));
    }
}

#[test]
fn overload_is_shed_from_the_tenant_that_causes_it() {
    for mut round in rounds(4) {
        let max_wait = millis(50);
        let mut simulation = simulation(&mut round, max_wait);
        let flood =
            Workload { think: millis(50), ..Workload::busy(30 * SLOTS, millis(6)..millis(12)) };
        let flood = simulation.add_tenant(flood);
        let others: Vec<_> = (0..16).map(|_| simulation.add_tenant(modest())).collect();
        simulation.run_for(millis(300));
        let flood = &simulation.tenants[flood];
        assert!(flood.shed > flood.finished, "{} shed, {} finished", flood.shed, flood.finished);
        assert!(flood.longest_wait < 2 * max_wait, "{:?}", flood.longest_wait);
        // Shedding must not leave slots idle.
        assert!(flood.time > millis(270) * u32::try_from(SLOTS).unwrap(), "{:?}", flood.time);
        assert!(others.iter().all(|&index| simulation.tenants[index].shed == 0));
        simulation.finish();
    }
}

#[test]
fn a_lone_caller_runs_its_short_calls_itself() {
    for mut round in rounds(4) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        let tenant = simulation.add_tenant(modest());
        simulation.run_for(millis(500));
        // The simulation declines a tenth of the permits, and an eighth of the calls cannot run inline.
        let (inline, all) = (
            simulation.coverage.inline + simulation.coverage.local,
            simulation.tenants[tenant].finished,
        );
        assert!(inline > all * 2 / 3 && all > 400, "{inline} of {all}");
    }
}

#[test]
fn short_calls_on_every_core_mostly_bypass_the_policy() {
    for mut round in rounds(3) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        let tenant = simulation.add_tenant(Workload {
            mixes_backends: false,
            ..Workload::busy(SLOTS, micros(5)..micros(40))
        });
        simulation.run_for(millis(10));
        let before = (simulation.tenants[tenant].finished, simulation.coverage.local);
        simulation.run_for(millis(40));
        let runs = simulation.tenants[tenant].finished - before.0;
        let local = simulation.coverage.local - before.1;
        assert!(runs > 10_000 && local > runs * 9 / 10, "{local} of {runs}");
        simulation.finish();
    }
}

#[test]
fn a_function_stays_with_the_engine_set_that_has_it_while_that_is_idle() {
    const FUNCTIONS: usize = 200;
    for mut round in rounds(4) {
        let mut simulation = simulation(&mut round, Duration::MAX);
        let busy = Workload::busy(32, micros(200)..micros(400));
        let tenant =
            simulation.add_tenant(Workload { functions: FUNCTIONS, think: millis(20), ..busy });
        simulation.run_for(millis(2000));
        let sets = &simulation.policy.tenants[simulation.id(tenant)].idle;
        let loads: usize = sets.iter().map(|idle| idle.engines.loaded.len()).sum();
        assert!(sets.len() > 4 && loads < 6 * FUNCTIONS, "{loads} loads in {} sets", sets.len());
    }
}
