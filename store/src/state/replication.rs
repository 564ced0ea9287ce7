//! What a tenant's store needs of a cluster. Its own folder is then only a cache.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::pin::Pin;

use super::{Command, Replica, Reply, StateError};

/// Something that is under way. It goes on if this is dropped, and needs no particular executor.
pub type Pending<T> = Pin<Box<dyn Future<Output = Result<T, StateError>> + Send>>;

/// Bytes that the cluster keeps.
#[derive(Clone, Copy, Debug)]
pub enum Blob {
    /// One upload of an object, under a random number.
    Object(u64),
    /// The cached result with this key, which may go at any time.
    Result([u8; 32]),
}

/// One tenant's part of a cluster.
pub trait Replication: Debug + Send + Sync {
    /// Which worker this is. It stays the same for as long as the folder does.
    fn worker(&self) -> u64;

    /// The most bytes of objects to keep in the folder.
    fn object_cache(&self) -> u64;

    /// From now on gives `replica` the commands of all workers, in their one order. This blocks until it
    /// has had those so far.
    fn follow(&self, replica: Replica) -> Result<(), StateError>;

    /// Puts a command in that order, after those that were submitted before it, and gives its reply.
    fn submit(&self, command: Command) -> Pending<Reply>;

    /// Completes once the replica has every command that any worker has been answered for.
    fn catch_up(&self) -> Pending<()>;

    /// Takes note that the replica is damaged, and gives the error for whoever has met that.
    fn report_damage(&self) -> StateError;

    /// Keeps all of `from`. This blocks.
    fn put_blob(&self, blob: Blob, from: &mut dyn Read) -> io::Result<()>;

    /// Writes a blob to `to`, or fails with `NotFound`. This blocks.
    fn get_blob(&self, blob: Blob, to: &mut dyn Write) -> io::Result<()>;

    /// Removes a blob, in the background.
    fn delete_blob(&self, blob: Blob);
}
