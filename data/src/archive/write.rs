//! Writes an archive as a stream. The layout is worked out first, so that no file is held in memory.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use dandelion_abi::archive::{ALIGNMENT, Entry, Header, MAGIC, PAGE_ALIGNED_FROM};
use dandelion_abi::{MAX_PAGE, PAGE};

use super::{Contents, Node};
use crate::limits::MAX_BLOB;
use crate::units::Size;

pub(super) fn archive(
    nodes: &BTreeMap<String, Node>,
    folder: &str,
    to: &mut impl Write,
) -> io::Result<()> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let mut table = vec![0; Header::SIZE + nodes.len() * Entry::SIZE];
    Header { magic: MAGIC, count: nodes.len() }.write(&mut table);
    // The paths come first, since start-up reads some of them and perhaps none of the contents.
    let paths_len: usize = nodes.keys().map(|path| prefix.len() + path.len()).sum();
    let mut layout = Layout::new(table.len() + paths_len, nodes);
    for (index, (name, Node { mode, time, contents })) in nodes.iter().enumerate() {
        let (data, data_len) = (layout.place(contents)?, contents.size());
        let (path, path_len) = (table.len(), prefix.len() + name.len());
        table.extend([&prefix, name].map(String::as_bytes).concat());
        Entry { path, path_len, data, data_len, mode: *mode, time: *time }
            .write(&mut table[Header::SIZE + index * Entry::SIZE..]);
    }

    to.write_all(&table)?;
    let mut written = table.len();
    let zeros = vec![0; MAX_PAGE];
    for (start, contents) in layout.placed {
        to.write_all(&zeros[..start - written])?;
        contents.copy(to)?;
        written = start + contents.size();
    }
    to.write_all(&zeros[..layout.end - written])
}

/// Where each distinct content goes.
struct Layout<'a> {
    end: usize,
    placed: Vec<(usize, &'a Contents)>,
    /// How many entries have each size. Only those that share one can be equal.
    sizes: HashMap<usize, usize>,
    starts: HashMap<blake3::Hash, usize>,
}

impl<'a> Layout<'a> {
    fn new(start: usize, nodes: &BTreeMap<String, Node>) -> Self {
        let mut sizes = HashMap::new();
        nodes.values().for_each(|node| *sizes.entry(node.contents.size()).or_default() += 1);
        Self { end: start, placed: Vec::new(), sizes, starts: HashMap::new() }
    }

    /// The offset of `contents`, which is that of an equal earlier one if there is any.
    fn place(&mut self, contents: &'a Contents) -> io::Result<usize> {
        let size = contents.size();
        let alignment = match contents.start(20)?[..] {
            // A kernel for AArch64 may have any size of page.
            [0x7F, b'E', b'L', b'F', .., 183, 0] => MAX_PAGE,
            _ if size >= 16 * MAX_PAGE => MAX_PAGE,
            [0x7F, b'E', b'L', b'F', ..] => PAGE,
            _ if size >= PAGE_ALIGNED_FROM => PAGE,
            _ => ALIGNMENT,
        };
        let start = self.end.next_multiple_of(alignment);
        if self.sizes[&size] > 1 {
            let mut hasher = blake3::Hasher::new();
            contents.copy(&mut hasher)?;
            let hash = hasher.finalize();
            if let Some(&earlier) = self.starts.get(&hash) {
                return Ok(earlier);
            }
            self.starts.insert(hash, start);
        }
        if start.saturating_add(size) > MAX_BLOB {
            let limit = Size::of(MAX_BLOB);
            let problem = format!("the files take more than the limit of {limit}; leave some out");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
        }
        self.end = (start + size).next_multiple_of(alignment);
        self.placed.push((start, contents));
        Ok(start)
    }
}
