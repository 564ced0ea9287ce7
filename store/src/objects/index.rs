//! The index of objects, sorted by id. A single worker keeps it in redb, and a cluster in its
//! replicated state.

use std::sync::Arc;

use dandelion_data::ObjectId;

use super::folder::Folder;
use super::replicated::ReplicatedObjects;
use super::table::{Rows, Table};
use crate::database::Growth;
use crate::error::StoreError;
use crate::state::ObjectChange;

#[derive(Debug)]
pub(super) enum Index {
    Local(Table),
    Replicated(Arc<ReplicatedObjects>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Row {
    pub size: usize,
    pub used: u64,
    pub is_pinned: bool,
}

impl Index {
    pub fn open(folder: &Folder) -> Result<Self, StoreError> {
        match &folder.replicated {
            Some(replicated) => Ok(Self::Replicated(replicated.clone())),
            None => Table::open(&folder.root).map(Self::Local),
        }
    }

    pub fn get(&mut self, id: ObjectId) -> Result<Option<Row>, StoreError> {
        match self {
            Self::Local(local) => local.get(id),
            Self::Replicated(replicated) => replicated.get(id),
        }
    }

    pub fn page(&mut self, after: Option<ObjectId>, limit: usize) -> Result<Rows, StoreError> {
        match self {
            Self::Local(local) => local.page(after, limit),
            Self::Replicated(replicated) => replicated.page(after, limit),
        }
    }

    /// The bytes that the objects are charged. A cluster's objects are charged with its state, so
    /// this is then 0.
    pub fn bytes(&mut self) -> Result<usize, StoreError> {
        let Self::Local(local) = self else { return Ok(0) };
        local.bytes()
    }

    /// Atomically and durably sets or removes rows, and returns [`Self::bytes`]. Other workers may
    /// be changing the same rows, so a cluster is sent the operation that `what` returns, and not
    /// the whole row.
    pub fn commit(
        &mut self,
        changes: &[(ObjectId, Option<Row>)],
        what: impl Fn(ObjectId, Row) -> ObjectChange,
    ) -> Result<usize, StoreError> {
        let mut each = changes.iter().map(|&(id, row)| (id, what(id, row.unwrap_or_default())));
        match self {
            Self::Local(local) => {
                let frees = each.all(|(_, it)| {
                    matches!(it, ObjectChange::Remove(_) | ObjectChange::Pin(false))
                });
                local.commit(changes, if frees { Growth::Frees } else { Growth::Adds })
            }
            Self::Replicated(replicated) => replicated.commit(each).map(|()| 0),
        }
    }
}
