//! The stored form of sets and errors, as a durable run's log holds them.

use std::ops::Range;

use dandelion_data::{Bytes, Code, Error, ObjectId};
use serde::{Deserialize, Serialize};

/// The inputs or outputs of a call, in stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSets {
    /// The items of each set.
    pub sets: Vec<Vec<StoredItem>>,
    /// The object that was created to hold the items' bytes, if they were too large to store
    /// inline.
    pub backing_object: Option<[u8; 32]>,
}

/// An item in stored form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredItem {
    /// Its name.
    pub name: String,
    /// Its key, if it has one of its own.
    pub key: Option<u32>,
    /// Its bytes.
    pub content: StoredContent,
}

/// The bytes of an item.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StoredContent {
    /// The bytes themselves, stored inline.
    Bytes(Bytes),
    /// A range of the object with this id.
    Object([u8; 32], Range<usize>),
}

/// An error in stored form, with the fields that users are shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are those of the dispatcher's error")]
pub struct StoredError {
    pub code: String,
    pub detail: String,
    pub function: Option<String>,
    /// The line and the column.
    pub position: Option<(usize, usize)>,
    pub exit_code: Option<i32>,
    pub stderr: Option<String>,
}

impl StoredSets {
    /// Sets of items with no names or keys.
    pub fn of<const N: usize>(sets: [Vec<Bytes>; N]) -> Self {
        let item = |bytes| StoredItem {
            name: String::new(),
            key: None,
            content: StoredContent::Bytes(bytes),
        };
        Self {
            sets: sets.map(|set| set.into_iter().map(item).collect()).into(),
            backing_object: None,
        }
    }

    /// The approximate stored size in bytes.
    pub fn weight(&self) -> usize {
        let size = |content: &StoredContent| {
            if let StoredContent::Bytes(bytes) = content { bytes.len() } else { 48 }
        };
        self.sets.iter().flatten().map(|it| 8 + it.name.len() + size(&it.content)).sum()
    }

    /// The objects that the items refer to, possibly with duplicates.
    pub fn objects(&self) -> impl Iterator<Item = ObjectId> {
        self.sets.iter().flatten().filter_map(|item| match item.content {
            StoredContent::Object(id, _) => Some(ObjectId::from_bytes(id)),
            StoredContent::Bytes(_) => None,
        })
    }
}

impl From<&Error> for StoredError {
    fn from(error: &Error) -> Self {
        Self {
            code: error.code().as_str().into(),
            detail: error.detail().into(),
            function: error.function().map(Into::into),
            position: error.line().zip(error.column()),
            exit_code: error.exit_code(),
            stderr: error.stderr().map(Into::into),
        }
    }
}

impl From<StoredError> for Error {
    fn from(
        StoredError { code, detail, function, position, exit_code, stderr }: StoredError,
    ) -> Self {
        let mut error = Self::new(Code::from_name(&code).unwrap_or(Code::Internal), detail)
            .with_exit_code(exit_code)
            .with_stderr(stderr.unwrap_or_default());
        if let Some(function) = function {
            error = error.of_function(&function);
        }
        if let Some((line, column)) = position {
            error = error.at(line, column);
        }
        error
    }
}
