//! A host in memory, and short ways to use a file system.

use dandelion_abi::archive::{self, Table};
use dandelion_vfs::flags::*;
use dandelion_vfs::*;

pub const ROOT: NodeId = NodeId::ROOT;

#[derive(Default)]
pub struct Mock<const IS_CONFINED: bool = false> {
    /// The name, key and bytes of each item of the one input, `stdin`. The outputs are `stdout` and `s`.
    pub items: Vec<(String, u32, &'static str)>,
    pub join: Option<Join>,
    pub archives: Vec<Vec<u8>>,
    pub has_inputs: bool,
    pub stderr: String,
    pub now: i64,
    pub used: usize,
    pub limit: Option<usize>,
}

impl<const IS_CONFINED: bool> Host for Mock<IS_CONFINED> {
    const IS_CONFINED: bool = IS_CONFINED;

    fn set_count(&self, side: Side) -> usize {
        if side == Side::Input { 1 } else { 2 }
    }

    fn set_name(&self, side: Side, set: usize) -> &[u8] {
        if side == Side::Input { b"stdin" } else { ["stdout", "s"][set].as_bytes() }
    }

    fn await_inputs(&mut self) {
        self.has_inputs = true;
    }

    fn item_count(&self, _: usize) -> usize {
        assert!(self.has_inputs);
        self.items.len()
    }

    fn item(&self, _: usize, index: usize) -> InputItem<'_> {
        assert!(self.has_inputs);
        let (name, key, data) = &self.items[index];
        InputItem { name: name.as_bytes(), key: *key, data: data.as_bytes() }
    }

    fn join(&self) -> Option<Join> {
        self.join
    }

    fn archive_count(&self) -> usize {
        self.archives.len()
    }

    fn archive(&self, index: usize) -> Table<'_> {
        Table::new(&self.archives[index]).unwrap_or_default()
    }

    fn read_archive(&mut self, index: usize, offset: usize, buffer: &mut [u8]) -> Result<(), End> {
        let bytes = self.archives[index].get(offset..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).ok_or(End::Unreadable)
    }

    fn binary_len(&self) -> usize {
        3
    }

    fn read_binary(&mut self, offset: usize, buffer: &mut [u8]) -> Result<(), End> {
        buffer.copy_from_slice(&b"ELF"[offset..][..buffer.len()]);
        Ok(())
    }

    fn random(&mut self, buffer: &mut [u8]) {
        buffer.fill(b'r');
    }

    fn log(&mut self, text: &[u8]) {
        self.stderr += &String::from_utf8_lossy(text);
    }

    fn now(&mut self) -> i64 {
        self.now
    }

    fn take_memory(&mut self, bytes: usize) -> bool {
        let fits = bytes <= self.free_memory();
        self.used += if fits { bytes } else { 0 };
        fits
    }

    fn give_back_memory(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    fn free_memory(&self) -> usize {
        self.limit.unwrap_or(1 << 30) - self.used
    }
}

pub fn empty() -> Vfs<Mock> {
    Vfs::new(Mock::default())
}

/// An archive of paths, each with its kind and contents.
pub fn archive(version: u8, files: &[(&str, usize, &str)]) -> Vec<u8> {
    let mut files = files.to_vec();
    files.sort();
    let fields = if version == 1 { 4 } else { 6 };
    let mut bytes = [format!("dlfiles{version}").as_bytes(), &files.len().to_le_bytes()].concat();
    let mut path_at = 16 + 8 * fields * files.len();
    let mut data_at = path_at + files.iter().map(|file| file.0.len()).sum::<usize>();
    for (path, kind, data) in &files {
        let words = [path_at, path.len(), data_at, data.len(), kind | 0o555, archive::DEFAULT_TIME];
        bytes.extend(words[..fields].iter().flat_map(|word| word.to_le_bytes()));
        (path_at, data_at) = (path_at + path.len(), data_at + data.len());
    }
    bytes.extend(files.iter().flat_map(|file| file.0.bytes()));
    bytes.extend(files.iter().flat_map(|file| file.2.bytes()));
    bytes
}

pub fn errno<T>(result: Result<T>) -> Option<Errno> {
    if let Err(Error::Errno(errno)) = result { Some(errno) } else { None }
}

pub fn put(vfs: &mut Vfs<impl Host>, path: &str, text: &str) -> Result {
    let mut file = vfs.open(ROOT, path.as_bytes(), O_WRONLY | O_CREAT | O_TRUNC, 0o666)?;
    let written = vfs.write(&mut file, text.as_bytes());
    vfs.close(file);
    written.map(drop)
}

pub fn get(vfs: &mut Vfs<impl Host>, path: &str) -> Result<String> {
    let (mut file, mut buffer) = (vfs.open(ROOT, path.as_bytes(), O_RDONLY, 0)?, [0; 4096]);
    let len = vfs.read(&mut file, &mut buffer);
    vfs.close(file);
    Ok(String::from_utf8_lossy(&buffer[..len?]).into())
}

pub fn lstat(vfs: &mut Vfs<impl Host>, path: &str) -> Result<Stat> {
    let node = vfs.lookup(ROOT, path.as_bytes(), false)?;
    Ok(vfs.stat(node)?)
}

pub fn rename(vfs: &mut Vfs<impl Host>, from: &str, to: &str) -> Result {
    vfs.rename((ROOT, from.as_bytes()), (ROOT, to.as_bytes()), Rename::Replace)
}

/// The name and inode number of one entry, so that a listing goes through every cookie.
pub fn next_entry(vfs: &mut Vfs<impl Host>, folder: &mut OpenFile) -> Option<(String, u64)> {
    let mut next = None;
    let accept = |entry: DirEntry| {
        let is_first = next.is_none();
        next.get_or_insert((String::from_utf8_lossy(entry.name).into(), entry.number));
        is_first
    };
    vfs.list(folder, accept).unwrap();
    next
}

/// The names in a folder after the dots, in the order of the listing.
pub fn names(vfs: &mut Vfs<impl Host>, path: &str) -> Vec<String> {
    let mut folder = vfs.open(ROOT, path.as_bytes(), O_DIRECTORY, 0).unwrap();
    let names = std::iter::from_fn(|| Some(next_entry(vfs, &mut folder)?.0)).skip(2).collect();
    vfs.close(folder);
    names
}

/// Each item as `set/name@key=bytes`.
pub fn outputs(vfs: &mut Vfs<impl Host>) -> Result<Vec<String>, End> {
    let mut all = Vec::new();
    vfs.gather_outputs(|host, Output { set, name, key, contents }| {
        let bytes = match &contents {
            Contents::Moved(bytes) => &bytes[..],
            Contents::Borrowed(bytes) => bytes,
            &Contents::Input { set, index } => host.item(set, index).data,
        };
        let [set, name, bytes] =
            [host.set_name(Side::Output, set), &name, bytes].map(|it| str::from_utf8(it).unwrap());
        let key = key.map(|key| format!("@{key}")).unwrap_or_default();
        all.push(format!("{set}/{name}{key}={bytes}"));
        Ok(())
    })?;
    Ok(all)
}
