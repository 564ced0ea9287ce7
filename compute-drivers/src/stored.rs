//! Snapshots that outlast their contexts, and the worker.
//!
//! A snapshot holds this build's library OS, and what a program has chosen by the processor's features. So a stored one
//! is used only by the executable that made it, on a processor with the same features.

use std::fmt::Debug;

use dandelion_memory_domains::{Interface, Machine, SnapshotNote, SnapshotPages, WritableCode};
use serde::{Deserialize, Serialize};

/// The place where one function's snapshot is kept.
pub trait SnapshotStore: Debug + Send + Sync {
    /// What [`Self::put`] was last given, if that is still there and intact: the file, and the note.
    fn open(&self) -> Option<(SnapshotPages, Vec<u8>)>;

    /// Stores a snapshot if there is room.
    fn put(&self, pages: &[u8], note: &[u8]) -> Option<SnapshotPages>;

    /// What [`Self::put_working_set`] has been given since the last [`Self::put`], if that is still there.
    fn working_set(&self) -> Option<Vec<u8>>;

    /// Stores which pages the snapshot's first call has opened, if there is room.
    fn put_working_set(&self, ranges: &[u8]);
}

/// What is stored beside a snapshot's pages.
#[derive(Serialize, Deserialize)]
pub(crate) struct Note {
    /// What the function had turned out to need by then.
    has_writable_code: bool,
    enlargements: usize,
    pub image: SnapshotNote,
}

impl Note {
    /// `None` if such a snapshot cannot be stored.
    pub fn encode(image: &SnapshotNote, interface: &Interface) -> Option<Vec<u8>> {
        let note = Self {
            has_writable_code: interface.writable_code == WritableCode::Always,
            enlargements: interface.enlargements,
            image: image.clone(),
        };
        let maker = maker().filter(|_| image.machine() == Machine::HOST)?;
        Some([&maker[..], &serde_json::to_vec(&note).ok()?].concat())
    }

    /// `None` if it is from another executable or processor.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes.strip_prefix(&maker()?)?).ok()
    }

    /// The interface that it was made with, unless it lacks something that `now` has.
    pub fn interface(&self, now: &Interface) -> Option<Interface> {
        let writable_code = match (self.has_writable_code, now.writable_code) {
            (true, WritableCode::Never) | (false, WritableCode::Always) => return None,
            (true, _) => WritableCode::Always,
            (false, same) => same,
        };
        let enlargements = Some(self.enlargements).filter(|&it| it >= now.enlargements)?;
        Some(Interface { writable_code, enlargements, ..now.clone() })
    }
}

/// A hash of what identifies this executable, this processor's features, and the size of a page.
fn maker() -> Option<[u8; 32]> {
    static MAKER: std::sync::LazyLock<Option<[u8; 32]>> = std::sync::LazyLock::new(|| {
        let own = std::fs::metadata("/proc/self/exe").ok()?;
        let build = (env!("CARGO_PKG_VERSION"), own.len(), own.modified().ok()?);
        let mut hasher = blake3::Hasher::new();
        let features = cfg_select! {
            target_arch = "x86_64" => crate::x86::features(),
            _ => dandelion_memory_domains::aarch64_features(),
        };
        hasher.update(format!("{:?}", (build, features, Machine::HOST.page_size())).as_bytes());
        // Some package managers give all files one time.
        Some(hasher.update(crate::elf::libos(Machine::HOST)?).finalize().into())
    });
    *MAKER
}
