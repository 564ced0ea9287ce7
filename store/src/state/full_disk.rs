//! The state on a real file system that fills up.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use dandelion_simulated_disk::{Disk, small_disk};

use super::storage::{MIN_FREE, free_space};
use super::tests::{append, numbers, open};
use super::*;

const RECORD: usize = 100_000;

/// Makes changes until the disk is full, and counts them.
async fn fill(state: &State, effect: impl Fn(usize) -> Effect) -> usize {
    for count in 0.. {
        if let Err(error) = state.change(effect(count)).await {
            assert_eq!(error, StateError::DiskFull);
            return count;
        }
    }
    unreachable!()
}

/// Takes every byte that is left, as another program might.
fn exhaust(folder: &Path) {
    let mut file = File::create(folder.join("other")).unwrap();
    while file.write_all(&vec![1; 1 << 20]).is_ok() {}
    assert_eq!(free_space(folder), 0);
}

async fn wait_for_room(state: &State, folder: &Path, bytes: usize) {
    let begun = Instant::now();
    while state.read_local(|view| view.needs_purge(0)).unwrap() {
        numbers(state, Effect::Purge { before: 0 }).await;
    }
    while free_space(folder) < bytes {
        assert!(begun.elapsed() < Duration::from_secs(60), "{} are free", free_space(folder));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_book_that_has_filled_the_disk_is_trimmed_and_writes_resume() {
    const ROOM: usize = 30 << 20;
    let Some(disk) = small_disk(MIN_FREE + ROOM) else { return };
    let (mut state, mut tail) = (open(disk.path()), 0);
    for restarts in [false, true, false] {
        let count = fill(&state, |_| append("book", &["tag"], vec![7; RECORD], None)).await;
        assert!(count * RECORD > ROOM / 3, "{count}");
        tail += count as u64;
        if restarts {
            drop(state);
            state = open(disk.path());
        }
        let trim = Effect::Trim { book: "book".into(), before: u64::MAX };
        assert_eq!(numbers(&state, trim).await, [tail + 1]);
        // Half of the room may be in the reserve, which counts as free.
        wait_for_room(&state, disk.path(), MIN_FREE / 2 + ROOM * 9 / 10).await;
        while state.change(append("book", &[], "next", Some(tail))).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        tail += 1;
    }
    state.check().unwrap();
}

/// Every segment keeps half of its data, and there is no room for a copy of all that is kept.
#[tokio::test]
async fn deletions_free_space_on_a_disk_that_another_program_has_filled_to_the_last_byte() {
    let Some(disk) = small_disk(MIN_FREE + (120 << 20)) else { return };
    let set = |number: usize, value: Option<Bytes>| Effect::Write {
        read: Vec::new(),
        writes: vec![(number.to_string(), value)],
    };
    let (state, value) = (open(disk.path()), Bytes::from(vec![b'1'; 5 * RECORD]));
    let count = fill(&state, |number| set(number, Some(value.clone()))).await;
    drop(state);
    exhaust(disk.path());

    let state = open(disk.path());
    assert_eq!(state.change(set(0, Some("1".into()))).await, Err(StateError::DiskFull));
    for number in (0..count).step_by(2) {
        numbers(&state, set(number, None)).await;
    }
    // Segments that are half live are compacted only until the disk is no longer full.
    let begun = Instant::now();
    while state.change(set(0, Some("1".into()))).await.is_err() {
        let free = free_space(disk.path());
        assert!(begun.elapsed() < Duration::from_secs(60), "{free} are free");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let kept =
        |number: usize| state.read_local(|view| view.json(&number.to_string())).unwrap().unwrap();
    assert!((1..count).step_by(2).all(|number| kept(number).data == value));
    state.check().unwrap();
}

#[tokio::test]
async fn the_first_change_survives_a_power_cut_a_failed_sync_or_a_full_disk_at_any_point() {
    let tail = |state: &State| state.read_local(|view| view.tail("book", None)).unwrap();
    for fault in [Disk::fill_after, Disk::fail_sync_after] {
        for count in 0.. {
            let Some(disk) = Disk::mount(count) else { return };
            let state = open(disk.path());
            fault(&disk, count);
            let is_made = state.change(append("book", &[], "first", Some(0))).await.is_ok();
            let has_failed = disk.heal();
            assert!(tail(&open(disk.crash().folder().unwrap().path())) >= u64::from(is_made));
            numbers(&state, append("book", &[], "first", Some(0))).await;
            assert_eq!(tail(&open(disk.crash().folder().unwrap().path())), 1);
            if !has_failed {
                assert!(count > 8);
                break;
            }
        }
    }
}
