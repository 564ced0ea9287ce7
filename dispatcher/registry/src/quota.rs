//! Storage accounting for a tenant's quota. Files are content-addressed and reference-counted, so
//! one that several names share counts once.

use std::collections::HashMap;

use blake3::Hash;
use dandelion_data::Error;
use dandelion_store::Space;
use dandelion_store::objects::ObjectError;

use crate::entry::Entry;
use crate::routes::Site;

/// The storage that one entry needs: its record and its files.
pub(crate) struct EntrySize {
    record: usize,
    files: Vec<(Hash, usize)>,
}

/// The storage that all entries need together.
#[derive(Default)]
pub(crate) struct Usage {
    /// The reference count of each file.
    uses: HashMap<Hash, usize>,
    bytes: usize,
}

impl EntrySize {
    pub fn of(entry: &Entry, record: &[u8]) -> Self {
        let implementations = entry.function().into_iter().flat_map(|it| &it.implementations);
        let files = implementations.flat_map(|each| each.description.own_files());
        Self { record: entry.name.len() + record.len(), files: files.collect() }
    }

    pub fn of_site(site: &Site) -> Self {
        let files = site.folders.iter().map(|folder| (folder.hash, folder.size));
        Self { record: site.record.len(), files: files.collect() }
    }
}

impl Usage {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether an entry has the file with this hash.
    pub fn has(&self, hash: &Hash) -> bool {
        self.uses.contains_key(hash)
    }

    /// Replaces `old` with `new`, unless that would exceed the quota. A change that adds no bytes
    /// is always allowed, so that a tenant whose quota was lowered can get back under it.
    pub fn replace_within(
        &mut self,
        old: &[EntrySize],
        new: &[EntrySize],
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

    /// Replaces `old`, all of which must have been counted, with `new`.
    pub fn replace(&mut self, old: &[EntrySize], new: &[EntrySize]) {
        for EntrySize { record, files } in new {
            self.bytes += record;
            for &(hash, size) in files {
                let uses = self.uses.entry(hash).or_default();
                self.bytes += if *uses == 0 { size } else { 0 };
                *uses += 1;
            }
        }
        for EntrySize { record, files } in old {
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
