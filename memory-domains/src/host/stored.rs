//! Makes an image of a snapshot that lies in a file.
//!
//! Whoever stores it must detect damage. Its code is not scanned again, since its facts are stored with it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use dandelion_abi::WORD;
use dandelion_abi::layout::{Layout, MAX_SEGMENTS, RUN_TABLE, Segment};
use dandelion_data::Reservation;
use serde::{Deserialize, Serialize};

use super::image::Origin;
use super::pool::{Lease, Pool};
use super::{Facts, Image, Machine};

/// What it takes beside its pages to make a snapshot's image again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotNote {
    pub(super) len: usize,
    /// The addresses that its contexts must have, unless it is linked at fixed ones.
    pub(super) place: Option<Range<usize>>,
    pub(super) shift: usize,
    pub(super) own: Range<usize>,
    pub(super) facts: Facts,
}

/// A read-only file that begins with a snapshot's pages, and that never changes.
#[derive(Debug)]
pub struct SnapshotPages {
    /// The file.
    pub file: File,
    /// It is held while the file is mapped. Without it, the image is a copy in the pool.
    pub permit: Option<Reservation>,
}

impl SnapshotNote {
    /// What its program is built for.
    pub fn machine(&self) -> Machine {
        self.facts.machine
    }

    /// Whether its last archive is its binary.
    pub fn is_dynamic(&self) -> bool {
        self.facts.is_dynamic
    }
}

impl Image {
    /// The image of a stored snapshot, with the same `archives` as before. `None` if its addresses are taken.
    pub fn restore(
        pool: &Arc<Pool>,
        SnapshotNote { len, place, shift, own, facts }: SnapshotNote,
        SnapshotPages { file, permit }: SnapshotPages,
        archives: Vec<File>,
    ) -> io::Result<Option<Self>> {
        let place = match place.map(|range| Lease::exactly(pool, range)) {
            Some(None) => return Ok(None),
            place => place.flatten(),
        };
        let read = |range: Range<usize>| {
            let mut bytes = vec![0; range.len()];
            file.read_exact_at(&mut bytes, range.start as u64).map(|()| bytes)
        };
        let layout = Layout::from_words(words(&read(0..size_of::<Layout>())?));
        if layout.segment_count > MAX_SEGMENTS {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let table = read(size_of::<Layout>()..layout.names_offset())?;
        let segments = table.chunks(size_of::<Segment>()).map(|it| Segment::from_words(words(it)));
        let segments = segments.collect();

        let mut lease = Lease::new(pool, len + RUN_TABLE, !(own.start / dandelion_abi::PAGE))?;
        match permit {
            Some(permit) => lease.back_by(file, permit, len),
            None => lease.fill(&read(0..len)?)?,
        }
        let origin = Arc::new(Origin { place, archives, facts: facts.clone(), shift, own });
        Ok(Some(Self { lease, layout, segments, facts, origin }))
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = usize> {
    bytes.as_chunks::<WORD>().0.iter().map(|&word| usize::from_le_bytes(word))
}
