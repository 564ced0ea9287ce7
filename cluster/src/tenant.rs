//! What one tenant's store and executor see of the cluster.

use std::io;
use std::io::{Read, Write};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use dandelion_executor::Worker;
use dandelion_store::state::{Blob, Command, Pending, Replica, Replication, Reply, StateError};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::blobs::BlobStore;
use crate::log::Log;
use crate::nats::Task;
use crate::rpc::Handler;
use crate::{Shared, Threads};

pub(crate) struct Tenant {
    shared: Arc<Shared>,
    name: String,
    log: Arc<Log>,
    tasks: Mutex<Vec<Task<()>>>,
    _threads: Arc<Threads>,
}

impl Tenant {
    pub fn new(shared: Arc<Shared>, name: String, log: Arc<Log>, threads: Arc<Threads>) -> Self {
        Self { shared, name, log, tasks: Mutex::default(), _threads: threads }
    }

    fn place(&self, blob: Blob) -> (&BlobStore, String) {
        let (tenant, blobs) = (&self.name, &self.shared.blobs);
        match blob {
            Blob::Object(number) => (&blobs.permanent, format!("{tenant}.object.{number:x}")),
            Blob::Result(key) => (
                &blobs.results,
                format!("{tenant}.{}", key.map(|byte| format!("{byte:02x}")).concat()),
            ),
        }
    }
}

impl Replication for Tenant {
    fn worker(&self) -> u64 {
        self.shared.me
    }

    fn object_cache(&self) -> u64 {
        self.shared.options.object_cache
    }

    fn follow(&self, replica: Replica) -> Result<(), StateError> {
        *self.tasks.lock() = self.shared.nats.block(self.log.clone().start(replica))?;
        Ok(())
    }

    fn submit(&self, command: Command) -> Pending<Reply> {
        self.log.submit(command)
    }

    fn catch_up(&self) -> Pending<()> {
        self.log.catch_up()
    }

    fn report_damage(&self) -> StateError {
        self.log.halt_for_damage().into()
    }

    fn put_blob(&self, blob: Blob, from: &mut dyn Read) -> io::Result<()> {
        let (store, name) = self.place(blob);
        Ok(store.put(&name, from)?)
    }

    fn get_blob(&self, blob: Blob, to: &mut dyn Write) -> io::Result<()> {
        let (store, name) = self.place(blob);
        Ok(store.get(&name, to)?)
    }

    fn delete_blob(&self, blob: Blob) {
        let (store, name) = self.place(blob);
        store.delete(&name);
    }
}

impl Tenant {
    /// The workers whose heartbeats arrive, this one included once it serves.
    pub fn workers(&self) -> Arc<[Worker]> {
        self.shared.members.live()
    }

    /// Whether a worker has left, or been silent for its whole lease.
    pub fn has_lapsed(&self, worker: u64) -> bool {
        self.shared.members.has_lapsed(worker)
    }

    /// What the worker answers, however long that takes; or `None` once it is lost. Dropping the future
    /// cancels the request. The worker may be given it twice.
    pub fn ask(&self, worker: u64, request: Bytes) -> BoxFuture<'static, Option<Bytes>> {
        let (rpc, tenant) = (self.shared.rpc.clone(), self.name.clone());
        let answer = self
            .shared
            .nats
            .spawn(async move { Ok(rpc.ask(worker, tenant, request).await.answer()) });
        Box::pin(async move { answer.await.ok().flatten() })
    }

    /// The answers of all other workers, but for those whose lease has lapsed since this call.
    pub fn ask_all(&self, request: Bytes) -> Pending<Vec<Bytes>> {
        let (shared, tenant) = (self.shared.clone(), self.name.clone());
        let answers = self.shared.nats.spawn(async move { shared.ask_all(&tenant, request).await });
        Box::pin(async { Ok(answers.await?) })
    }

    /// While this worker has a lease, its term. That is higher after each lapse.
    pub fn lease(&self) -> Option<u64> {
        if self.shared.options.serves_stale { Some(0) } else { self.shared.lease.term() }
    }

    /// Sends a request that needs no answer, and may be lost.
    pub fn tell(&self, worker: u64, request: Bytes) {
        let (rpc, tenant) = (self.shared.rpc.clone(), self.name.clone());
        self.shared.nats.detach(async move { rpc.tell(worker, tenant, request).await });
    }

    /// From now on `handler` answers what other workers ask.
    pub fn serve(&self, handler: Weak<dyn Handler>) {
        self.shared.rpc.serve(self.name.clone(), handler);
    }

    /// Whether calls are placed at random, as a baseline for benchmarks.
    pub fn places_at_random(&self) -> bool {
        self.shared.options.places_at_random
    }
}

impl std::fmt::Debug for Tenant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name).finish_non_exhaustive()
    }
}
