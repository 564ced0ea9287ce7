//! The continuation of a Wasm call: its suspended instance.
//!
//! Instances are few, so only a share of them may be kept waiting. Any further call gives its instance up, and when it
//! is resumed it runs again from its inputs, through the replies that it has had. Wasm is deterministic, so it ends
//! up in the same state.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dandelion_abi::program::Implicit;
use dandelion_data::{Bytes, Item, Set};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::instance::Ended;
use super::runtime::slots;
use super::system::Control;
use crate::{Continuation, Failure, FailureKind, Function, Resumed};

/// A call whose replies total more than this must keep its instance.
const MAX_REPLAYED: usize = 32 << 20;

static KEPT: AtomicU32 = AtomicU32::new(0);

/// A call that has an instance.
pub struct Instance {
    pub call: Pin<Box<dyn Future<Output = Ended> + Send>>,
    pub control: Arc<Control>,
}

/// All that a call has been given.
pub struct Given {
    pub inputs: SmallVec<[Set; 2]>,
    pub implicit: Implicit,
    /// Empty once their `bytes` are over the limit.
    pub resumptions: Vec<Bytes>,
    bytes: usize,
    /// For how long it has run again. Its `timeout` leaves that out, and so is a separate limit on it.
    pub repeated: Duration,
}

/// A call that waits.
pub struct Suspended {
    pub given: Box<Given>,
    pub instance: Option<(Instance, Slot)>,
}

/// Counts an instance as kept.
pub struct Slot(());

impl Given {
    pub fn new(inputs: SmallVec<[Set; 2]>, implicit: Implicit) -> Self {
        Self { inputs, implicit, resumptions: Vec::new(), bytes: 0, repeated: Duration::ZERO }
    }

    pub fn add(&mut self, resumption: &Bytes) {
        self.bytes += resumption.len() + size_of::<Bytes>();
        self.resumptions.push(resumption.clone());
        if self.bytes > MAX_REPLAYED {
            self.resumptions = Vec::new();
        }
    }
}

impl Suspended {
    /// The continuation of a call whose `instance` holds `bytes`.
    pub fn continuation(
        function: &Arc<Function>,
        given: Box<Given>,
        instance: Instance,
        bytes: usize,
    ) -> Result<Continuation, Box<Failure>> {
        let can_replay = given.bytes <= MAX_REPLAYED && given.repeated < function.timeout();
        let (slot, others) = (Slot(()), KEPT.fetch_add(1, Relaxed));
        let instance =
            (others < slots() / if can_replay { 4 } else { 2 }).then_some((instance, slot));
        if instance.is_none() && !can_replay {
            let detail =
                format!("found {others} other Wasm calls waiting with their instances; try again");
            return Err(Failure::new(FailureKind::Overloaded, detail));
        }
        let weight = instance.as_ref().map_or(0, |_| bytes);
        let kept = Arc::new(Mutex::new(Some(Self { given, instance })));
        Ok(Continuation { function: function.clone(), changes: Item::default(), kept, weight })
    }

    /// Returns `None` if an earlier try at resuming it has taken it.
    pub fn take(resumed: &Resumed) -> Option<Self> {
        resumed.continuation.kept.downcast_ref::<Mutex<Option<Self>>>()?.lock().take()
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        KEPT.fetch_sub(1, Relaxed);
    }
}
