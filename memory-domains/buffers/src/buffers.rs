//! The budgets and the spill folder of one tenant's large items.

use std::path::PathBuf;
use std::sync::Arc;

use dandelion_data::Budget;

use crate::free_list::FreeList;
use crate::slot::MAX_BUFFERS;

/// Where one tenant's large items are kept.
#[derive(Debug)]
pub struct Buffers {
    pub(crate) memory: Budget,
    pub(crate) disk: Budget,
    /// Counts large items, not bytes.
    pub(crate) count: Budget,
    pub(crate) folder: PathBuf,
    pub(crate) free_list: Arc<FreeList>,
}

impl Buffers {
    /// Buffers that are charged to `memory`, and spill to unnamed files in `folder` that are charged to
    /// `disk`. The default folder is `TMPDIR`, or else `/var/tmp`.
    pub fn new(memory: Budget, disk: Budget, folder: Option<PathBuf>) -> Arc<Self> {
        Self::limited(memory, disk, MAX_BUFFERS, folder)
    }

    /// Buffers that are charged to `memory`, and never spill.
    pub fn in_memory(memory: Budget) -> Arc<Self> {
        Self::new(memory, Budget::new(0), None)
    }

    /// The buffers of another tenant. Its limits on disk space and on the number of items are those of
    /// `self`, divided by `divisor`.
    pub fn for_tenant(&self, memory: Budget, divisor: usize, folder: Option<PathBuf>) -> Arc<Self> {
        let disk = Budget::within(&self.disk, self.disk.limit() / divisor);
        Self::limited(memory, disk, self.count.limit() / divisor, folder)
    }

    fn limited(memory: Budget, disk: Budget, count: usize, folder: Option<PathBuf>) -> Arc<Self> {
        // The default is not /tmp, because that is often a tmpfs.
        let temporary = || std::env::var_os("TMPDIR").unwrap_or("/var/tmp".into()).into();
        let (count, folder) = (Budget::new(count), folder.unwrap_or_else(temporary));
        let free_list = Arc::new(FreeList::new(memory.limit()));
        Arc::new(Self { memory, disk, count, folder, free_list })
    }

    /// The budget of the buffers in memory.
    pub fn memory(&self) -> &Budget {
        &self.memory
    }

    /// The budget of the buffers that have spilled to disk.
    pub fn disk(&self) -> &Budget {
        &self.disk
    }

    /// Frees the unused files that have waited too long to be reused.
    pub fn release_idle(&self) {
        self.free_list.release_idle();
    }
}
