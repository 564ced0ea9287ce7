//! Binaries and layers that are sent ahead of the deployment that names them by hash.
//!
//! An upload streams to a file, and then waits for a deployment. Waiting uploads have a budget of their own,
//! as large as the tenant's quota, so that a large layer can be replaced by another.

use std::collections::HashMap;
use std::env;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use blake3::{Hash, Hasher};
use dandelion_data::limits::MAX_BLOB;
use dandelion_data::units::Size;
use dandelion_data::{Blob, Budget, Code, Error, Item, Object, ObjectId, Reservation};
use dandelion_store::objects::{Handle, ObjectError};
use dandelion_store::{CodeFile, Store, at};
use tempfile::NamedTempFile;

use super::{Registry, Writer};
use crate::blobs::{Kept, MAX_COPIED, bytes_of};

/// The most bytes that may be waiting for a deployment, whatever the quota.
const MAX_WAITING: usize = 16 << 30;

/// The least that an upload is charged, which bounds their number.
const BLOCK: usize = 4 << 10;

/// How long an upload waits, and how long it is safe from being displaced by a newer one.
const LIFETIME: Duration = Duration::from_secs(60 * 60);
const GRACE: Duration = Duration::from_secs(5 * 60);

/// What uploads need without waiting for a change to the registry.
pub(super) struct Inbox {
    folder: PathBuf,
    budget: Budget,
}

/// The finished uploads that no deployment has named yet.
pub(super) type Waiting = HashMap<Hash, Held>;

/// Keeps an upload from being swept.
pub(super) struct Held {
    since: Instant,
    /// Whether a deployment has named it since it was last sent or asked about. If it still waits, that
    /// deployment was refused.
    was_named: bool,
    _file: Option<Arc<CodeFile>>,
    _kept: Option<Arc<Kept>>,
    _object: Option<Arc<Handle>>,
    _charge: Reservation,
}

/// A binary or a layer that is arriving. Dropping it removes its file.
pub struct Upload {
    registry: Arc<Registry>,
    hash: Hash,
    hasher: Hasher,
    file: NamedTempFile,
    charge: Reservation,
}

impl Inbox {
    pub fn new(store: Option<&Store>, quota: Option<usize>) -> Self {
        Self {
            folder: store.map_or_else(env::temp_dir, |store| store.code.folder().into()),
            budget: Budget::new(quota.map_or(MAX_WAITING, |quota| quota.min(MAX_WAITING))),
        }
    }
}

impl Writer {
    /// Lets go of the uploads that have been deployed, and of those that are stale.
    fn release_uploads(&mut self, is_stale: impl Fn(&Held) -> bool) {
        let Self { waiting, usage, store, .. } = self;
        waiting.retain(|hash, _| !usage.has(hash));
        if waiting.extract_if(|_, held| is_stale(held)).count() > 0 {
            store.iter_mut().for_each(Store::sweep);
        }
    }
}

impl Registry {
    /// Begins to receive the code with this hash, of which `declared` bytes are announced. This blocks.
    pub fn upload(self: &Arc<Self>, hash: Hash, declared: usize) -> Result<Upload, Error> {
        let Inbox { folder, budget } = &self.inbox;
        let file = NamedTempFile::new_in(folder).map_err(at(folder))?;
        let (registry, charge) = (self.clone(), budget.reservation());
        let mut upload = Upload { registry, hash, hasher: Hasher::new(), file, charge };
        upload.reserve(declared).map(|()| upload)
    }

    /// Those of `hashes` that a deployment cannot name yet. The others' time of waiting starts again. This blocks.
    pub fn missing(&self, hashes: &[Hash]) -> Vec<Hash> {
        self.release_uploads();
        let is_missing = |hash: &Hash| {
            let writer = &mut *self.writer.lock();
            if let Some(held) = writer.waiting.get_mut(hash) {
                (held.since, held.was_named) = (Instant::now(), false);
            }
            let is_here = match &writer.store {
                Some(store) => store.code.held(*hash).is_some_and(|file| file.is_intact()),
                None => self.backends.blobs.get(*hash).is_some(),
            };
            !is_here && !matches!(self.replica_of(*hash), Ok(Some(_)))
        };
        hashes.iter().copied().filter(is_missing).collect()
    }

    /// The code with this hash, if it has been uploaded or a function has it. This blocks.
    pub fn blob(&self, hash: Hash) -> Result<Blob, Error> {
        self.writer.lock().waiting.entry(hash).and_modify(|held| held.was_named = true);
        let here = match self.store().map(|store| store.code.held(hash)) {
            Some(file) => file.and_then(|file| blob_of(file.open().ok()?, hash).ok()),
            None => self.backends.blobs.get(hash).map(|kept| kept.blob()),
        };
        if let Some(blob) = here {
            return Ok(blob);
        }
        let object = self.replica_of(hash)?.ok_or_else(|| {
            let detail = format!("the worker has no code {hash}; send it with `PUT /v1/code/{hash}`, and deploy again");
            Error::new(Code::NotFound, detail)
        })?;
        Ok(object.load(0..usize::MAX)?.data().clone().into())
    }

    /// Lets go of the uploads that have been deployed, or have waited too long.
    pub(super) fn release_uploads(&self) {
        self.writer.lock().release_uploads(|held| held.since.elapsed() >= LIFETIME);
    }

    /// In a cluster, the object that has this code. Another worker may have received it.
    fn replica_of(&self, hash: Hash) -> Result<Option<Arc<Handle>>, Error> {
        let Some(replicated) = &self.replicated else { return Ok(None) };
        match replicated.objects.get(ObjectId::from_bytes(hash.into())) {
            Err(ObjectError::Unknown(_)) => Ok(None),
            object => Ok(Some(object?)),
        }
    }
}

impl Upload {
    /// Writes the next piece. This blocks.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.reserve(Size(self.hasher.count()).bytes().saturating_add(bytes.len()))?;
        self.hasher.update(bytes);
        Ok(self.file.write_all(bytes).map_err(at(&self.registry.inbox.folder))?)
    }

    /// Checks the hash, and keeps the code for a deployment. This blocks.
    pub fn finish(self) -> Result<(), Error> {
        let Self { registry, hash, hasher, file, charge } = self;
        if hasher.finalize() != hash {
            let detail = format!(
                "the body's BLAKE3 hash is {}, not {hash}; send it again under its own",
                hasher.finalize()
            );
            return Err(Error::new(Code::InvalidRequest, detail));
        }
        let failed = at(&registry.inbox.folder);
        let blob = File::open(file.path()).and_then(|file| blob_of(file, hash)).map_err(&failed)?;
        let mut object = None;
        if let Some(replicated) = &registry.replicated {
            object = replicated.objects.put(&[Item::new(bytes_of(&blob).map_err(&failed)?)])?.pop();
        }
        let stored = registry.store().map(|mut store| store.code.get(hash));
        let kept = stored.is_none().then(|| registry.backends.blobs.put(&blob));
        // An intact file stays, so that its functions go on sharing its pages.
        stored.as_ref().filter(|it| !it.is_intact()).map_or(Ok(()), |it| it.adopt(file))?;
        let held = Held {
            since: Instant::now(),
            was_named: false,
            _file: stored,
            _kept: kept,
            _object: object,
            _charge: charge,
        };
        registry.writer.lock().waiting.insert(hash, held);
        Ok(())
    }

    fn reserve(&mut self, size: usize) -> Result<(), Error> {
        if size > MAX_BLOB {
            let detail = format!(
                "a binary or a layer may take at most {}; leave some files out",
                Size::of(MAX_BLOB)
            );
            return Err(Error::new(Code::TooLarge, detail));
        }
        let Registry { inbox: Inbox { budget, .. }, writer, .. } = &*self.registry;
        let wanted = size.max(BLOCK.min(budget.limit())).max(self.charge.bytes());
        if self.charge.resize(wanted).is_err() {
            writer.lock().release_uploads(|held| held.was_named || held.since.elapsed() >= GRACE);
        }
        self.charge.resize(wanted).map_err(|_| {
            let quota = self.registry.space.quota().filter(|&quota| quota <= MAX_WAITING);
            let wanted = budget.used() - self.charge.bytes() + wanted;
            quota.map(|quota| ObjectError::Quota { wanted, quota }.into()).unwrap_or_else(|| {
                let limit = Size::of(MAX_WAITING);
                let detail = format!("over {limit} of code would be waiting for a deployment; deploy less at once, or try again in five minutes");
                Error::new(Code::LimitExceeded, detail)
            })
        })
    }
}

/// A small file is read, so that an app of many functions takes few descriptors.
fn blob_of(file: File, hash: Hash) -> std::io::Result<Blob> {
    let size = Size(file.metadata()?.len()).bytes();
    let blob = Blob::of_file(file, hash, size);
    Ok(if size <= MAX_COPIED { bytes_of(&blob)?.to_vec().into() } else { blob })
}
