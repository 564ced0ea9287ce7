//! A row for each object, in the order of their ids, and the sum of what they take.

use std::sync::Arc;

use dandelion_data::ObjectId;

use super::folder::Folder;
use super::replicated::Commons;
use super::table::{Rows, Table};
use crate::StoreError;
use crate::database::Growth;
use crate::state::ObjectChange;

#[derive(Debug)]
pub(super) enum Index {
    Own(Table),
    Shared(Arc<Commons>),
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Row {
    pub size: usize,
    pub used: u64,
    pub is_pinned: bool,
}

impl Index {
    pub fn open(folder: &Folder) -> Result<Self, StoreError> {
        match &folder.commons {
            Some(commons) => Ok(Self::Shared(commons.clone())),
            None => Table::open(&folder.root).map(Self::Own),
        }
    }

    pub fn get(&mut self, id: ObjectId) -> Result<Option<Row>, StoreError> {
        match self {
            Self::Own(own) => own.get(id),
            Self::Shared(commons) => commons.get(id),
        }
    }

    pub fn page(&mut self, after: Option<ObjectId>, limit: usize) -> Result<Rows, StoreError> {
        match self {
            Self::Own(own) => own.page(after, limit),
            Self::Shared(commons) => commons.page(after, limit),
        }
    }

    /// What the objects take. Those of a cluster are counted with its state.
    pub fn bytes(&mut self) -> Result<usize, StoreError> {
        let Self::Own(own) = self else { return Ok(0) };
        own.bytes()
    }

    /// Sets or removes rows, all or nothing, and returns [`Self::bytes`] once that is on disk. Other
    /// workers may be changing them too, so a cluster is told only `what` has happened to each.
    pub fn commit(
        &mut self,
        changes: &[(ObjectId, Option<Row>)],
        what: impl Fn(ObjectId, Row) -> ObjectChange,
    ) -> Result<usize, StoreError> {
        let mut each = changes.iter().map(|&(id, row)| (id, what(id, row.unwrap_or_default())));
        match self {
            Self::Own(own) => {
                let frees = each.all(|(_, it)| {
                    matches!(it, ObjectChange::Remove(_) | ObjectChange::Pin(false))
                });
                own.commit(changes, if frees { Growth::Frees } else { Growth::Adds })
            }
            Self::Shared(commons) => commons.commit(each).map(|()| 0),
        }
    }
}
