//! The input sets: as files, as standard input, and item by item. Their bytes stay where they are.

use super::guest::{Guest, narrow};
use super::meter::Buffer;
use super::names::{escape, file_name};
use super::tree::{Body, IN, Id};
use super::{Answer, End, Errno, System};
use crate::Join;

/// How far standard input has been read.
#[derive(Default)]
pub struct Position {
    item: usize,
    offset: usize,
}

impl System {
    /// Creates the files in an input's folder, the first time that it is used.
    pub(super) fn fill_input(&mut self, id: Id) -> Result<(), End> {
        let Some(set) = self.tree.folder_mut(id).and_then(|folder| folder.input.take()) else {
            return Ok(());
        };
        for (position, item) in self.inputs[set].clone().iter().enumerate() {
            let is_taken = |name: &str| self.tree.get(id, name.as_bytes()).is_some();
            let name = file_name(&escape(item.name()), position, is_taken);
            self.provide(id, name.as_bytes(), Body::Fixed(item.data().clone()), true)?;
        }
        Ok(())
    }

    pub(super) fn fill_index(&mut self, id: Id) -> Result<(), End> {
        let Body::Index(set) = self.tree[id].body else { return Ok(()) };
        let (name, mut index) = (self.module.interface.inputs[set].clone(), Buffer::default());
        let Some(folder) = self.tree.get(IN, name.as_bytes()) else { return Ok(()) };
        self.fill_input(folder)?;
        let files = self.tree.folder(folder).into_iter().flat_map(|it| it.entries.values());
        for ((file, _), item) in files.zip(&self.inputs[set]) {
            let file = String::from_utf8_lossy(file);
            let line = format!("/in/{name}/{file}\t{}\t{}\n", item.key(), escape(item.name()));
            let written = index.write(index.bytes.len(), line.as_bytes(), &mut self.meter);
            written.map_err(|_| End::OutOfMemory)?;
        }
        self.tree[id].body = Body::Fixed(index.finish(&mut self.meter)?.into());
        Ok(())
    }

    pub(super) fn read_stdin(&mut self, buffer: &mut [u8]) -> Result<usize, End> {
        let Some(set) = self.module.stdin.filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let (set, join) = (&self.inputs[set], self.module.interface.join);
        if set.len() > 1 && join.is_none() {
            return Err(End::StdinItems);
        }
        let mut done = 0;
        while let Some(item) = set.get(self.stdin.item).filter(|_| done < buffer.len()) {
            let rest = &item.data()[self.stdin.offset..];
            let len = rest.len().min(buffer.len() - done);
            buffer[done..][..len].copy_from_slice(&rest[..len]);
            done += len;
            self.stdin.offset += len;
            let needs_newline = join == Some(Join::Lines) && !item.data().ends_with(b"\n");
            if len < rest.len() || needs_newline && done == buffer.len() {
                break;
            } else if needs_newline {
                buffer[done] = b'\n';
                done += 1;
            }
            self.stdin = Position { item: self.stdin.item + 1, offset: 0 };
        }
        Ok(done)
    }

    fn item(&self, set: u32, index: u32) -> Result<&dandelion_data::Item, Errno> {
        self.inputs.get(set as usize).and_then(|set| set.get(index as usize)).ok_or(Errno::Invalid)
    }

    fn set_names(&self, is_output: u32) -> &[String] {
        let interface = &self.module.interface;
        if is_output == 0 { &interface.inputs } else { &interface.outputs }
    }

    pub(super) fn set_count(&mut self, guest: &mut Guest, is_output: u32, count: u32) -> Answer {
        guest.put_size(count, self.set_names(is_output).len())
    }

    /// The name ends in a NUL, and needs room for 256 bytes at most.
    pub(super) fn set_name(&mut self, guest: &mut Guest, side: u32, set: u32, to: u32) -> Answer {
        let name = self.set_names(side).get(set as usize).ok_or(Errno::Invalid)?;
        guest.put(to, &[name.as_bytes(), &[0]].concat())
    }

    pub(super) fn item_count(&mut self, guest: &mut Guest, set: u32, count: u32) -> Answer {
        guest.put_size(count, self.inputs.get(set as usize).ok_or(Errno::Invalid)?.len())
    }

    /// Fills in a `dandelion_item`, with null pointers.
    pub(super) fn item_sizes(
        &mut self,
        guest: &mut Guest,
        set: u32,
        index: u32,
        to: u32,
    ) -> Answer {
        let item = self.item(set, index)?;
        let fields = [0, narrow(item.name().len()), 0, narrow(item.data().len()), item.key()];
        guest.put(to, fields.map(u32::to_le_bytes).as_flattened())
    }

    pub(super) fn item_copy(
        &mut self,
        guest: &mut Guest,
        set: u32,
        index: u32,
        name: u32,
        data: u32,
    ) -> Answer {
        let item = self.item(set, index)?;
        guest.put(name, item.name().as_bytes())?;
        guest.put(data, item.data())
    }
}
