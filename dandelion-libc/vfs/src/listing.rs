//! Lists a folder: the dots, then what the archives hold, and then all else in the order of its arrival.
//!
//! A cookie counts through the three in turn, so it stays valid when entries are removed. Archived entries
//! are listed straight from their tables, which takes no memory.

use crate::Vfs;
use crate::error::{Errno, Result};
use crate::flags::{S_IFDIR, S_IFMT};
use crate::host::Host;
use crate::open::OpenFile;
use crate::tree::ARCHIVED;

const DOTS: u64 = 2;

/// An entry of a folder.
#[derive(Clone, Copy, Debug)]
pub struct DirEntry<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its inode number.
    pub number: u64,
    /// The bits `S_IFMT` of its mode.
    pub kind: u32,
    /// The cookie after it: the [position](OpenFile::position) from which a listing goes on.
    pub next: u64,
}

impl<H: Host> Vfs<H> {
    /// Offers the entries from the folder's position on, and moves past each one that `accept` takes. It
    /// stops at the first that is refused. What has arrived since position 0 was listed is left out, or a
    /// loop that renames or copies each entry would never end.
    pub fn list(
        &mut self,
        file: &mut OpenFile,
        mut accept: impl FnMut(DirEntry<'_>) -> bool,
    ) -> Result {
        if !file.is_readable() {
            return Err(Errno::EBADF.into());
        }
        self.build_tree()?;
        self.fill_input(file.node)?;
        let (tree, node) = (&self.tree, &self.tree[file.node]);
        let folder = node.folder().ok_or(Errno::ENOTDIR)?;
        if node.links == 0 {
            return Ok(());
        } else if file.position == 0 || file.newest == 0 {
            file.newest = tree.serial;
        }
        let (start, newest) = (file.position, file.newest);

        let dots = [(&b"."[..], node.number, 1), (b"..", tree[node.parent].number, DOTS)];
        let dots = dots.map(|(name, number, next)| DirEntry { name, number, kind: S_IFDIR, next });
        let dots = dots.into_iter().filter(|dot| dot.next > start);

        let first = start.saturating_sub(DOTS).try_into().unwrap_or(usize::MAX);
        let next = |position| folder.layers.next(position, &self.host);
        let archived = core::iter::successors(next(first), |&(_, _, after)| next(after))
            .filter(|(name, ..)| folder.names.get(*name).is_none_or(|it| it.0 == ARCHIVED))
            .map(|(name, found, after)| DirEntry {
                name,
                number: found.number(),
                kind: found.mode() & S_IFMT,
                next: DOTS + after as u64,
            });

        let base = DOTS + folder.layers.positions() as u64;
        let others = (folder.entries.range(start.saturating_sub(base)..))
            .take_while(|&(&order, _)| order <= newest)
            .map(|(order, (name, id))| DirEntry {
                name,
                number: tree[*id].number,
                kind: tree[*id].mode & S_IFMT,
                next: base + order + 1,
            });

        for entry in dots.chain(archived).chain(others).take_while(|&entry| accept(entry)) {
            file.position = entry.next;
        }
        Ok(())
    }
}
