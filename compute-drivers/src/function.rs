//! A function as engines see it: where its code is, how it is called, how long it tends to take.

use std::any::Any;
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::time::Duration;

use dandelion_abi::fault::Cause;
use dandelion_buffers::Buffers;
use dandelion_data::{Budget, Set};
use dandelion_memory_domains::{
    Image, ImageError, Interface, MAX_WORKING_SET, Pool, SnapshotNote, SnapshotPages, WritableCode,
};
use parking_lot::Mutex;

use crate::code::Code;
use crate::elf;
use crate::failure::Failure;
use crate::stored::{Note, SnapshotStore};

/// One version of a function. It takes next to no memory unless an engine has it resident.
#[derive(Debug)]
pub struct Function {
    id: u64,
    code: Arc<dyn Code>,
    interface: Interface,
    timeout: Duration,
    pool: Arc<Pool>,
    /// Where its large outputs go. A starter has none, since its output is its own memory.
    buffers: Option<Arc<Buffers>>,
    /// Whether a call has written to a window, after which its inputs are always copied.
    needs_copies: AtomicBool,
    /// The same function with more of what a call has turned out to need. Later calls go there.
    successor: OnceLock<Arc<Self>>,
    /// Why it cannot share an address space, if that has only shown when it ran.
    unshareable: OnceLock<String>,
    images: Mutex<Images>,
    /// Where its snapshot is kept while it has no context.
    store: Option<Arc<dyn SnapshotStore>>,
    backend_state: OnceLock<Box<dyn Any + Send + Sync>>,
    /// The expected run time in nanoseconds, or 0 until a call has been timed.
    estimate: AtomicU64,
}

/// The contexts own these images, so that each is freed with its last context.
#[derive(Debug, Default)]
struct Images {
    /// The image that calls start from.
    ready: Weak<Image>,
    /// The image that a snapshot is taken from, once the function is known to need one.
    starter: Option<Weak<Image>>,
}

impl Function {
    /// A function whose calls may each take `timeout`.
    pub fn new(code: Arc<dyn Code>, interface: Interface, timeout: Duration) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        static POOL: LazyLock<Arc<Pool>> = LazyLock::new(Arc::default);
        static BUFFERS: LazyLock<Arc<Buffers>> =
            LazyLock::new(|| Buffers::in_memory(Budget::new(usize::MAX)));
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Self {
            id,
            code,
            // A window would not outlast a wait.
            needs_copies: interface.may_wait.into(),
            interface,
            timeout,
            pool: POOL.clone(),
            buffers: Some(BUFFERS.clone()),
            successor: OnceLock::new(),
            unshareable: OnceLock::new(),
            images: Mutex::default(),
            store: None,
            backend_state: OnceLock::new(),
            estimate: AtomicU64::new(0),
        }
    }

    /// Keeps its image in `pool`, not in the one that all others share. An engine runs the functions of
    /// one pool only.
    #[must_use]
    pub fn in_pool(self, pool: Arc<Pool>) -> Self {
        Self { pool, ..self }
    }

    /// Puts its large outputs in `buffers`, not in those that all others share.
    #[must_use]
    pub fn with_buffers(self, buffers: Arc<Buffers>) -> Self {
        Self { buffers: Some(buffers), ..self }
    }

    /// Keeps its snapshot in `store`, so that its start-up need not run again.
    #[must_use]
    pub fn with_snapshot_store(self, store: Option<Arc<dyn SnapshotStore>>) -> Self {
        Self { store, ..self }
    }

    pub(crate) fn buffers(&self) -> Option<&Arc<Buffers>> {
        self.buffers.as_ref()
    }

    pub(crate) fn needs_copies(&self) -> bool {
        self.needs_copies.load(Relaxed)
    }

    pub(crate) fn disable_windows(&self) {
        self.needs_copies.store(true, Relaxed);
    }

    pub(crate) fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    fn duplicate(&self) -> Self {
        let new = Self::new(self.code.clone(), self.interface.clone(), self.timeout);
        let (pool, buffers) = (self.pool.clone(), self.buffers.clone());
        let (unshareable, store) = (self.unshareable.clone(), self.store.clone());
        Self { pool, buffers, unshareable, store, needs_copies: self.needs_copies().into(), ..new }
    }

    /// The version of it that calls go to now.
    #[inline]
    pub fn latest(self: &Arc<Self>) -> &Arc<Self> {
        std::iter::successors(Some(self), |it| it.successor.get()).last().unwrap_or(self)
    }

    pub(crate) fn is_superseded(&self) -> bool {
        self.successor.get().is_some()
    }

    /// Gives it a successor that has what a call has failed for lack of. Returns `false` if there can be none.
    pub(crate) fn escalate(&self, cause: Cause) -> bool {
        let mut next = match cause {
            Cause::NeedsWritableCode if self.interface.writable_code == WritableCode::OnDemand => {
                self.duplicate()
            }
            Cause::NeedsAddresses if self.interface.can_enlarge() => self.duplicate(),
            _ => return false,
        };
        if cause == Cause::NeedsAddresses {
            next.interface.enlargements += 1;
        } else {
            next.interface.writable_code = WritableCode::Always;
        }
        self.successor.get_or_init(|| Arc::new(next));
        true
    }

    /// Why it cannot share an address space with others, if its calls have shown that.
    #[inline]
    pub fn unshareable(&self) -> Option<&str> {
        self.unshareable.get().map(String::as_str)
    }

    pub(crate) fn note_unshareable(&self, reason: &str) {
        self.unshareable.get_or_init(|| reason.into());
    }

    /// A copy that no engine has loaded, so that its next call is a cold start.
    pub fn cold(&self) -> Self {
        let cold = Self { store: None, ..self.duplicate() };
        cold.estimate.store(self.estimate.load(Relaxed), Relaxed);
        cold
    }

    /// How it is called.
    pub fn interface(&self) -> &Interface {
        &self.interface
    }

    /// How long a call may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// How long the next call is likely to take at most, once a call has been timed.
    pub fn estimate(&self) -> Option<Duration> {
        Some(self.estimate.load(Relaxed))
            .filter(|&nanoseconds| nanoseconds > 0)
            .map(Duration::from_nanos)
    }

    /// Whether it is [small](Code::is_small), and has no context anywhere.
    pub fn is_small_and_cold(&self) -> bool {
        self.code.is_small()
            && self.images.try_lock().is_some_and(|images| images.ready.strong_count() == 0)
    }

    /// Where its binary is stored.
    pub fn code(&self) -> &dyn Code {
        &*self.code
    }

    /// The state that the engines of one backend share for this function, made on first use. It is
    /// `None` if another backend has claimed the function for another type.
    pub fn backend_state<S: Any + Default + Send + Sync>(&self) -> Option<&S> {
        self.backend_state.get_or_init(|| Box::<S>::default()).downcast_ref()
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Records that a call has run for `elapsed`. The estimate rises at once and falls slowly,
    /// since a long call in a batch of short ones costs more than the reverse.
    pub(crate) fn observe(&self, elapsed: Duration) {
        let (old, new) =
            (self.estimate.load(Relaxed), u64::try_from(elapsed.as_nanos()).unwrap_or(u64::MAX));
        // Every engine reads this, so it is written only when it is far off.
        if new / 3 > old / 2 {
            self.estimate.store(new, Relaxed);
        } else if new < old / 2 {
            self.estimate.store(old - old / 4, Relaxed);
        }
    }

    /// Records that a call is still running after `elapsed`.
    pub(crate) fn observe_running(&self, elapsed: Duration) {
        if self.estimate() < Some(elapsed) {
            self.observe(elapsed);
        }
    }

    /// The image that its calls start from, loaded now unless an engine already has it. `None` if it
    /// needs a snapshot first, or its calls are to go to its successor.
    pub(crate) fn image(&self) -> Result<Option<Arc<Image>>, Box<Failure>> {
        let images = self.images.lock();
        if let Some(image) = images.ready.upgrade() {
            return Ok(Some(image));
        } else if images.starter.is_some() {
            return Ok(None);
        }
        drop(images);
        Ok(self.load()?.filter(|image| image.layout().is_starter == 0))
    }

    /// Loads the image that calls start from, or else the starter that its snapshot is to be taken from. `None` if
    /// its calls are to go to its successor.
    pub(crate) fn load(&self) -> Result<Option<Arc<Image>>, Box<Failure>> {
        let mut images = self.images.lock();
        if let Some(image) = images.ready.upgrade().or_else(|| images.starter.as_ref()?.upgrade()) {
            return Ok(Some(image));
        }
        // If loading fails, `image` must retry and report the error, not wait for a snapshot.
        images.starter = None;
        let mut restored = None;
        if let Some((pages, note, interface)) = self.stored_snapshot() {
            if interface != self.interface {
                self.successor.get_or_init(|| Arc::new(Self { interface, ..self.duplicate() }));
                return Ok(None);
            }
            let archives = self.archives(note.is_dynamic())?;
            restored = Image::restore(&self.pool, note, pages, archives).ok().flatten();
        }
        let image = Arc::new(restored.map_or_else(|| self.load_binary(), Ok)?);
        match image.layout().is_starter {
            0 => images.ready = Arc::downgrade(&image),
            _ => images.starter = Some(Arc::downgrade(&image)),
        }
        Ok(Some(image))
    }

    /// Its stored snapshot, and the interface that that is for, which is its own or a successor's.
    fn stored_snapshot(&self) -> Option<(SnapshotPages, SnapshotNote, Interface)> {
        let (pages, note) = self.store.as_ref().filter(|_| self.interface.snapshot)?.open()?;
        let note = Note::decode(&note)?;
        let interface = note.interface(&self.interface)?;
        Some((pages, note.image, interface))
    }

    /// The pages to open in a new context of `image`. `None` if its first call is to record them.
    pub(crate) fn working_set(&self, image: &Image) -> Option<Vec<u8>> {
        match self.store.as_ref().filter(|_| image.own_file().is_some()) {
            Some(store) => store.working_set(),
            None => Some(Vec::new()),
        }
    }

    #[cold]
    pub(crate) fn keep_working_set(&self, ranges: &[u8]) {
        let store = self.store.as_ref().filter(|_| ranges.len() <= MAX_WORKING_SET);
        store.inspect(|store| store.put_working_set(ranges));
    }

    fn load_binary(&self) -> Result<Image, Box<Failure>> {
        let bytes = self.code.read().map_err(Failure::host)?;
        let binary = elf::parse(&bytes).map_err(Failure::host)?;
        let archives = self.archives(binary.is_dynamic())?;
        Image::load(&self.pool, &binary, &self.interface, archives, self.code.fingerprint())
            .map_err(Failure::host)
    }

    fn archives(&self, is_dynamic: bool) -> Result<Vec<File>, Box<Failure>> {
        let mut archives = self.code.archives().map_err(Failure::host)?;
        if is_dynamic {
            archives.push(self.code.open().map_err(Failure::host)?);
        }
        Ok(archives)
    }

    /// A function whose call runs `starter`.
    pub(crate) fn starter(&self, starter: &Arc<Image>) -> Self {
        let function = Self { buffers: None, store: None, ..self.duplicate() };
        function.images.lock().ready = Arc::downgrade(starter);
        function
    }

    /// Makes the snapshot from the memory that `starter` returned, unless another engine has been quicker. An
    /// error of `None` means that its calls are to go to its successor.
    pub(crate) fn make_snapshot(
        &self,
        starter: &Image,
        pages: &Set,
    ) -> Result<Arc<Image>, Option<Box<Failure>>> {
        let mut images = self.images.lock();
        if let Some(image) = images.ready.upgrade() {
            return Ok(image);
        }
        let pages = pages.iter().map(|piece| (piece.key(), &piece.data()[..]));
        let store = |bytes: &[u8], note: &SnapshotNote| {
            self.store.as_ref()?.put(bytes, &Note::encode(note, &self.interface)?)
        };
        let image = match starter.snapshot(pages, &self.interface, store) {
            Ok(image) => Arc::new(image),
            Err(error @ ImageError::Pool(_)) => return Err(Some(Failure::host(error))),
            // Its memory is too full or too scattered. The results are the same without a snapshot.
            Err(_) => {
                let mut next = self.duplicate();
                next.interface.snapshot = false;
                self.successor.get_or_init(|| Arc::new(next));
                return Err(None);
            }
        };
        images.ready = Arc::downgrade(&image);
        Ok(image)
    }
}
