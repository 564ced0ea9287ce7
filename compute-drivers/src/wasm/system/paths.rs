//! The calls that take a path. As WASI has it, none leads out of the folder that it starts from.

use super::descriptors::{Descriptor, Target};
use super::guest::Guest;
use super::meter::Buffer;
use super::names::MAX_NAME;
use super::numbers::{FOLLOW, open, right};
use super::tree::{Body, Id, OUT};
use super::{Answer, Errno, System};

const MAX_PATH: usize = 4095;
const MAX_LINKS_FOLLOWED: usize = 16;

/// A folder's descriptor, and the address and length of a path from there.
pub type Path = [u32; 3];

/// Where a path leads.
struct Place {
    /// The folder and the name in it, unless the path ends in dots.
    entry: Option<(Id, Vec<u8>)>,
    found: Option<Id>,
    must_be_folder: bool,
}

fn text<'a>(guest: &'a Guest, address: u32, len: u32) -> Answer<&'a [u8]> {
    match guest.get(address, len as usize)? {
        [] => Err(Errno::Missing.into()),
        path if path.len() > MAX_PATH => Err(Errno::NameTooLong.into()),
        path if path.contains(&0) => Err(Errno::Invalid.into()),
        [b'/', ..] => Err(Errno::NotCapable.into()),
        path => Ok(path),
    }
}

impl System {
    /// Where `rights` let it make something, the folder for a key in `/out` appears as soon as the path
    /// leads through it.
    fn resolve(&mut self, guest: &Guest, path: Path, rights: u64, follows: bool) -> Answer<Place> {
        const MAKING: u64 =
            right::CREATE_FILE | right::CREATE_FOLDER | right::RENAME_TARGET | right::LINK_TARGET;
        let [number, address, len] = path;
        let start = self.folder(number, rights)?.0;
        let mut path = text(guest, address, len)?.to_vec();
        let (mut folder, mut at, mut followed) = (start, 0, 0);
        loop {
            let len = path[at..].iter().take_while(|&&byte| byte != b'/').count();
            let (name, rest) = path[at..].split_at(len);
            let slashes = rest.iter().take_while(|&&byte| byte == b'/').count();
            let (is_last, is_dots) = (slashes == rest.len(), matches!(name, b"." | b".."));
            let parent = self.tree.folder(folder).ok_or(Errno::NotFolder)?.parent;
            let mut found = match name {
                _ if self.tree[folder].links == 0 => return Err(Errno::Missing.into()),
                _ if len > MAX_NAME => return Err(Errno::NameTooLong.into()),
                b"." => Some(folder),
                b".." if folder == start => return Err(Errno::NotCapable.into()),
                b".." => parent,
                _ => self.child(folder, name)?,
            };
            if let Some(Body::Link(target)) = found.map(|id| &self.tree[id].body)
                && (follows || !is_last)
            {
                (path, at, followed) = ([target, rest].concat(), 0, followed + 1);
                if followed > MAX_LINKS_FOLLOWED {
                    return Err(Errno::Loop.into());
                }
                continue;
            }
            if is_last {
                let must_be_folder = slashes > 0;
                if must_be_folder && found.is_some_and(|id| self.tree.folder(id).is_none()) {
                    return Err(Errno::NotFolder.into());
                }
                let entry = (!is_dots).then(|| (folder, name.into()));
                return Ok(Place { entry, found, must_be_folder });
            }
            let is_wanted = found.is_none() && folder == OUT && rights & MAKING != 0;
            if is_wanted && self.output_folder(name).is_some() {
                found = Some(self.provide(OUT, name, Body::folder(None, None), false)?);
            }
            (folder, at) = (found.ok_or(Errno::Missing)?, at + len + slashes);
        }
    }

    fn find(&mut self, guest: &Guest, path: Path, rights: u64, flags: u32) -> Answer<Id> {
        Ok(self.resolve(guest, path, rights, flags & FOLLOW != 0)?.found.ok_or(Errno::Missing)?)
    }

    /// `/out` holds only the folders of output sets, so that nothing written there is lost in silence.
    fn check_new<'a>(&mut self, place: &'a Place, is_folder: bool) -> Answer<(Id, &'a [u8])> {
        let (folder, name) = match &place.entry {
            Some((folder, name)) if place.found.is_none() => (*folder, name),
            _ => return Err(Errno::Exists.into()),
        };
        if place.must_be_folder && !is_folder {
            return Err(Errno::Missing.into());
        } else if self.tree[folder].is_read_only {
            return Err(Errno::ReadOnly.into());
        } else if folder == OUT && !(is_folder && self.output_folder(name).is_some()) {
            self.output.log(
                b"dandelion: /out holds only a folder for each of the function's `outputs`, as /out/SET or /out/SET@KEY\n",
            );
            return Err(Errno::Access.into());
        }
        Ok((folder, name))
    }

    /// A symbolic link would not become an item.
    fn check_output(&self, folder: Id, body: &Body) -> Result<(), Errno> {
        let is_lost = matches!(body, Body::Link(_)) && self.tree.is_within(folder, OUT);
        if is_lost { Err(Errno::NotPermitted) } else { Ok(()) }
    }

    /// Records that an output is lost for lack of memory.
    fn made<T>(&mut self, folder: Id, result: Result<T, Errno>) -> Answer<T> {
        self.output.is_incomplete |= result.is_err() && self.tree.is_within(folder, OUT);
        Ok(result?)
    }

    fn create(&mut self, place: &Place, body: Body) -> Answer<Id> {
        let (folder, name) = self.check_new(place, matches!(body, Body::Folder(_)))?;
        self.check_output(folder, &body)?;
        let result = self.tree.add(folder, name, body, false, &mut self.meter);
        self.made(folder, result)
    }

    fn check_movable<'a>(&self, place: &'a Place) -> Result<(Id, &'a [u8], Id), Errno> {
        let id = place.found.ok_or(Errno::Missing)?;
        let (folder, name) = place.entry.as_ref().ok_or(Errno::Busy)?;
        if self.tree[id].is_read_only || self.tree[*folder].is_read_only {
            return Err(Errno::ReadOnly);
        }
        Ok((*folder, name, id))
    }

    fn check_removable<'a>(&self, place: &'a Place, is_folder: bool) -> Answer<(Id, &'a [u8])> {
        let (folder, name, id) = self.check_movable(place)?;
        match (self.tree.folder(id), is_folder) {
            (None, true) => Err(Errno::NotFolder.into()),
            (Some(_), false) => Err(Errno::IsFolder.into()),
            (Some(it), true) if !it.entries.is_empty() || it.app_files.is_some() => {
                Err(Errno::NotEmpty.into())
            }
            _ => Ok((folder, name)),
        }
    }

    /// Returns the new descriptor's number.
    pub(super) fn open(
        &mut self,
        guest: &Guest,
        path: Path,
        [lookup, how, flags]: [u32; 3],
        wanted: u64,
    ) -> Answer<usize> {
        let has = |flag: u32| how & flag != 0;
        let need = |flag, right| if has(flag) { right } else { right::NONE };
        let needed = right::OPEN
            | need(open::CREATE, right::CREATE_FILE)
            | need(open::TRUNCATE, right::PATH_SET_SIZE);
        let is_exclusive = has(open::CREATE) && has(open::EXCLUSIVE);
        let place = self.resolve(guest, path, needed, lookup & FOLLOW != 0 && !is_exclusive)?;
        let (number, inherited) = (self.free_number()?, self.peek(path[0], needed)?.inherited);
        let flags = flags.try_into().map_err(|_| Errno::Invalid)?;
        let id = match place.found {
            _ if has(open::CREATE) && has(open::FOLDER) => return Err(Errno::Invalid.into()),
            Some(_) if is_exclusive => return Err(Errno::Exists.into()),
            Some(id) => id,
            None if !has(open::CREATE) => return Err(Errno::Missing.into()),
            None if place.must_be_folder => return Err(Errno::IsFolder.into()),
            None => self.create(&place, Body::File(Buffer::default()))?,
        };
        let writes = wanted & right::WRITE != 0;
        // Of the rights that it asks for, only those to read and to write are binding.
        let mut rights = right::OF_FILES & (wanted | !(right::READ | right::WRITE));
        let (mut target, node) = (Target::Node(id), &mut self.tree[id]);
        match &mut node.body {
            Body::Link(_) => return Err(Errno::Loop.into()),
            Body::Folder(_) if writes || has(open::CREATE | open::TRUNCATE) => {
                return Err(Errno::IsFolder.into());
            }
            Body::Folder(_) => rights = right::OF_FOLDERS,
            _ if has(open::FOLDER) => return Err(Errno::NotFolder.into()),
            _ if node.is_read_only && (writes || has(open::TRUNCATE)) => {
                return Err(Errno::ReadOnly.into());
            }
            Body::Device(device) => target = Target::Device(*device),
            Body::File(buffer) if has(open::TRUNCATE) => buffer.resize(0, &mut self.meter)?,
            _ => {}
        }
        if !writes && wanted & right::SET_SIZE == 0 {
            rights &= !right::TO_CHANGE;
        }
        self.install(number, Descriptor::new(target, rights & inherited, inherited, flags));
        Ok(number)
    }

    pub(super) fn describe_path(
        &mut self,
        guest: &mut Guest,
        path: Path,
        flags: u32,
        to: u32,
    ) -> Answer {
        let id = self.find(guest, path, right::PATH_STATUS, flags)?;
        self.describe(guest, id, to)
    }

    pub(super) fn set_path_times(
        &mut self,
        guest: &Guest,
        path: Path,
        [lookup, flags]: [u32; 2],
        times: [u64; 2],
    ) -> Answer {
        let id = self.find(guest, path, right::PATH_SET_TIMES, lookup)?;
        self.set_times(id, times, flags)
    }

    pub(super) fn make_folder(&mut self, guest: &Guest, path: Path) -> Answer {
        let place = self.resolve(guest, path, right::CREATE_FOLDER, false)?;
        self.create(&place, Body::folder(None, None)).map(drop)
    }

    pub(super) fn remove(&mut self, guest: &Guest, path: Path, right: u64) -> Answer {
        let place = self.resolve(guest, path, right, false)?;
        let (folder, name) = self.check_removable(&place, right == right::REMOVE_FOLDER)?;
        self.tree.unlink(folder, name, &mut self.meter);
        Ok(())
    }

    pub(super) fn rename(&mut self, guest: &Guest, from: Path, to: Path) -> Answer {
        let source = self.resolve(guest, from, right::RENAME_SOURCE, false)?;
        let (old_folder, old_name, id) = self.check_movable(&source)?;
        let target = self.resolve(guest, to, right::RENAME_TARGET, false)?;
        let is_folder = self.tree.folder(id).is_some();
        let (folder, name) = match target.found {
            _ if target.must_be_folder && !is_folder => return Err(Errno::NotFolder.into()),
            Some(other) if other == id => return Ok(()),
            Some(_) => self.check_removable(&target, is_folder)?,
            None => self.check_new(&target, is_folder)?,
        };
        // The function's own files stay where they are.
        if self.tree.folder(id).is_some_and(|folder| folder.app_files.is_some()) {
            return Err(Errno::OtherDevice.into());
        } else if is_folder && self.tree.is_within(folder, id) {
            return Err(Errno::Invalid.into());
        }
        self.check_output(folder, &self.tree[id].body)?;
        let result = self.tree.link(folder, name, id, &mut self.meter);
        self.made(folder, result)?;
        self.tree.unlink(old_folder, old_name, &mut self.meter);
        Ok(())
    }

    pub(super) fn hard_link(&mut self, guest: &Guest, from: Path, flags: u32, to: Path) -> Answer {
        if flags & FOLLOW != 0 {
            return Err(Errno::Invalid.into());
        }
        let id = self.find(guest, from, right::LINK_SOURCE, 0)?;
        let target = self.resolve(guest, to, right::LINK_TARGET, false)?;
        let (folder, name) = self.check_new(&target, false)?;
        self.check_output(folder, &self.tree[id].body)?;
        let result = match self.tree[id].body {
            Body::File(_) | Body::Link(_) => self.tree.link(folder, name, id, &mut self.meter),
            Body::Folder(_) => return Err(Errno::NotPermitted.into()),
            _ => return Err(Errno::OtherDevice.into()),
        };
        self.made(folder, result)
    }

    pub(super) fn symbolic_link(&mut self, guest: &Guest, target: [u32; 2], path: Path) -> Answer {
        let target = text(guest, target[0], target[1])?;
        let place = self.resolve(guest, path, right::SYMLINK, false)?;
        self.create(&place, Body::Link(target.into())).map(drop)
    }

    pub(super) fn read_link(&mut self, guest: &mut Guest, path: Path, buffer: [u32; 3]) -> Answer {
        let ([to, room, used], id) = (buffer, self.find(guest, path, right::READ_LINK, 0)?);
        let Body::Link(target) = &self.tree[id].body else { return Err(Errno::Invalid.into()) };
        let len = target.len().min(room as usize);
        guest.put(to, &target[..len])?;
        guest.put_size(used, len)
    }
}
