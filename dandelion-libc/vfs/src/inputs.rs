//! The input sets, as files and as standard input. Their bytes stay where the host has them.

use alloc::vec::Vec;

use crate::Vfs;
use crate::buffer::Buffer;
use crate::error::End;
use crate::flags::S_IFREG;
use crate::host::{Host, Join, Side};
use crate::names::{escape, file_name, push_number};
use crate::node::{Body, Node, NodeId};
use crate::streams::Position;

impl<H: Host> Vfs<H> {
    /// Creates the files in an input's folder, the first time that it is looked into.
    pub(crate) fn fill_input(&mut self, id: NodeId) -> Result<(), End> {
        let Some(set) = self.tree[id].folder().and_then(|it| it.input) else { return Ok(()) };
        self.host.await_inputs();
        self.tree[id].folder_mut().into_iter().for_each(|folder| folder.input = None);
        for index in 0..self.host.item_count(set) {
            let is_taken = |name: &[u8]| self.tree.get(id, name).is_some();
            let name = file_name(self.host.item(set, index).name, index, is_taken);
            let node = Node::read_only(Body::Input { set, index }, S_IFREG | 0o444);
            self.tree.demand(id, &name, node, &mut self.host)?;
        }
        Ok(())
    }

    /// Writes an index file, the first time that it is read or sized.
    pub(crate) fn fill_index(&mut self, id: NodeId) -> Result<(), End> {
        let Body::Index(set) = self.tree[id].body else { return Ok(()) };
        let name = self.host.set_name(Side::Input, set);
        let Some(folder) = self.tree.get(NodeId::IN, name) else { return Ok(()) };
        let prefix = [b"/in/", name, b"/"].concat();
        self.fill_input(folder)?;
        let (mut text, mut line) = (Buffer::new(), Vec::new());
        for (name, file) in self.tree[folder].folder().iter().flat_map(|it| it.entries.values()) {
            let Body::Input { set, index } = self.tree[*file].body else { continue };
            let item = self.host.item(set, index);
            line.clear();
            line.extend(prefix.iter().chain(&**name).chain(b"\t"));
            push_number(&mut line, item.key as usize);
            line.push(b'\t');
            line.extend(escape(item.name));
            line.push(b'\n');
            text.append(&line, &mut self.host).map_err(|_| End::OutOfMemory)?;
        }
        self.tree[id].body = Body::File(text);
        Ok(())
    }

    pub(crate) fn read_stdin(&mut self, buffer: &mut [u8]) -> Result<usize, End> {
        let Some(set) = self.host.stdin_set().filter(|_| !buffer.is_empty()) else { return Ok(0) };
        self.host.await_inputs();
        let (count, join) = (self.host.item_count(set), self.host.join());
        if count > 1 && join.is_none() {
            return Err(End::StdinItems);
        }
        let mut done = 0;
        while self.stdin.item < count && done < buffer.len() {
            let data = self.host.item(set, self.stdin.item).data;
            let rest = data.get(self.stdin.offset..).unwrap_or_default();
            let len = rest.len().min(buffer.len() - done);
            buffer[done..][..len].copy_from_slice(&rest[..len]);
            done += len;
            self.stdin.offset += len;
            let needs_newline = join == Some(Join::Lines) && !data.ends_with(b"\n");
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
}
