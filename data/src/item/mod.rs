//! An immutable byte string with a name and a key.

mod source;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::{LARGE, ObjectId};
pub use source::{Buffer, NoRoom, Object, Place, Reference, Unloadable};
use source::{Mapped, Source};

/// Bytes with a name (may be empty) and a key (0 unless set). Cloning copies no bytes.
///
/// An item may be a *reference* to a stored object, whose bytes are read only when a function needs
/// them. The outputs of a run are never references.
#[derive(Clone, Debug, Default)]
pub struct Item {
    data: Bytes,
    name: Option<Arc<str>>,
    /// `None` reads as 0, but lets the result of a loop take its item's key.
    key: Option<u32>,
    /// `None` if the bytes are ordinary memory.
    source: Option<Arc<Source>>,
}

impl Item {
    /// An unnamed item with no key of its own.
    pub fn new(data: impl Into<Bytes>) -> Self {
        Self { data: data.into(), name: None, key: None, source: None }
    }

    /// An item with all the bytes of `buffer`. The worker makes its large items in this way.
    pub fn in_buffer(buffer: Arc<dyn Buffer>) -> Self {
        let data = Bytes::from_owner(Mapped(buffer.clone()));
        Self { source: Some(Arc::new(Source::Buffer(buffer))), ..Self::new(data) }
    }

    /// A reference to all of `object`, whose bytes are not read yet.
    pub fn of_object(object: Arc<dyn Object>) -> Self {
        let reference = Reference { range: 0..object.size(), object };
        Self { source: Some(Arc::new(Source::Reference(reference))), ..Self::default() }
    }

    /// The same item under another name.
    #[must_use]
    pub fn with_name(mut self, name: &str) -> Self {
        self.name = (!name.is_empty()).then(|| name.into());
        self
    }

    /// The same item under another key.
    #[must_use]
    pub fn with_key(mut self, key: u32) -> Self {
        self.key = Some(key);
        self
    }

    /// The bytes. A reference has none yet.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// How many bytes it has, or refers to.
    pub fn size(&self) -> usize {
        self.reference().map_or(self.data.len(), |reference| reference.range.len())
    }

    /// What it refers to, if it is a reference.
    #[inline]
    pub fn reference(&self) -> Option<&Reference> {
        match self.source.as_deref()? {
            Source::Reference(reference) => Some(reference),
            Source::Buffer(_) => None,
        }
    }

    /// The buffer that holds its bytes, if it is a large item.
    #[inline]
    pub fn place(&self) -> Option<Place<'_>> {
        let Source::Buffer(buffer) = self.source.as_deref()? else { return None };
        let start = self.data.as_ptr().addr() - buffer.bytes().as_ptr().addr();
        Some(Place { buffer, range: start..start + self.data.len() })
    }

    /// The hash of its [data](Self::data), which for a reference is empty. A whole buffer is hashed only once.
    pub fn id(&self) -> ObjectId {
        let hash = || ObjectId::of(self.data());
        let whole = self.place().filter(Place::is_whole);
        whole.map_or_else(hash, |whole| *whole.buffer.id().get_or_init(hash))
    }

    /// Its [id](Self::id), if that has been computed already.
    pub fn known_id(&self) -> Option<ObjectId> {
        self.place().filter(Place::is_whole)?.buffer.id().get().copied()
    }

    /// The bytes at `range`, under the same name and key. The range is clamped to its size. A small
    /// part of a buffer is copied, so that it does not keep the whole buffer alive.
    #[must_use]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let end = range.end.min(self.size());
        let range = range.start.min(end)..end;
        let (data, source) = match self.source.as_deref() {
            Some(Source::Reference(Reference { object, range: whole })) => {
                let range = whole.start + range.start..whole.start + range.end;
                let part = Reference { object: object.clone(), range };
                (Bytes::new(), Some(Arc::new(Source::Reference(part))))
            }
            Some(Source::Buffer(_)) if range.len() < LARGE => {
                (Bytes::copy_from_slice(&self.data[range]), None)
            }
            _ => (self.data.slice(range), self.source.clone()),
        };
        Self { data, source, name: self.name.clone(), key: self.key }
    }

    /// The bytes of `other`, or what it refers to, under this item's name and key.
    #[must_use]
    pub fn holding(&self, other: Item) -> Self {
        Self { name: self.name.clone(), key: self.key, ..other }
    }

    /// Its key, or `None` if none was set.
    pub fn own_key(&self) -> Option<u32> {
        self.key
    }

    /// The name, empty if there is none.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// The key.
    pub fn key(&self) -> u32 {
        self.key.unwrap_or(0)
    }

    /// The same item as the result of a loop over `origin`. If it is unnamed, it takes the name of `origin`,
    /// and its key too unless one was set.
    #[must_use]
    pub fn inheriting(mut self, origin: &Item) -> Self {
        if self.name.is_none() {
            self.name.clone_from(&origin.name);
            self.key = self.key.or(origin.key);
        }
        self
    }

    /// Roughly the bytes of memory that this item keeps alive, for charging to a [`Budget`](crate::Budget).
    /// A buffer is left out, since it is charged separately.
    pub fn weight(&self) -> usize {
        let held = if self.source.is_some() { Self::OVERHEAD } else { self.data.len() };
        Self::OVERHEAD + held + self.name().len()
    }

    /// The [weight](Self::weight) of an item with no bytes and no name.
    pub const OVERHEAD: usize = size_of::<Self>() + 40;
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        (self.key(), &self.name, &self.data, self.reference())
            == (other.key(), &other.name, &other.data, other.reference())
    }
}

impl Eq for Item {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unnamed_item_inherits_and_its_own_key_stays() {
        let origin = Item::new("").with_name("origin").with_key(7);
        let inherited = |item: Item| {
            let item = item.inheriting(&origin);
            (item.name().to_owned(), item.key())
        };
        assert_eq!(inherited(Item::new("x")), ("origin".into(), 7));
        assert_eq!(inherited(Item::new("x").with_key(0)), ("origin".into(), 0));
        assert_eq!(inherited(Item::new("x").with_name("own")), ("own".into(), 0));
    }
}
