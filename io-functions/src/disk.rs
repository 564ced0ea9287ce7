//! Moves work on large items, which may block on the disk, from async threads to the blocking pool.

use std::hint::black_box;

use blocking::{Task, unblock};
use dandelion_buffers::Draft;
use dandelion_data::{Bytes, Item, NoRoom};

/// No system has smaller pages.
const PAGE: usize = 4096;

/// Runs `work` on the blocking pool if it `may_block`, and otherwise inline.
pub async fn unblock_if<T: Send + 'static>(
    may_block: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if may_block { unblock(work).await } else { work() }
}

/// Appends `bytes` to `draft`.
pub async fn append(mut draft: Draft, bytes: Bytes) -> Result<Draft, NoRoom> {
    unblock_if(draft.may_block(bytes.len()), move || draft.append(&bytes).map(|()| draft)).await
}

/// Turns `draft` into an item.
pub async fn finish(draft: Draft) -> Result<Item, NoRoom> {
    unblock_if(draft.may_block(0), || draft.finish()).await
}

/// Faults in the pages of `bytes`, which may be mapped from a file, and then returns them.
pub fn page_in(bytes: Bytes) -> Task<Bytes> {
    unblock(move || {
        bytes.iter().step_by(PAGE).chain(bytes.last()).for_each(|&byte| _ = black_box(byte));
        bytes
    })
}
