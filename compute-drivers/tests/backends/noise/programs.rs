//! Programs that make random requests, forge their mappings, fault with handlers, and run random bytes.

use std::sync::Arc;
use std::time::Duration;

use dandelion_abi::PAGE;
use dandelion_abi::engine::{ENGINE, SHARED};
use dandelion_abi::paging::{Mapping, Request};
use dandelion_abi::program::{EXIT_PAUSED, EXIT_WAITING};
use dandelion_abi::wait::Resumption;
use dandelion_compute_drivers::{
    Call, Chain, Continuation, FailureKind, Function, Interface, Interruption, Report, WritableCode,
};
use dandelion_data::Item;
use dandelion_test_support::{Round, Tally, rounds};

use super::{Neighbour, arm_instruction, shows_marker, x86_instruction};
use crate::rig::{Build, MIB, Rig, single};
use crate::script::{
    AREA, AREAS, Action, Base, PRISTINE, Step, Word, input, notes, number, program, request,
    settings,
};

crate::on_every_backend!(
    random_requests_are_contained,
    random_mappings_are_contained,
    random_written_code_is_contained,
    random_snapshots_are_contained,
    waits_change_nothing,
    random_continuations_are_contained,
);

/// How many scripts each program follows.
const SCRIPTS: usize = 24;

/// A script that runs for longer is most likely in a loop, and is cancelled.
const LONGEST: Duration = Duration::from_millis(150);

/// Makes random steps.
struct Dice<'a> {
    round: &'a mut Round,
    places: [usize; 5],
    is_arm: bool,
}

impl Dice<'_> {
    /// Any word at all, mostly one that means something to the engine.
    fn word(&mut self) -> Word {
        let round = &mut *self.round;
        match round.u8(..10) {
            0 => number(round.pick(&self.places) / PAGE * PAGE),
            1 => number(*round.pick(&self.places)),
            2 => number(round.pick(&[ENGINE, SHARED]) + round.usize(..8) * PAGE),
            3 => number((1_usize << round.u8(..64)).wrapping_sub(*round.pick(&[0, 1, PAGE]))),
            4 => number(round.pick(&[0, 8, PAGE]).wrapping_neg()),
            5 => number(round.usize(..32)),
            6 => (Base::Binary, round.usize(..400) * PAGE),
            7 => (Base::Archive, round.usize(..AREA + 4) * PAGE),
            _ => (*round.pick(&AREAS), round.usize(..AREA * PAGE / 8) * 8),
        }
    }

    /// A page of an area, and how many pages from there on.
    fn pages(&mut self) -> (Word, usize) {
        // The kernel's may each be several of ours.
        let step = Build::NATIVE.page() / PAGE;
        let first = self.round.usize(..AREA / step);
        let area = *self.round.pick(&AREAS);
        ((area, first * step * PAGE), step * self.round.usize(1..=AREA / step - first))
    }

    /// Something that any program may do, though it may fault.
    fn access(&mut self) -> Step {
        let (start, pages) = self.pages();
        match self.round.u8(..8) {
            0 => Step(Action::Load, vec![self.word()]),
            1 => Step(Action::Load, vec![start]),
            2 => Step(
                Action::Protect,
                vec![start, number(pages * PAGE), number(self.round.usize(..8))],
            ),
            3 => Step(Action::Unmap, vec![start, number(pages * PAGE)]),
            _ => Step(Action::Soil, vec![start, number(pages)]),
        }
    }

    fn request(&mut self) -> Step {
        let (start, pages) = self.pages();
        let (rights, source) = (self.round.usize(..8), self.round.usize(..AREA));
        let words = [
            start,
            (start.0, start.1 + pages * PAGE),
            number(rights),
            (Base::Archive, (source * PAGE).next_multiple_of(Build::NATIVE.page())),
        ];
        let mut step = match self.round.u8(..8) {
            0 => request(Request::HasRoom, &[number(self.round.usize(..8 * MIB))]),
            1 | 2 => request(Request::Clear, &words),
            3 | 4 => request(Request::Map, &words),
            _ => request(Request::Protect, &words),
        };
        if self.round.u8(..8) == 0 {
            let index = self.round.usize(..step.1.len());
            step.1[index] = self.word();
        }
        step
    }

    /// Overwrites a field of `Paging`, or of one of the mappings.
    fn scribble(&mut self) -> Step {
        let entry = self.round.usize(..8) * Mapping::SIZE;
        let (place, value) = match self.round.u8(..12) {
            0 => ((Base::Paging, self.round.usize(..3) * 8), self.word()),
            1 => ((Base::System, 8), self.word()),
            2 | 3 => ((Base::Table, entry + self.round.usize(..4) * 8), self.word()),
            4 | 5 => ((Base::Table, entry + self.round.usize(..2) * 8), self.pages().0),
            6 | 7 => ((Base::Table, entry + 24), (Base::Archive, self.round.usize(..AREA) * PAGE)),
            _ => ((Base::Table, entry + 16), number(self.round.usize(..32))),
        };
        Step(Action::Store, vec![place, value])
    }

    fn code(&mut self) -> Step {
        let (instruction, nothing): (fn(&mut Round) -> _, &[u8]) = match self.is_arm {
            true => (arm_instruction, b"\x1F\x20\x03\xD5"),
            false => (x86_instruction, b"\x90"),
        };
        let code: Vec<_> =
            (0..self.round.usize(1..4)).flat_map(|_| instruction(self.round)).collect();
        let code: Vec<_> = code.iter().chain(nothing.iter().cycle()).copied().take(24).collect();
        let words = code.as_chunks().0.iter().map(|&word| number(usize::from_le_bytes(word)));
        Step(Action::Run, [self.word(), self.word()].into_iter().chain(words).collect())
    }

    /// Steps of one `kind` among accesses, mostly with handlers for their faults.
    fn script(&mut self, kind: fn(&mut Self) -> Step) -> Vec<Step> {
        let catch = (self.round.u8(..4) > 0).then(|| Step(Action::Catch, vec![]));
        let steps = (0..self.round.usize(1..16))
            .map(|_| if self.round.bool() { kind(self) } else { self.access() });
        catch.into_iter().chain(steps).collect()
    }
}

fn run_briefly(rig: &mut Rig, chain: &Chain) -> Report {
    // There is no report while the function turns out to need a successor.
    let report = (0..5).find_map(|_| {
        let batch = rig.start([chain.clone()]);
        rig.finish(batch, LONGEST / 4, |it| {
            if it.elapsed() > LONGEST { it.abort() } else { it.proceed() }
        })
        .pop()
    });
    report.unwrap()
}

/// Follows `script`, and returns how that has failed, if it has.
fn follow(rig: &mut Rig, program: &Arc<Function>, script: &[Step]) -> Option<FailureKind> {
    let report = run_briefly(rig, &single(program, [input(script)]));
    let result = report.failure.map_or(Ok(report.outputs.into_vec()), Err);
    assert!(!shows_marker(&result), "{script:x?}");
    let failure = result.err()?;
    // `mpk` may find the bytes of a forbidden instruction in what a forged table has made code.
    assert!(
        failure.kind != FailureKind::Host || failure.detail.contains("cannot hold"),
        "{failure:?}"
    );
    Some(failure.kind)
}

fn random_settings(rig: &Rig, round: &mut Round) -> Interface {
    let kinds = [WritableCode::Never, WritableCode::Always, WritableCode::OnDemand];
    let writable_code = *round.pick(&kinds[..if rig.build.is_morello { 2 } else { 3 }]);
    Interface { writable_code, snapshot: round.u8(..4) > 0, ..settings() }
}

/// After each of the scripts, the next call must be pristine.
fn are_contained(rig: &mut Rig, runs_code: bool, script: fn(&mut Dice) -> Vec<Step>) {
    let (mut neighbour, mut tally) = (Neighbour::new(rig), Tally::default());
    for mut round in rounds(4) {
        let mut settings = random_settings(rig, &mut round);
        if runs_code && settings.writable_code == WritableCode::Never {
            settings.writable_code = WritableCode::Always;
        }
        let program = program(rig.build, settings, &[]);
        let (places, is_arm) = (neighbour.places, rig.build.is_arm());
        let mut dice = Dice { round: &mut round, places, is_arm };
        for _ in 0..SCRIPTS {
            let script = script(&mut dice);
            let failure = follow(rig, &program, &script);
            tally.count(failure.is_none());
            // Only code of its own making can put its stack pointer where a signal ends the process.
            assert!(runs_code || failure != Some(FailureKind::Lost), "{script:x?}");
            let checked = rig.follow(&program, &[Step(Action::Check, vec![])]);
            assert_eq!(checked, Ok(PRISTINE.into()), "after {script:x?}");
        }
        neighbour.check(rig);
    }
    tally.assert_both_sides();
}

fn random_requests_are_contained(rig: &mut Rig) {
    are_contained(rig, false, |dice| dice.script(Dice::request));
}

fn random_mappings_are_contained(rig: &mut Rig) {
    are_contained(rig, false, |dice| {
        dice.script(|dice| if dice.round.u8(..4) == 0 { dice.request() } else { dice.scribble() })
    });
}

fn random_written_code_is_contained(rig: &mut Rig) {
    are_contained(rig, true, |dice| dice.script(Dice::code));
}

/// The program pauses with a forged table, through its library OS or by itself.
fn random_snapshots_are_contained(rig: &mut Rig) {
    let (mut neighbour, mut tally) = (Neighbour::new(rig), Tally::default());
    for mut round in rounds(16) {
        let settings = Interface { snapshot: true, ..random_settings(rig, &mut round) };
        let (places, is_arm) = (neighbour.places, rig.build.is_arm());
        let mut dice = Dice { round: &mut round, places, is_arm };
        let mut start_up: Vec<_> = (0..dice.round.usize(1..6))
            .map(|_| if dice.round.u8(..4) == 0 { dice.request() } else { dice.scribble() })
            .collect();
        if dice.round.u8(..4) == 0 {
            start_up.push(Step(Action::Pause, vec![number(EXIT_PAUSED as usize)]));
        }
        let program = program(rig.build, settings, &start_up);
        let check = [Step(Action::Check, vec![])];
        let failure = follow(rig, &program, &check);
        assert!(failure != Some(FailureKind::Lost), "{start_up:x?}");
        tally.count(failure.is_none());
        for _ in 0..if failure.is_none() { 3 } else { 0 } {
            let script = dice.script(Dice::request);
            assert!(follow(rig, &program, &script) != Some(FailureKind::Lost), "{start_up:x?}");
            // Such a snapshot holds what its table says, but never the dirt of a call.
            if let Ok(notes) = rig.follow(&program, &check) {
                assert_eq!(notes[0], 0, "after {start_up:x?} and {script:x?}");
            }
        }
        neighbour.check(rig);
    }
    tally.assert_both_sides();
}

fn continuation_of(report: &mut Report) -> Option<Continuation> {
    let Interruption::Waits(_, continuation) = *report.interruption.take()? else { return None };
    Some(continuation)
}

/// The call that goes on after the sleep of its wait with this `number`.
fn resuming(continuation: Continuation, number: u64) -> Chain {
    let resumption = Resumption::header(0, number * 5_000_000).to_vec();
    [Call::resuming(continuation, resumption.into(), Duration::ZERO)].into()
}

/// Between its waits, other calls use the context, or it moves to a new one.
fn waits_change_nothing(rig: &mut Rig) {
    let neighbour = Neighbour::new(rig);
    for mut round in rounds(6) {
        let settings = Interface { may_wait: true, ..random_settings(rig, &mut round) };
        let program = program(rig.build, settings, &[]);
        let mut dice =
            Dice { round: &mut round, places: neighbour.places, is_arm: rig.build.is_arm() };
        let soil = AREAS.map(|area| Step(Action::Soil, vec![(area, 0), number(AREA)]));
        for _ in 0..SCRIPTS / 2 {
            let mut script = vec![Step(Action::Catch, vec![])];
            for _ in 0..24 {
                let (start, pages) = dice.pages();
                let rights = number(*dice.round.pick(&[0, 1, 3, 3]));
                script.push(match dice.round.u8(..5) {
                    0 => Step(Action::Wait, vec![]),
                    1 => Step(Action::Protect, vec![start, number(pages * PAGE), rights]),
                    2 => Step(Action::Soil, vec![start, number(pages)]),
                    _ => Step(Action::Load, vec![start]),
                });
            }
            script.push(Step(Action::Check, vec![]));
            let straight: Vec<_> =
                script.iter().filter(|it| !matches!(it.0, Action::Wait)).cloned().collect();
            let expected = rig.follow(&program, &straight).unwrap();

            let (mut report, mut waits) =
                (rig.engine.run(&[single(&program, [input(&script)])]).remove(0), 0);
            while let Some(continuation) = continuation_of(&mut report) {
                if dice.round.u8(..16) == 0 {
                    rig.engine = rig.backend.engine((256 * MIB).into());
                } else {
                    rig.follow(&program, &soil).unwrap();
                }
                waits += 1;
                report = rig.engine.run(&[resuming(continuation, waits)]).remove(0);
            }
            assert_eq!((report.failure, notes(&report.outputs)), (None, expected), "{script:x?}");
            assert_eq!(waits, (script.len() - straight.len()) as u64);
            assert_eq!(rig.follow(&program, &[Step(Action::Check, vec![])]), Ok(PRISTINE.into()));
        }
    }
}

/// The program waits with forged tables, or its continuation is forged on its way back.
fn random_continuations_are_contained(rig: &mut Rig) {
    let (mut neighbour, mut tally) = (Neighbour::new(rig), Tally::default());
    for mut round in rounds(4) {
        let settings = Interface { may_wait: true, ..random_settings(rig, &mut round) };
        let program = program(rig.build, settings, &[]);
        let mut dice =
            Dice { round: &mut round, places: neighbour.places, is_arm: rig.build.is_arm() };
        for _ in 0..SCRIPTS {
            let mut script =
                dice.script(|dice| if dice.round.bool() { dice.request() } else { dice.access() });
            if dice.round.u8(..4) == 0 {
                script.push(Step(
                    Action::Store,
                    vec![(Base::System, 8 * dice.round.usize(..9)), dice.word()],
                ));
                script.push(Step(Action::Pause, vec![number(EXIT_WAITING as usize)]));
            }
            script.extend([Step(Action::Wait, vec![]), dice.access()]);
            let mut report = run_briefly(rig, &single(program.latest(), [input(&script)]));
            if let Some(mut continuation) = continuation_of(&mut report) {
                let mut bytes = continuation.changes.data().to_vec();
                let (round, own) = (&mut *dice.round, usize::from_le_bytes(bytes.as_chunks().0[0]));
                let places = [
                    ENGINE,
                    SHARED,
                    0,
                    usize::MAX,
                    own - PAGE,
                    own + (64 << 20),
                    *round.pick(&dice.places),
                ];
                match round.u8(..5) {
                    0 => bytes.truncate(round.usize(..bytes.len())),
                    1 => bytes = round.overwritten(&bytes),
                    2 | 3 => {
                        let address = (round.pick(&places) / PAGE * PAGE) | round.usize(..2);
                        bytes.extend([address, usize::MAX].map(usize::to_le_bytes).as_flattened());
                        bytes.extend([0xD1; PAGE]);
                    }
                    _ => {}
                }
                continuation.changes = Item::new(bytes);
                report = run_briefly(rig, &resuming(continuation, 1));
            }
            let result = report.failure.map_or(Ok(report.outputs.into_vec()), Err);
            assert!(!shows_marker(&result), "{script:x?}");
            tally.count(result.is_ok());
            let checked = rig.follow(&program, &[Step(Action::Check, vec![])]);
            assert_eq!(checked, Ok(PRISTINE.into()), "after {script:x?}");
        }
        neighbour.check(rig);
    }
    tally.assert_both_sides();
}
