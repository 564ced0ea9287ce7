//! Turns a call's outputs into items.

use dandelion_abi::{Data, ItemRef, Sink};
use dandelion_buffers::copy_of;
use dandelion_data::{Item, LARGE, Outputs, Set};
use smallvec::SmallVec;

use crate::Failure;
use crate::file_table::FileTable;

/// Why outputs were not collected: a failure, or `None` if they exceed the limit on copying.
pub(crate) type Uncollected = Option<Box<Failure>>;

/// The room that a gathered item starts out with.
const GATHERED: usize = 64 << 10;

/// Shares the outputs that lie in the file table, and copies the rest.
pub(crate) struct Collector<'a> {
    files: &'a mut FileTable,
    outputs: Outputs,
    /// Most sets are one item, which then takes a single allocation.
    items: SmallVec<[Item; 1]>,
    /// The weight that it may still copy.
    room: Result<usize, Uncollected>,
}

impl<'a> Collector<'a> {
    pub fn new(files: &'a mut FileTable, max_weight: usize) -> Self {
        Self { files, outputs: Outputs::new(), items: SmallVec::new(), room: Ok(max_weight) }
    }

    pub fn finish(self) -> Result<Outputs, Uncollected> {
        self.room.map(|_| self.outputs)
    }

    fn take(
        &mut self,
        ItemRef { name, key, data }: ItemRef<'_>,
        room: usize,
    ) -> Result<usize, Uncollected> {
        let copied = if let Data::Here(bytes) = data { bytes.len() } else { 0 };
        let room = room.checked_sub(Item::OVERHEAD + name.len() + copied).ok_or(None)?;
        let item = match (data, self.files.buffers()) {
            (Data::Shared { number, start, len }, _) => self.files.part(number, start, len)?,
            (Data::Here(bytes), Some(buffers)) if bytes.len() >= LARGE => {
                buffers.copy_of(bytes).map_err(Failure::no_room)?
            }
            (Data::Here(bytes), _) => Item::new(copy_of(bytes)),
        };
        let item = key.into_iter().fold(item, Item::with_key);
        self.items.push(if name.is_empty() {
            item
        } else {
            item.with_name(&String::from_utf8_lossy(name))
        });
        Ok(room)
    }
}

impl Sink for Collector<'_> {
    // The count is untrusted, so nothing is reserved for it.
    fn begin_set(&mut self, _: usize) {}

    fn item(&mut self, item: ItemRef<'_>) {
        if let Ok(room) = self.room {
            self.room = self.take(item, room);
        }
    }

    fn end_set(&mut self) {
        let set = match self.items.len() {
            0 | 1 => self.items.pop().map(Set::from).unwrap_or_default(),
            _ => std::mem::take(&mut self.items).into_vec().into(),
        };
        self.outputs.push(set);
    }

    fn gathered_set(&mut self, fill: impl FnOnce(&mut dyn FnMut(&[u8]))) {
        let (room, mut bytes) = (*self.room.as_ref().unwrap_or(&0), Vec::with_capacity(GATHERED));
        // Once it is over the limit, `item` refuses it.
        fill(&mut |piece| bytes.extend_from_slice(if bytes.len() <= room { piece } else { &[] }));
        self.item(ItemRef { name: &[], key: None, data: Data::Here(&bytes) });
        self.end_set();
    }
}
