//! Rations the processes that engines start only to be faster, so that those which they need can always start.

use std::sync::LazyLock;

use dandelion_data::{Budget, Reservation};
use rustix::process::{Resource, getrlimit};

use super::cgroup::Cgroup;

const MAX_OPTIONAL: usize = 4096;

/// They take at most this fraction of any limit on the worker's processes. Each also takes two descriptors.
const DIVISOR: usize = 4;

static OPTIONAL: LazyLock<Budget> = LazyLock::new(|| {
    let of = |resource| getrlimit(resource).current.and_then(|it| usize::try_from(it).ok());
    let groups = Cgroup::with("/".as_ref(), "pids");
    let limits = groups.iter().map(|group| group.number("pids.max"));
    let limits = limits.chain([of(Resource::Nproc), of(Resource::Nofile).map(|it| it / 2)]);
    Budget::new(limits.flatten().map(|limit| limit / DIVISOR).fold(MAX_OPTIONAL, usize::min))
});

/// A permit for one more such process, for all tenants together.
pub(crate) fn optional_process() -> Option<Reservation> {
    let mut permit = OPTIONAL.reservation();
    permit.grow(1).ok().map(|()| permit)
}

pub(crate) fn has_optional_process() -> bool {
    OPTIONAL.used() < OPTIONAL.limit()
}
