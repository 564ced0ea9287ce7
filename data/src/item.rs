//! One named, keyed, immutable run of bytes.

use std::sync::Arc;

use bytes::Bytes;

/// Bytes with a name (may be empty) and a key (0 unless set). Cloning copies no bytes.
#[derive(Clone, Debug, Default)]
pub struct Item {
    data: Bytes,
    name: Option<Arc<str>>,
    /// `None` reads as 0, but lets the result of a loop take its item's key.
    key: Option<u32>,
}

impl Item {
    /// An unnamed item with no key of its own.
    pub fn new(data: impl Into<Bytes>) -> Self {
        Self { data: data.into(), name: None, key: None }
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

    /// The bytes.
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// The name, empty if there is none.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    /// The key.
    pub fn key(&self) -> u32 {
        self.key.unwrap_or(0)
    }

    /// If unnamed, takes the name of `origin`, and its key too unless one was set.
    #[doc(hidden)]
    #[must_use]
    pub fn inheriting(mut self, origin: &Item) -> Self {
        if self.name.is_none() {
            self.name.clone_from(&origin.name);
            self.key = self.key.or(origin.key);
        }
        self
    }

    /// Roughly the memory that this item keeps alive, bookkeeping included.
    #[doc(hidden)]
    pub fn weight(&self) -> usize {
        Self::OVERHEAD + self.data.len() + self.name().len()
    }

    /// What an item with no bytes and no name weighs.
    #[doc(hidden)]
    pub const OVERHEAD: usize = size_of::<Self>() + 40;
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key() && self.name == other.name && self.data == other.data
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
