//! Tests of a replicated state, in a cluster of one worker.

use std::fs;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use dandelion_simulated_disk::small_disk;
use parking_lot::Mutex;

use super::*;
use crate::space::Space;
use crate::state::storage::{MIN_FREE, free_space};
use crate::state::tests::{append, numbers};
use crate::state::{Blob, Effect, Pending, Replication, State};

/// Applies each command at once.
#[derive(Default)]
struct SingleWorker(Mutex<Option<Replica>>);

impl std::fmt::Debug for SingleWorker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Alone")
    }
}

impl Replication for SingleWorker {
    fn worker(&self) -> u64 {
        1
    }

    fn object_cache(&self) -> u64 {
        0
    }

    fn follow(&self, replica: Replica) -> Result {
        *self.0.lock() = Some(replica);
        Ok(())
    }

    fn submit(&self, command: Command) -> Pending<Reply> {
        let mut replica = self.0.lock().clone().unwrap();
        let sequence = replica.applied().unwrap() + 1;
        let reply =
            replica.apply(sequence, (1, sequence), vec![command]).unwrap().unwrap().remove(0);
        Box::pin(async { reply })
    }

    fn catch_up(&self) -> Pending<()> {
        Box::pin(async { Ok(()) })
    }

    fn report_damage(&self) -> StateError {
        StateError::broken("the replica is damaged")
    }

    fn put_blob(&self, _: Blob, _: &mut dyn Read) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn get_blob(&self, _: Blob, _: &mut dyn Write) -> io::Result<()> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn delete_blob(&self, _: Blob) {}
}

fn join(root: &Path) -> (State, Replica) {
    let replication = Arc::new(SingleWorker::default());
    let state = State::join(root, Arc::new(Space::new(None)), replication.clone()).unwrap();
    (state, replication.0.lock().clone().unwrap())
}

#[tokio::test]
async fn a_snapshot_is_loaded_during_a_long_read_which_keeps_its_view() {
    let folder = tempfile::tempdir().unwrap();
    let (state, mut replica) = join(folder.path());
    let mut snapshots = [Vec::new(), Vec::new()];
    for (byte, snapshot) in (0..).zip(&mut snapshots) {
        numbers(&state, append("book", &[], vec![byte; 20_000], None)).await;
        replica.save(snapshot).unwrap();
    }
    // Now the record is only in a segment, which has not been opened.
    replica.load(&mut &snapshots[0][..]).unwrap();
    let folders =
        || fs::read_dir(folder.path()).unwrap().flatten().filter(|it| it.path().is_dir()).count();
    let look = |view: &crate::state::View| {
        let (done, is_done) = mpsc::channel();
        std::thread::spawn(move || done.send(replica.load(&mut &snapshots[1][..])));
        is_done.recv_timeout(Duration::from_secs(60)).unwrap()?;
        assert_eq!(state.read_local(|view| view.tail("book", None))?, 2);
        assert_eq!((view.tail("book", None)?, folders()), (1, 2));
        view.count()
    };
    assert!(state.read_local(look).unwrap() < state.check().unwrap());
    assert_eq!(folders(), 1);
}

#[tokio::test]
async fn a_worker_whose_own_disk_is_full_refuses_new_data_and_still_trims() {
    let Some(disk) = small_disk(MIN_FREE + (4 << 20)) else { return };
    let (state, other) = (join(disk.path()).0, disk.path().join("other"));
    let add = || state.change(append("book", &[], "record", None));
    add().await.unwrap();
    fs::write(&other, vec![1; free_space(disk.path()) - MIN_FREE / 10 * 9]).unwrap();
    // The worker notices the full disk when it applies the next command.
    numbers(&state, Effect::Trim { book: "book".into(), before: 1 }).await;
    assert_eq!(add().await, Err(StateError::DiskFull));
    numbers(&state, Effect::Trim { book: "book".into(), before: 2 }).await;
    fs::remove_file(other).unwrap();
    assert_eq!(add().await.unwrap().numbers(), [2]);
}
