//! How many bytes the registered names take: their records, and each of their files once.

use std::collections::HashMap;

use blake3::Hash;
use dandelion_data::Error;
use dandelion_store::Space;
use dandelion_store::objects::ObjectError;

use crate::entry::Entry;

/// What one name takes.
pub(crate) struct Footprint {
    record: usize,
    files: Vec<(Hash, usize)>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// How many times each file is referred to.
    uses: HashMap<Hash, usize>,
    bytes: usize,
}

impl Footprint {
    pub fn of(entry: &Entry, record: &[u8]) -> Self {
        let implementations = entry.function().into_iter().flat_map(|it| &it.implementations);
        let files = implementations.map(|each| &each.description).flat_map(|description| {
            description.archives.iter().copied().chain([(description.hash, description.size)])
        });
        Self { record: entry.name.len() + record.len(), files: files.collect() }
    }
}

impl Ledger {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Counts `new` in the place of `old`, or changes nothing. What adds nothing is always let
    /// through, so that a tenant whose quota was lowered can get back under it.
    pub fn replace_within(
        &mut self,
        old: &[Footprint],
        new: &[Footprint],
        space: &Space,
    ) -> Result<(), Error> {
        let before = self.bytes;
        self.replace(old, new);
        let wanted = self.bytes + space.data();
        let Some(quota) = space.quota().filter(|&quota| self.bytes > before && wanted > quota)
        else {
            return Ok(());
        };
        self.replace(new, old);
        Err(ObjectError::Quota { wanted, quota }.into())
    }

    /// All of `old` must have been counted.
    pub fn replace(&mut self, old: &[Footprint], new: &[Footprint]) {
        for Footprint { record, files } in new {
            self.bytes += record;
            for &(hash, size) in files {
                let uses = self.uses.entry(hash).or_default();
                self.bytes += if *uses == 0 { size } else { 0 };
                *uses += 1;
            }
        }
        for Footprint { record, files } in old {
            self.bytes -= record;
            for (hash, size) in files {
                match self.uses.get_mut(hash) {
                    Some(uses @ 2..) => *uses -= 1,
                    _ => self.bytes -= self.uses.remove(hash).map_or(0, |_| *size),
                }
            }
        }
    }
}
