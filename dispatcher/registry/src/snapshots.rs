//! Gives each program a place for its snapshot in the data folder.

use std::sync::Arc;

use dandelion_compute_drivers::{Interface, SnapshotPages, SnapshotStore};
use dandelion_store::{OpenSnapshot, SnapshotFile, SnapshotFiles};

use crate::blobs::allows_code;
use crate::implementation::Description;

#[derive(Debug)]
struct Stored {
    snapshot: Arc<SnapshotFile>,
    /// A file with a note and no pages.
    working_set: Arc<SnapshotFile>,
}

/// The place for a function with this code and `interface`, if it has a snapshot. Its name is a hash of all
/// that start-up depends on.
pub(crate) fn store(
    files: &Arc<SnapshotFiles>,
    description: &Description,
    interface: &Interface,
) -> Option<Arc<dyn SnapshotStore>> {
    (description.facts.is_program && interface.snapshot).then_some(())?;
    let mut hasher = blake3::Hasher::new();
    for hash in description.stack().map(|(hash, _)| hash).chain([description.hash]) {
        hasher.update(hash.as_bytes());
    }
    // `Debug` leaves the seed out.
    hasher.update(format!("{interface:?}").as_bytes()).update(&interface.deployment.to_bytes());
    let snapshot = files.get(hasher.finalize());
    let working_set = files.get(hasher.update(b"working set").finalize());
    Some(Arc::new(Stored { snapshot, working_set }))
}

fn pages(OpenSnapshot { file, permit }: OpenSnapshot) -> SnapshotPages {
    SnapshotPages { permit: permit.filter(|_| allows_code(&file)), file }
}

impl SnapshotStore for Stored {
    fn open(&self) -> Option<(SnapshotPages, Vec<u8>)> {
        self.snapshot.open().map(|(file, note)| (pages(file), note))
    }

    fn put(&self, bytes: &[u8], note: &[u8]) -> Option<SnapshotPages> {
        self.working_set.remove();
        self.snapshot.put(bytes, note).map(pages)
    }

    fn working_set(&self) -> Option<Vec<u8>> {
        self.working_set.open().map(|(_, note)| note)
    }

    fn put_working_set(&self, ranges: &[u8]) {
        self.working_set.put(&[], ranges);
    }
}
