//! Objects as JSON, and how a request names one as an input.

use std::ops::Range;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use dandelion_data::wording::tamed;
use dandelion_data::{InvalidId, Item, Object, ObjectId, Unloadable};
use dandelion_dispatcher::ObjectInfo;
use serde::{Deserialize, Serialize};

/// The media type of a form's part that holds an object's id, and stands for that object.
pub const OBJECT_TYPE: &str = "application/vnd.dandelion.object";

/// The reply to an upload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoredView {
    /// The BLAKE3 hash of its bytes, in hex.
    pub id: String,
    /// Its size in bytes.
    pub size: usize,
}

/// An object in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ObjectView {
    /// The BLAKE3 hash of its bytes, in hex.
    pub id: String,
    /// Its size in bytes.
    pub size: usize,
    /// Whether it is pinned.
    pub pinned: bool,
    /// When it was last stored or used, in seconds since 1970.
    pub used: u64,
}

/// The reply to `GET /v1/objects`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ObjectPage {
    /// The objects, in the order of their ids.
    pub objects: Vec<ObjectView>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

/// The reply to `POST /v1/objects/verify`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VerifiedView {
    /// How many objects were checked.
    pub checked: usize,
    /// Those of them that are damaged.
    pub damaged: Vec<DamageView>,
    /// The `after` to go on with, unless that was all.
    pub next: Option<String>,
}

/// A damaged object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DamageView {
    /// Its id.
    pub id: String,
    /// What is wrong with it, and the fix.
    pub detail: String,
}

/// The reply to `POST /v1/objects/gc`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CollectedView {
    /// How many objects were removed, or would be.
    pub removed: usize,
    /// How many bytes those had.
    pub bytes: usize,
    /// How many are left.
    pub kept: usize,
}

impl From<ObjectInfo> for ObjectView {
    fn from(ObjectInfo { id, size, is_pinned, used, .. }: ObjectInfo) -> Self {
        let used = used.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        Self { id: id.to_string(), size, pinned: is_pinned, used }
    }
}

/// A placeholder for an object that a request has named, until the route has looked it up.
#[derive(Debug)]
struct Named(ObjectId);

impl Object for Named {
    fn id(&self) -> ObjectId {
        self.0
    }

    fn size(&self) -> usize {
        0
    }

    fn cached(&self, _: Range<usize>) -> Option<Item> {
        None
    }

    fn load(&self, _: Range<usize>) -> Result<Item, Unloadable> {
        Err(Unloadable::Missing(format!("the object {} has not been looked up", self.0)))
    }
}

/// An item that stands for the object with the id in `text`.
pub(crate) fn named_object(text: &str) -> Result<Item, String> {
    parse_id(text.trim()).map(|id| Item::of_object(Arc::new(Named(id))))
}

/// Reads an object's id. The error explains the format.
pub fn parse_id(text: &str) -> Result<ObjectId, String> {
    text.parse().map_err(|rule: InvalidId| format!("`{}` is not an id: {rule}", tamed(text)))
}
