//! Decides when idle engine sets give back memory, and when surplus ones end.

use std::time::Duration;

use super::tenant::Idle;
use super::{Engines, Policy, TenantId, scale};

/// An engine set is trimmed once this many periods have ended since its last batch.
const TRIM_AFTER: u32 = 2;

/// For how many periods a tenant keeps more idle engine sets than there are slots.
const KEEP_SURPLUS: u32 = 10;

/// Which of a tenant's idle engine sets to trim.
#[derive(Clone, Copy)]
pub(crate) enum Trim {
    LongIdle,
    /// The host is out of memory.
    All,
}

/// Idle engine sets that have been taken out to be trimmed, the longest idle first.
pub(crate) struct IdleSets<E> {
    tenant: TenantId,
    sets: Vec<Idle<E>>,
    /// How many at the front are to end.
    surplus: usize,
}

impl<E> IdleSets<E> {
    /// Drops the surplus sets, and calls `trim` on the others.
    pub fn trim(&mut self, mut trim: impl FnMut(&mut E)) {
        self.sets.drain(..std::mem::take(&mut self.surplus));
        self.sets.iter_mut().for_each(|idle| trim(&mut idle.engines));
    }
}

impl<E: Engines> Policy<E> {
    /// A period of maintenance has ended. Unless the tenant has been reaped, this returns its resources,
    /// and how long all slots would take to clear its queue.
    pub fn end_period(&mut self, id: TenantId) -> Option<(E::Resources, Duration)> {
        let tenant = self.tenants.get_mut(id)?;
        tenant.idle.iter_mut().for_each(|idle| idle.periods += 1);
        Some((tenant.resources.clone(), scale(tenant.queue.backlog(), 1, self.limits.slots)))
    }

    /// Takes out the sets that are to be trimmed, if there are any. They must be returned.
    pub fn take_idle(&mut self, id: TenantId, which: Trim) -> Option<IdleSets<E>> {
        let tenant = self.tenants.get_mut(id)?;
        let (min_periods, surplus) = match which {
            Trim::LongIdle => (TRIM_AFTER, tenant.idle.len().saturating_sub(self.limits.slots)),
            Trim::All => (0, 0),
        };
        let sets: Vec<_> = tenant.idle.extract_if(.., |it| it.periods >= min_periods).collect();
        if sets.is_empty() {
            return None;
        }
        tenant.trimming += 1;
        let surplus = sets.iter().take(surplus).take_while(|it| it.periods > KEEP_SURPLUS).count();
        Some(IdleSets { tenant: id, sets, surplus })
    }

    pub fn return_idle(&mut self, IdleSets { tenant, sets, .. }: IdleSets<E>) {
        let tenant = &mut self.tenants[tenant];
        tenant.idle.splice(..0, sets);
        tenant.trimming -= 1;
    }
}
