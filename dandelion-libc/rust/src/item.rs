//! Bytes with a name and a key.

use std::any::type_name;
use std::borrow::Cow;
use std::fmt::Display;
use std::str::{self, FromStr};

use crate::{Error, Result};

/// Bytes with a name and a key. The bytes of an input are never copied, not even by `clone`.
///
/// Make one from bytes or a string with `from`.
#[derive(Clone, Debug, Default)]
pub struct Item {
    pub(crate) name: Cow<'static, str>,
    pub(crate) key: Option<u32>,
    pub(crate) data: Cow<'static, [u8]>,
    /// For errors: the input set that it came in, and its position there.
    pub(crate) origin: Option<(&'static str, usize)>,
}

impl Item {
    /// An item that holds `value` as JSON.
    #[cfg(feature = "serde")]
    pub fn from_serde(value: &(impl serde::Serialize + ?Sized)) -> Result<Self> {
        let json = serde_json::to_vec(value);
        json.map(Self::from).map_err(|error| Error::new(format!("cannot write JSON: {error}")))
    }

    /// The same with a name. An unnamed result of a `for each` is named after the loop's item.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into().into(), ..self }
    }

    /// The same with a key. An unnamed result of a `for each` that has none takes the loop's.
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Its name, which may be empty.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its key, which is 0 unless one was set.
    pub fn key(&self) -> u32 {
        self.key.unwrap_or(0)
    }

    /// Its bytes.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Its bytes, which must be UTF-8.
    pub fn text(&self) -> Result<&str> {
        str::from_utf8(&self.data).map_err(|error| self.is_not("text", error))
    }

    /// Parses its text, less any white space around it.
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        let parsed = self.text()?.trim().parse();
        parsed.map_err(|error| self.is_not(&format!("a valid {}", type_name::<T>()), error))
    }

    /// Reads it as JSON. The value may borrow from it.
    #[cfg(feature = "serde")]
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.data).map_err(|error| self.is_not("the expected JSON", error))
    }

    fn is_not(&self, expected: &str, reason: impl Display) -> Error {
        let subject = match (self.origin, self.name()) {
            (None, _) => "the item".into(),
            (Some((set, position)), "") => format!("item {position} of the input `{set}`"),
            (Some((set, _)), name) => format!("item `{name}` of the input `{set}`"),
        };
        Error::new(format!("{subject} is not {expected}: {reason}"))
    }
}

impl From<Vec<u8>> for Item {
    fn from(data: Vec<u8>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }
}

impl From<&[u8]> for Item {
    fn from(data: &[u8]) -> Self {
        data.to_vec().into()
    }
}

impl<const N: usize> From<&[u8; N]> for Item {
    fn from(data: &[u8; N]) -> Self {
        data.to_vec().into()
    }
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<&String> for Item {
    fn from(text: &String) -> Self {
        text.as_bytes().into()
    }
}

impl From<&str> for Item {
    fn from(text: &str) -> Self {
        text.as_bytes().into()
    }
}

impl From<&Item> for Item {
    fn from(item: &Item) -> Self {
        item.clone()
    }
}
