//! Log books, JSON objects and queues as JSON.
#![expect(missing_docs, reason = "`docs/guides/state.md` describes each field")]

use base64::Engine;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{BASE64, from_base64};

/// Bytes, as `text` if they are UTF-8, and otherwise as `base64`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Data {
    #[serde(rename = "text")]
    Text(String),
    #[serde(rename = "base64", serialize_with = "write_base64", deserialize_with = "read_base64")]
    Binary(Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordView {
    pub position: u64,
    pub time: String,
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub data: Data,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cached: Option<Data>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    pub records: Vec<RecordView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BookView {
    pub name: String,
    pub first: u64,
    pub tail: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueView {
    pub name: String,
    pub length: u64,
    pub runs: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageView {
    pub receipt: String,
    pub delivery: u32,
    #[serde(flatten)]
    pub data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Messages {
    pub messages: Vec<MessageView>,
}

/// A message that is shown, and not delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueuedView {
    pub position: u64,
    pub time: String,
    pub deliveries: u32,
    pub due: Option<String>,
    pub has_run: bool,
    #[serde(flatten)]
    pub data: Data,
}

/// The reply to redelivering dead letters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Redelivered {
    pub positions: Vec<u64>,
}

/// The reply to appending a record or pushing a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    pub position: u64,
}

/// The reply to trimming a book.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trimmed {
    pub first: u64,
}

/// Some books, queues, messages or names of JSON objects, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` to go on with, unless these are the last.
    pub next: Option<String>,
}

impl From<&[u8]> for Data {
    fn from(bytes: &[u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary(bytes.into()), |text| Self::Text(text.into()))
    }
}

fn write_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64.encode(bytes))
}

fn read_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    from_base64(String::deserialize(deserializer)?).map_err(de::Error::custom)
}
