//! Limits the number of buffers, since each takes a mapping and usually a descriptor.

use std::sync::LazyLock;

use dandelion_data::{Budget, Exhausted, NoRoom, Reservation};
use rustix::process::{Resource, getrlimit};

/// The most large items at once. Each is a mapping, and Linux gives a process 65,530.
pub const MAX_BUFFERS: usize = 32_768;

/// A permit for one of the process's [`MAX_BUFFERS`].
#[derive(Debug)]
pub struct Slot {
    _mapping: Reservation,
    _tenant: Option<Reservation>,
    /// `Some` if the file may stay open. Buffers may use a quarter of the process's descriptors.
    descriptor: Option<Reservation>,
}

impl Slot {
    /// Takes a slot, which also counts against `tenant` if there is one.
    pub fn take(tenant: Option<&Budget>) -> Result<Self, NoRoom> {
        static MAPPINGS: LazyLock<Budget> = LazyLock::new(|| Budget::new(MAX_BUFFERS));
        static DESCRIPTORS: LazyLock<Budget> = LazyLock::new(|| {
            let limit = getrlimit(Resource::Nofile).current;
            Budget::new(limit.and_then(|limit| (limit / 4).try_into().ok()).unwrap_or(usize::MAX))
        });
        let tenant = tenant.map(reserve_one).transpose()?;
        Ok(Self {
            _mapping: reserve_one(&MAPPINGS)?,
            _tenant: tenant,
            descriptor: reserve_one(&DESCRIPTORS).ok(),
        })
    }

    pub fn has_descriptor(&self) -> bool {
        self.descriptor.is_some()
    }
}

/// Reserves one unit of a budget that counts buffers.
pub fn reserve_one(count: &Budget) -> Result<Reservation, NoRoom> {
    let mut one = count.reservation();
    one.grow(1).map(|()| one).map_err(|Exhausted { limit, .. }| {
        NoRoom::Now(format!(
            "{limit} large items are in use, which is the limit; try again shortly, or work on fewer at once"
        ))
    })
}
