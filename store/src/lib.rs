//! A worker's persistent storage. An acknowledged change survives a crash, and is atomic.
//!
//! ```text
//! lock             held by the one worker that uses the folder
//! registry.redb    the format's version, and a record for each registered name
//! code/<hash>      each binary once, named by its BLAKE3 hash; the folder is made after the registry
//! compiled/<hash>  the machine code of a Wasm module, which can be compiled again
//! snapshots/<key>  the snapshot of a program, which can be made again
//! objects/<id>     each object, named by its BLAKE3 hash
//! objects.redb     the size of each, its last use and whether it is pinned
//! pins/<id>        a redundant copy of each pin
//! incoming/        uploads in progress, and the intent files of changes to objects
//! results/<key>    cached results, which can be computed again
//! logs/, failures/ what calls have printed, and the traces of failed runs
//! usage            what the tenant has used
//! state/           log books, JSON objects, queues and durable runs
//! ```

#![forbid(unsafe_code)]

mod background;
pub mod backup;
mod cache_files;
mod check_mark;
mod code;
#[cfg(test)]
mod damage;
mod data_folder;
mod database;
mod error;
mod files;
mod layout;
pub mod objects;
mod records;
pub mod ring;
mod snapshots;
mod space;
pub mod state;

pub use background::Background;
pub use cache_files::CacheFiles;
pub use code::{CodeFile, CodeFiles, LARGE_CODE};
pub use data_folder::{OfflineStore, Store};
pub use error::{StoreError, at};
pub use layout::TENANTS;
pub use records::{Records, count_names};
pub use snapshots::{OpenSnapshot, SnapshotFile, SnapshotFiles};
pub use space::Space;
