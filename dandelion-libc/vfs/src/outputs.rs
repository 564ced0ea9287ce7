//! What becomes the output sets: the files under `/out`, and standard output.

use alloc::vec::Vec;

use crate::buffer::Buffer;
use crate::error::{End, Errno, Error};
use crate::flags::{S_IFMT, S_IFREG};
use crate::host::{Host, Side, demand};
use crate::names::{item_name, natural_order, set_and_key};
use crate::node::{Body, Name, NodeId};
use crate::{MAX_NAME, Vfs};

/// An output item.
#[derive(Debug)]
pub struct Output<'a> {
    /// Its set.
    pub set: usize,
    /// Its name, in UTF-8. That of standard output is empty.
    pub name: Vec<u8>,
    /// Its key. Standard output has none.
    pub key: Option<u32>,
    /// Its bytes.
    pub contents: Contents<'a>,
}

/// The bytes of an output item.
#[derive(Debug)]
pub enum Contents<'a> {
    /// The file's own buffer, whose whole capacity has been metered.
    Moved(Vec<u8>),
    /// The buffer of a file that a later item has too. The last such item gets this very buffer, moved.
    Borrowed(&'a [u8]),
    /// An input item, which a symbolic link leads to.
    Input {
        /// Its set.
        set: usize,
        /// Its position there.
        index: usize,
    },
}

/// A file that is to become an item.
struct Pending {
    set: usize,
    key: u32,
    name: Vec<u8>,
    node: NodeId,
}

impl<H: Host> Vfs<H> {
    /// Without an output of that name, what is printed is kept with standard error.
    pub(crate) fn write_stdout(&mut self, data: &[u8]) -> Result<(), Errno> {
        if self.output.stdout.bytes.is_empty() && self.host.stdout_set().is_none() {
            self.host.log(data);
            return Ok(());
        }
        self.output.stdout.append(data, &mut self.host)?;
        self.host.note_printed(&self.output.stdout.bytes);
        Ok(())
    }

    /// What standard output holds so far.
    pub fn printed(&self) -> &[u8] {
        &self.output.stdout.bytes
    }

    /// Says that the program has filled a set directly. The host keeps such items, and puts them before the
    /// gathered ones. If the set is `stdout`, what the program prints goes to standard error.
    pub fn mark_filled(&mut self, set: usize) {
        self.output.is_stdout_filled |= self.host.stdout_set() == Some(set);
    }

    /// The set and key that `/out/name` stands for.
    pub(crate) fn output_folder(&self, name: &[u8]) -> Option<(usize, u32)> {
        let (set, key) = set_and_key(name)?;
        Some((self.host.find_set(Side::Output, set)?, key))
    }

    /// Ends the call: gives `sink` the files under `/out`, by set, key and name, and then standard output.
    /// It fails if a lack of memory has left one of them incomplete.
    pub fn gather_outputs(
        &mut self,
        mut sink: impl FnMut(&mut H, Output<'_>) -> Result<(), End>,
    ) -> Result<(), End> {
        if self.output.is_incomplete || self.output.stdout.is_incomplete {
            return Err(End::OutOfMemory);
        } else if self.output.has_files {
            self.gather_files(&mut sink)?;
        }
        let printed = core::mem::take(&mut self.output.stdout.bytes);
        if let Some(set) = self.host.stdout_set().filter(|_| !self.output.is_stdout_filled) {
            let contents = Contents::Moved(printed);
            return sink(&mut self.host, Output { set, name: Vec::new(), key: None, contents });
        }
        // The program has filled that set itself, so what it printed was for its author.
        if !printed.is_empty() {
            self.host.log(&printed);
            self.host.note_printed(&[]);
        }
        Ok(())
    }

    #[inline(never)]
    fn gather_files(
        &mut self,
        sink: &mut impl FnMut(&mut H, Output<'_>) -> Result<(), End>,
    ) -> Result<(), End> {
        let mut files = self.find_files()?;
        files.sort_unstable_by(|a, b| {
            (a.set, a.key).cmp(&(b.set, b.key)).then_with(|| natural_order(&a.name, &b.name))
        });
        // From here on, `opens` counts the items that a file has yet to become.
        files.iter().for_each(|file| self.tree[file.node].opens = 0);
        files.iter().for_each(|file| self.tree[file.node].opens += 1);
        for Pending { set, key, name, node } in files {
            self.mark_filled(set);
            self.load(node)?;
            let node = &mut self.tree[node];
            node.opens -= 1;
            let contents = match &mut node.body {
                &mut Body::Input { set, index } => Contents::Input { set, index },
                Body::File(buffer) if buffer.is_incomplete => return Err(End::OutOfMemory),
                Body::File(buffer) if node.opens > 0 => Contents::Borrowed(&buffer.bytes),
                Body::File(buffer) => Contents::Moved(core::mem::take(&mut buffer.bytes)),
                _ => continue,
            };
            sink(&mut self.host, Output { set, name, key: Some(key), contents })?;
        }
        Ok(())
    }

    /// Brings a file of the function's own into memory, since no output can lie in an archive.
    fn load(&mut self, id: NodeId) -> Result<(), End> {
        let size = self.size(id)?;
        if matches!(self.tree[id].body, Body::Archived { .. } | Body::Binary) {
            let mut buffer = Buffer::new();
            buffer.resize(size, &mut self.host).map_err(|_| End::OutOfMemory)?;
            self.read_node(id, 0, &mut buffer.bytes).map_err(|_| End::Unreadable)?;
            self.tree[id].body = Body::File(buffer);
        }
        Ok(())
    }

    /// The first entry of `folder` after the one with this `order`.
    fn entry_after(&self, folder: NodeId, order: u64) -> Option<(u64, Name, NodeId)> {
        let (order, (name, id)) = self.tree[folder].folder()?.entries.range(order + 1..).next()?;
        Some((*order, name.clone(), *id))
    }

    fn find_files(&mut self) -> Result<Vec<Pending>, End> {
        let (mut files, mut path, mut last_top) = (Vec::new(), Vec::new(), 0);
        while let Some((order, top_name, top)) = self.entry_after(NodeId::OUT, last_top) {
            last_top = order;
            let Some((set, key)) = self.output_folder(&top_name) else { continue };
            // Each open folder, the length of its path, and the last entry that was visited.
            let mut stack = alloc::vec![(top, 0, 0)];
            while let Some((folder, len, last)) = stack.pop() {
                let Some((order, name, id)) = self.entry_after(folder, last) else { continue };
                stack.push((folder, len, order));
                path.truncate(len);
                path.extend_from_slice(&name);
                if self.tree[id].is_folder() {
                    path.push(b'/');
                    stack.push((id, path.len(), 0));
                } else if let Some(node) = self.regular_file(folder, &name, id)? {
                    let name = item_name(&path);
                    demand(&mut self.host, size_of::<Pending>() + name.len())?;
                    files.push(Pending { set, key, name, node });
                } else {
                    self.report_lost(&top_name, &path);
                }
            }
        }
        Ok(files)
    }

    /// The regular file that an entry is, or leads to.
    fn regular_file(
        &mut self,
        folder: NodeId,
        name: &[u8],
        mut id: NodeId,
    ) -> Result<Option<NodeId>, End> {
        if !H::IS_CONFINED && matches!(self.tree[id].body, Body::Link(_)) {
            id = match self.lookup(folder, name, true) {
                Ok(id) => id,
                Err(Error::Errno(_)) => return Ok(None),
                Err(Error::End(end)) => return Err(end),
            };
        }
        Ok((self.tree[id].mode & S_IFMT == S_IFREG && self.special(id).is_none()).then_some(id))
    }

    fn report_lost(&mut self, top: &[u8], path: &[u8]) {
        let (cut, shown) = path.split_at(path.len().saturating_sub(MAX_NAME));
        let gap: &[u8] = if cut.is_empty() { b"/" } else { b"/..." };
        let why = b" is not an output, because it is not a regular file; copy a file there\n";
        self.host.log(&[b"dandelion: /out/", top, gap, shown, why].concat());
    }
}
