//! What one tenant's store and dispatcher see of the cluster.

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use dandelion_dispatcher::remote::{Answering, Member, Peers, Worker};
use dandelion_store::state::{Blob, Command, Pending, Replica, Replication, Reply, StateError};
use parking_lot::Mutex;

use crate::blobs::Shelf;
use crate::log::Log;
use crate::nats::Task;
use crate::{Site, Threads};

pub(crate) struct Tenant {
    site: Arc<Site>,
    name: String,
    log: Arc<Log>,
    tasks: Mutex<Vec<Task<()>>>,
    _threads: Arc<Threads>,
}

impl Tenant {
    pub fn new(site: Arc<Site>, name: String, log: Arc<Log>, threads: Arc<Threads>) -> Self {
        Self { site, name, log, tasks: Mutex::default(), _threads: threads }
    }

    fn place(&self, blob: Blob) -> (&Shelf, String) {
        let (tenant, blobs) = (&self.name, &self.site.blobs);
        match blob {
            Blob::Object(number) => (&blobs.lasting, format!("{tenant}.object.{number:x}")),
            Blob::Result(key) => (
                &blobs.results,
                format!("{tenant}.{}", key.map(|byte| format!("{byte:02x}")).concat()),
            ),
        }
    }
}

impl Replication for Tenant {
    fn worker(&self) -> u64 {
        self.site.me
    }

    fn object_cache(&self) -> u64 {
        self.site.options.object_cache
    }

    fn follow(&self, replica: Replica) -> Result<(), StateError> {
        *self.tasks.lock() = self.site.nats.block(self.log.clone().start(replica))?;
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
        let (shelf, name) = self.place(blob);
        Ok(shelf.put(&name, from)?)
    }

    fn get_blob(&self, blob: Blob, to: &mut dyn Write) -> io::Result<()> {
        let (shelf, name) = self.place(blob);
        Ok(shelf.get(&name, to)?)
    }

    fn delete_blob(&self, blob: Blob) {
        let (shelf, name) = self.place(blob);
        shelf.delete(&name);
    }
}

impl Peers for Tenant {
    fn workers(&self) -> Arc<[Worker]> {
        self.site.members.heard()
    }

    fn has_lapsed(&self, worker: u64) -> bool {
        self.site.members.has_lapsed(worker)
    }

    fn ask(&self, worker: u64, request: Bytes) -> Answering {
        let (post, tenant) = (self.site.post.clone(), self.name.clone());
        let answer = self
            .site
            .nats
            .spawn(async move { Ok(post.ask(worker, tenant, request).await.answer()) });
        Box::pin(async move { answer.await.ok().flatten() })
    }

    fn ask_all(&self, request: Bytes) -> Pending<Vec<Bytes>> {
        let (site, tenant) = (self.site.clone(), self.name.clone());
        let answers = self.site.nats.spawn(async move { site.ask_all(&tenant, request).await });
        Box::pin(async { Ok(answers.await?) })
    }

    fn lease(&self) -> Option<u64> {
        if self.site.options.serves_stale { Some(0) } else { self.site.lease.term() }
    }

    fn tell(&self, worker: u64, request: Bytes) {
        let (post, tenant) = (self.site.post.clone(), self.name.clone());
        self.site.nats.detach(async move { post.tell(worker, tenant, request).await });
    }

    fn serve(&self, member: Member) {
        self.site.post.serve(self.name.clone(), member);
    }

    fn places_at_random(&self) -> bool {
        self.site.options.places_at_random
    }
}

impl std::fmt::Debug for Tenant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tenant").field("name", &self.name).finish_non_exhaustive()
    }
}
