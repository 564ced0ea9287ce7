//! The clock and the random streams. Durable runs replay these very numbers.

use dandelion_vfs::clock::{Clock, ClockId, Determinism, SECOND, YEAR_2000};
use dandelion_vfs::random::{Phase, Random, hash_inputs, process_id};

use crate::support::Mock;

fn word(fill: impl FnOnce(&mut [u8])) -> u64 {
    let mut bytes = [0; 8];
    fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

#[test]
fn the_secret_streams_never_change() {
    let (seed, mut random) = (std::array::from_fn(|at| at.try_into().unwrap()), Random::new());
    for (phase, first, third, id) in [
        (Phase::StartUp, 0x898e805002f1a42f, 0x202ceee40f3d07cb, 99855),
        (Phase::Call, 0x6a19c5d97d2bfd39, 0xd5924aa7dc2df242, 3521574),
    ] {
        let words = [(); 3].map(|()| word(|to| random.fill_secret(&seed, phase, to)));
        assert_eq!((words[0], words[2], process_id(&seed, phase)), (first, third, id));
    }
}

#[test]
fn the_deterministic_stream_never_changes() {
    let mut random = Random::new();
    assert_eq!(word(|to| random.fill_deterministic(to)), 0xe220a8397b1dcdaf);
    let items = vec![("name".into(), 7, "eleven byte")];
    random.seed(hash_inputs(&Mock::<false> { items, has_inputs: true, ..Mock::default() }));
    random.fill_deterministic(&mut [0; 3]);
    assert_eq!(word(|to| random.fill_deterministic(to)), 0xaed5f0f167908641);
}

#[test]
fn the_clock_moves_with_readings_waits_and_calls() {
    for (determinism, expected) in [
        (Determinism::Off, [YEAR_2000 + 5, SECOND + 1059, SECOND + 1000]),
        (Determinism::On, [YEAR_2000 + 1050, SECOND + 1050, SECOND + 1000]),
        (Determinism::Frozen, [YEAR_2000, SECOND, SECOND]),
    ] {
        let mut clock = Clock::new(determinism, YEAR_2000 + 9);
        clock.read(ClockId::Wall);
        clock.advance(50);
        clock.restart(YEAR_2000 + 5);
        let times = [ClockId::Wall, ClockId::Monotonic, ClockId::Cpu].map(|id| clock.peek(id));
        assert_eq!(times, expected);
    }
    let mut clock = Clock::new(Determinism::Off, u64::MAX);
    clock.advance(u64::MAX);
    assert_eq!(clock.read(ClockId::Monotonic), i64::MAX.cast_unsigned());
}
