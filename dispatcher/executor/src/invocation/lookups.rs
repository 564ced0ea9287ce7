//! A run's lookups in the cache.
//!
//! Among a run's identical calls, the first is the *leader*: it asks the cache, and is made on a
//! miss. The others are its *followers*, and get its result.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use blake3::Hash;
use dandelion_data::{Code, Error, Outputs};
use dandelion_registry::Entry;
use dandelion_run::{ClaimOutcome, Ticket};

use super::Invocation;
use super::completions::{Completion, Kind};
use crate::cache::{Claim, Found, Requester, key};
use crate::trace::CACHE;

/// The most lookups that a run has under way.
const MAX_LOOKUPS: usize = 64;

/// With this many followers, further calls are looked up only when nothing else can move.
const MAX_FOLLOWERS: usize = 1 << 16;

pub(super) struct Lookups<'a> {
    id: Requester,
    /// By the address of the entry.
    fingerprints: HashMap<usize, Option<Hash>>,
    leaders: BTreeMap<Ticket, Hash>,
    groups: HashMap<Hash, Group<'a>>,
    followers: usize,
}

/// How far a lookup has got.
pub(super) enum Lookup<'a> {
    /// `None` for a composition that is no longer pure, since the worker has other I/O functions now.
    Keyed(Option<Hash>),
    Asked(Found<'a>),
}

/// A leader's claim and its followers.
#[derive(Default)]
struct Group<'a> {
    claim: Option<Claim<'a>>,
    followers: Vec<Ticket>,
}

impl<'a> Invocation<'a> {
    /// Starts the lookups that are ready, and says whether there were any.
    pub(super) fn start_lookups(&mut self, is_idle: bool) -> bool {
        let before = self.completions.count(Kind::Lookup);
        while self.completions.count(Kind::Lookup) < MAX_LOOKUPS
            && (is_idle || self.lookups.as_ref().is_none_or(|it| it.followers < MAX_FOLLOWERS))
            && let Some((ticket, callee, inputs)) = self.run.next_lookup()
        {
            self.timeline
                .iter_mut()
                .for_each(|it| it.begin_lookup(ticket, super::observe::size_of(&inputs)));
            let fingerprint = self.fingerprint(callee);
            self.wait(ticket, Completion::Lookup, async move {
                let Some(fingerprint) = fingerprint else { return Lookup::Keyed(None) };
                Lookup::Keyed(Some(key(fingerprint, &inputs).await))
            });
        }
        self.completions.count(Kind::Lookup) > before
    }

    /// Takes a lookup one step further. With no `lookup`, it was cancelled.
    pub(super) fn complete_lookup(
        &mut self,
        ticket: Ticket,
        lookup: Option<Lookup<'a>>,
    ) -> Result<(), Error> {
        match lookup.filter(|_| self.run.wants(ticket)) {
            None => self.promote_follower(ticket),
            Some(Lookup::Keyed(None)) => self.run.claim(ticket)?,
            Some(Lookup::Keyed(Some(key))) => self.join(ticket, key),
            Some(Lookup::Asked(Found::Nothing(claim))) => {
                let Lookups { leaders, groups, .. } = self.lookups();
                if let Some(group) = leaders.get(&ticket).and_then(|key| groups.get_mut(key)) {
                    group.claim = Some(claim);
                }
                self.tally.is_cache_hit = Some(false);
                self.run.claim(ticket)?;
            }
            Some(Lookup::Asked(Found::Result(result))) => {
                let followers = self.take_group(ticket).map(|(_, group)| group.followers);
                self.answer_from_cache(
                    [ticket].into_iter().chain(followers.into_iter().flatten()),
                    &result,
                )?;
            }
        }
        Ok(())
    }

    /// Caches the results of the claimed calls that have ended, and says whether there were any.
    #[inline]
    pub(super) fn take_settled(&mut self) -> Result<bool, Error> {
        let mut any = false;
        while let Some((ticket, settled)) = self.run.next_claim_outcome() {
            any = true;
            let outputs = match &settled {
                ClaimOutcome::Cacheable(outputs) | ClaimOutcome::Tainted(outputs) => outputs,
                ClaimOutcome::Unrepeatable => {
                    self.release_followers(ticket)?;
                    continue;
                }
                ClaimOutcome::Dropped => {
                    self.promote_follower(ticket);
                    continue;
                }
            };
            let Some((_, Group { claim, followers })) = self.take_group(ticket) else { continue };
            if let (Some(claim), ClaimOutcome::Cacheable(_)) = (claim, &settled) {
                claim.keep(outputs);
            }
            self.answer_from_cache(followers.into_iter(), &Ok(outputs.clone()))?;
        }
        Ok(any)
    }

    /// If the call that failed was a leader, fails the identical ones too, in this run and in others.
    pub(super) fn share_failure(&mut self, ticket: Ticket, error: &Error) -> Result<(), Error> {
        let would_recur = error.code().is_caught() && !self.run.is_unrepeatable(ticket);
        let group = would_recur.then(|| self.take_group(ticket)).flatten();
        let Some((_, Group { claim, followers })) = group else { return Ok(()) };
        claim.into_iter().for_each(|claim| claim.share(Err(error.clone())));
        self.answer_from_cache(followers.into_iter(), &Err(error.clone()))
    }

    /// For a run that has failed: the results that it did finish are cached all the same.
    pub(super) fn abandon_lookups(&mut self, error: &Error) {
        if self.lookups.is_some() {
            let _ = (self.take_settled(), self.share_failure(Ticket::ROOT, error));
        }
    }

    /// For a run that is stuck: any followers must be waiting for their own callers, which is a
    /// cycle.
    pub(super) fn check_for_cycle(&self) -> Result<(), Error> {
        let groups = self.lookups.iter().flat_map(|lookups| lookups.groups.values());
        let followers = groups.flat_map(|group| &group.followers);
        let Some(&ticket) = followers.filter(|&&ticket| self.run.wants(ticket)).max() else {
            return Ok(());
        };
        let site = self.run.site(ticket);
        let detail = format!(
            "`{}` needs its own result for the same inputs, so it would never end; make the recursion get somewhere",
            site.callee.name
        );
        Err(site.locate(Error::new(Code::LimitExceeded, detail)))
    }

    fn lookups(&mut self) -> &mut Lookups<'a> {
        self.lookups.get_or_insert_with(|| {
            let (fingerprints, leaders, groups) = Default::default();
            let id = self.executor.cache.new_requester();
            Box::new(Lookups { id, fingerprints, leaders, groups, followers: 0 })
        })
    }

    fn fingerprint(&mut self, entry: &Entry) -> Option<Hash> {
        let address = std::ptr::from_ref(entry).addr();
        let known = self.lookups().fingerprints.get(&address).copied();
        known.unwrap_or_else(|| {
            let fingerprint = self.spec.catalog.fingerprint(entry, self.run.max_shards());
            *self.lookups().fingerprints.entry(address).or_insert(fingerprint)
        })
    }

    /// Makes a call the leader for its key, or else a follower.
    fn join(&mut self, ticket: Ticket, key: Hash) {
        let Lookups { id, leaders, groups, followers, .. } = self.lookups();
        match groups.entry(key) {
            Slot::Occupied(group) => {
                *followers += 1;
                return group.into_mut().followers.push(ticket);
            }
            Slot::Vacant(slot) => _ = slot.insert(Group::default()),
        }
        leaders.insert(ticket, key);
        let (id, cache) = (*id, &self.executor.cache);
        let callee = self.run.site(ticket).callee;
        let may_wait = callee.function().is_none() || !callee.callees().is_empty();
        self.wait(ticket, Completion::Lookup, async move {
            Lookup::Asked(cache.find(key, id, may_wait).await)
        });
    }

    fn take_group(&mut self, leader: Ticket) -> Option<(Hash, Group<'a>)> {
        let lookups = self.lookups.as_mut()?;
        let key = lookups.leaders.remove(&leader)?;
        let group = lookups.groups.remove(&key)?;
        lookups.followers -= group.followers.len();
        Some((key, group))
    }

    /// For a call that is no longer wanted. If it was a leader, one of its followers becomes the
    /// leader.
    fn promote_follower(&mut self, ticket: Ticket) {
        let Some((key, Group { followers, .. })) = self.take_group(ticket) else { return };
        for follower in followers {
            if self.run.wants(follower) {
                self.join(follower, key);
            }
        }
    }

    /// For a leader whose result depends on its implicit inputs: each of its followers is made by
    /// itself.
    fn release_followers(&mut self, leader: Ticket) -> Result<(), Error> {
        for follower in self.take_group(leader).into_iter().flat_map(|(_, group)| group.followers) {
            if self.run.wants(follower) {
                self.run.claim(follower)?;
            }
        }
        Ok(())
    }

    /// Completes calls that did not have to be made.
    fn answer_from_cache(
        &mut self,
        tickets: impl Iterator<Item = Ticket>,
        result: &Result<Outputs, Error>,
    ) -> Result<(), Error> {
        for ticket in tickets {
            if !self.run.wants(ticket) {
                continue;
            }
            self.note_end(ticket, (Some(CACHE), None), Duration::ZERO, result.as_deref());
            match result {
                Ok(outputs) => {
                    self.tally.is_cache_hit.get_or_insert(true);
                    self.run.complete(ticket, 1, outputs.clone())?;
                }
                Err(error) => self.run.fail(ticket, self.run.site(ticket).locate(error.clone()))?,
            }
        }
        Ok(())
    }
}
