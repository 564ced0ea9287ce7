//! `renameat2`. Its checks come in Linux's order, so that a call with two faults gets the same error.

use crate::Vfs;
use crate::error::{Errno, Result};
use crate::flags::W_OK;
use crate::host::Host;
use crate::node::NodeId;
use crate::resolve::{Follow, Missing, Place};

/// What a rename does with a file that has the new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rename {
    /// It replaces it.
    Replace,
    /// It fails, as with `RENAME_NOREPLACE`.
    NoReplace,
    /// It gives it the old name, as with `RENAME_EXCHANGE`.
    Exchange,
}

impl<H: Host> Vfs<H> {
    /// `renameat2`. Each path comes with the folder where it starts.
    pub fn rename(&mut self, from: (NodeId, &[u8]), to: (NodeId, &[u8]), how: Rename) -> Result {
        let source = self.resolve(from.0, from.1, Follow::Never, Missing::Fail)?;
        let missing = if source.found.is_some() { Missing::MakeOutput } else { Missing::Fail };
        let target = self.resolve(to.0, to.1, Follow::Never, missing)?;
        let id = self.check_names(&source, &target, how)?;
        if target.found == Some(id) {
            return Ok(());
        }
        let is_folder = self.tree[id].is_folder();
        self.check_departure(source.folder, id, is_folder)?;
        let result = match target.found {
            Some(other) if how == Rename::Exchange => {
                self.check_departure(target.folder, other, self.tree[other].is_folder())?;
                self.check_move(id, &source, &target)?;
                self.check_move(other, &target, &source)?;
                self.tree.exchange(source.entry(), target.entry());
                self.tree[other].mark_changed(self.host.now());
                self.note_arrival(source.folder, Ok(()))?;
                Ok(())
            }
            other => {
                other.map_or(Ok(()), |it| self.check_departure(target.folder, it, is_folder))?;
                self.check_move(id, &source, &target)?;
                other.map_or(Ok(()), |it| self.check_empty(it))?;
                self.tree.rename(source.entry(), target.entry(), &mut self.host)
            }
        };
        self.note_arrival(target.folder, result)?;
        let now = self.host.now();
        self.tree[id].mark_changed(now);
        self.tree[source.folder].mark_modified(now);
        Ok(())
    }

    /// Returns the node that is to move.
    fn check_names(&self, source: &Place, target: &Place, how: Rename) -> Result<NodeId, Errno> {
        if !source.is_entry() || !target.is_entry() && how != Rename::NoReplace {
            return Err(Errno::EBUSY);
        } else if !target.is_entry() {
            return Err(Errno::EEXIST);
        }
        let id = source.found.ok_or(Errno::ENOENT)?;
        let at_target = match (how, target.found) {
            (Rename::NoReplace, Some(_)) => return Err(Errno::EEXIST),
            (Rename::Exchange, other) => other.ok_or(Errno::ENOENT)?,
            _ => id,
        };
        let is_folder = |id| self.tree[id].is_folder();
        let holds = |top, place: &Place| is_folder(top) && self.tree.is_within(place.folder, top);
        if source.ends_in_slash && !is_folder(id) || target.ends_in_slash && !is_folder(at_target) {
            Err(Errno::ENOTDIR)
        } else if holds(id, target) {
            Err(Errno::EINVAL)
        } else if target.found.is_some_and(|other| holds(other, source)) {
            Err(if how == Rename::Exchange { Errno::EINVAL } else { Errno::ENOTEMPTY })
        } else {
            Ok(id)
        }
    }

    fn check_move(&mut self, id: NodeId, from: &Place, to: &Place) -> Result<(), Errno> {
        self.check_arrival(to, self.tree[id].mode)?;
        match self.tree[id].folder() {
            // A program then copies it, as it would from another file system.
            Some(folder) if folder.is_fixed => Err(Errno::EXDEV),
            // Its `..` changes.
            Some(_) if from.folder != to.folder => self.tree[id].permit(W_OK),
            _ => Ok(()),
        }
    }
}
