//! A function's own read-only files, which all its calls share. The tables of its archives are kept in
//! memory, and the contents are read on demand.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use dandelion_abi::archive::{BINARY, Entry, Header, KIND, Table};
use dandelion_data::Bytes;

use crate::Code;

pub struct Archives {
    /// Only those with something in `/app`, since a module can reach no other archived folder.
    pub(super) layers: Vec<Archive>,
    /// The module itself, if one of them gives it a path.
    pub(super) binary: Bytes,
}

pub(super) struct Archive {
    file: File,
    /// Its start, up to the end of its paths.
    table: Vec<u8>,
}

impl Archives {
    pub fn open(code: &dyn Code) -> io::Result<Self> {
        let mut layers = Vec::new();
        for file in code.archives()? {
            layers.extend(Some(Archive::open(file)?).filter(Archive::has_app));
        }
        let is_binary = |entry: Entry| entry.mode & KIND == BINARY;
        let has_binary = layers.iter().any(|layer| entries(layer.table()).any(is_binary));
        Ok(Self { layers, binary: if has_binary { code.read()? } else { Bytes::new() } })
    }

    /// The memory that they take.
    pub fn bytes(&self) -> usize {
        self.binary.len() + self.layers.iter().map(|layer| layer.table.len()).sum::<usize>()
    }
}

impl Archive {
    fn open(file: File) -> io::Result<Self> {
        let damaged = || io::Error::other("its files are damaged; register the function again");
        let size = usize::try_from(file.metadata()?.len()).map_err(|_| damaged())?;
        let extend = |table: &mut Vec<u8>, len: usize| {
            let start = table.len();
            table.resize(len.clamp(start, size), 0);
            file.read_exact_at(&mut table[start..], start as u64)
        };
        let mut table = Vec::new();
        extend(&mut table, Header::SIZE)?;
        let Header { count, .. } = Header::read(&table).ok_or_else(damaged)?;
        extend(&mut table, count.saturating_mul(Entry::SIZE).saturating_add(Header::SIZE))?;
        let entries = entries(Table::new(&table).ok_or_else(damaged)?);
        let end = entries.map(|entry| entry.path.saturating_add(entry.path_len)).max().unwrap_or(0);
        extend(&mut table, Some(end).filter(|&end| end <= size).ok_or_else(damaged)?)?;
        table.shrink_to_fit();
        Ok(Self { file, table })
    }

    fn has_app(&self) -> bool {
        let table = self.table();
        let first = table.partition_point(table.indices(), |path| path < b"app".as_slice());
        table.path(first).is_some_and(|path| path.starts_with(b"app"))
    }

    pub fn table(&self) -> Table<'_> {
        Table::new(&self.table).unwrap_or_default()
    }

    pub fn read(&self, offset: usize, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset as u64)
    }
}

fn entries(table: Table<'_>) -> impl Iterator<Item = Entry> {
    table.indices().filter_map(move |index| table.entry(index))
}
