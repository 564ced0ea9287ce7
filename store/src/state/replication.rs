//! The interface through which a cluster replicates a tenant's state and objects. The local folder
//! is then only a cache.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::pin::Pin;

use super::{Command, Replica, Reply, StateError};

/// An operation in flight. It continues if this is dropped, and can be polled on any executor.
pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T, StateError>> + Send>>;

/// The name of a blob in the cluster's storage.
#[derive(Clone, Copy, Debug)]
pub enum Blob {
    /// One upload of an object, named by a random number.
    Object(u64),
    /// The cached result with this key. It may be evicted at any time.
    Result([u8; 32]),
}

/// One tenant's replicated command log and blob storage.
pub trait Replication: Debug + Send + Sync {
    /// This worker's id, which is stable for the life of its data folder.
    fn worker(&self) -> u64;

    /// The most bytes of objects to cache in the local folder.
    fn object_cache(&self) -> u64;

    /// Starts feeding `replica` the commands of all workers, in log order. This blocks until the
    /// replica has caught up.
    fn follow(&self, replica: Replica) -> Result<(), StateError>;

    /// Appends a command to the log, after those submitted before it, and returns its reply.
    fn submit(&self, command: Command) -> Pending<Reply>;

    /// A read barrier: completes once the replica has applied every command that any worker has
    /// acknowledged.
    fn catch_up(&self) -> Pending<()>;

    /// Records that the replica is damaged, and returns the error for the caller that found the
    /// damage.
    fn report_damage(&self) -> StateError;

    /// Stores the contents of `from` as a blob. This blocks.
    fn put_blob(&self, blob: Blob, from: &mut dyn Read) -> io::Result<()>;

    /// Writes a blob to `to`, or fails with `NotFound`. This blocks.
    fn get_blob(&self, blob: Blob, to: &mut dyn Write) -> io::Result<()>;

    /// Removes a blob, in the background.
    fn delete_blob(&self, blob: Blob);
}
