//! An append-only log under a budget, which drops its oldest segment to make room.
//!
//! A segment is a file that is named by its number. After a line that names the format come blocks, each with its length in 4
//! bytes and its XXH3 hash in 8, little-endian. Nothing is synced, so a power cut may lose the last blocks. Each process starts
//! a new segment, so no block follows a torn one.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_64;

use crate::files::make_folder;

const FORMAT: &[u8] = b"Dandelion log 1\n";
const HEAD: usize = 12;

/// A segment is closed at this fraction of the budget, or at this size.
const SEGMENTS: usize = 16;
const MAX_SEGMENT: usize = 4 << 20;

/// What a segment is charged beyond its size, which bounds their number.
const OVERHEAD: usize = 4096;

/// It leaves this much of the disk free, which is more than the state needs to accept writes.
const MIN_FREE: u64 = 128 << 20;

/// The writer of such a log.
pub struct Ring {
    folder: PathBuf,
    budget: usize,
    used: usize,
    segments: VecDeque<Segment>,
    /// The last segment, while it takes blocks.
    file: Option<File>,
}

/// One file of a [`Ring`], as far as it had been written. A *position* is a segment's number and an offset, in 32 bits each.
#[derive(Clone)]
pub struct Segment {
    path: PathBuf,
    number: u32,
    size: usize,
    /// When it was last written.
    pub modified: SystemTime,
}

impl Ring {
    /// Finds the segments in `folder`, which is made at the first write.
    pub fn open(folder: PathBuf, budget: usize) -> Self {
        let find = |entry: fs::DirEntry| {
            let (number, metadata) =
                (entry.file_name().to_str()?.parse().ok()?, entry.metadata().ok()?);
            let (size, modified) = (metadata.len().try_into().ok()?, metadata.modified().ok()?);
            Some(Segment { path: entry.path(), number, size, modified })
        };
        let mut segments =
            Vec::from_iter(fs::read_dir(&folder).into_iter().flatten().flatten().filter_map(find));
        segments.sort_unstable_by_key(|segment| segment.number);
        let used = segments.iter().map(|segment| OVERHEAD + segment.size).sum();
        Self { folder, budget, used, segments: segments.into(), file: None }
    }

    /// Its segments, the oldest first.
    pub fn segments(&self) -> Vec<Segment> {
        self.segments.iter().cloned().collect()
    }

    /// Adds a block, which is to be well under the budget.
    pub fn append(&mut self, block: &[u8]) -> io::Result<()> {
        let size = HEAD + block.len();
        let mut file = self.file.take().map_or_else(|| self.begin_segment(), Ok)?;
        while self.used + size > self.budget
            && self.segments.len() > 1
            && let Some(oldest) = self.segments.pop_front()
        {
            self.used -= OVERHEAD + oldest.size;
            // A file that cannot be removed now is found again at the next start.
            let _ = fs::remove_file(oldest.path);
        }
        let length = u32::try_from(block.len()).map_err(io::Error::other)?;
        check_room(&self.folder, size)?;
        file.write_all(&[&length.to_le_bytes()[..], &xxh3_64(block).to_le_bytes()].concat())?;
        file.write_all(block)?;
        self.used += size;
        if let Some(last) = self.segments.back_mut() {
            (last.size, last.modified) = (last.size + size, SystemTime::now());
            self.file = (last.size < MAX_SEGMENT.min(self.budget / SEGMENTS)).then_some(file);
        }
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<File> {
        // Otherwise a full disk would turn the whole log into empty segments.
        make_folder(&self.folder).map_err(io::Error::other)?;
        check_room(&self.folder, MAX_SEGMENT)?;
        let number = self.segments.back().map_or(1, |last| last.number.wrapping_add(1));
        let path = self.folder.join(format!("{number:010}"));
        let mut file = File::create(&path)?;
        file.write_all(FORMAT)?;
        self.used += OVERHEAD + FORMAT.len();
        self.segments.push_back(Segment {
            path,
            number,
            size: FORMAT.len(),
            modified: SystemTime::now(),
        });
        Ok(file)
    }
}

fn check_room(folder: &Path, size: usize) -> io::Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    let has_room = disk.f_bavail.saturating_mul(disk.f_frsize) >= MIN_FREE + size as u64;
    has_room.then_some(()).ok_or_else(|| io::Error::other("the disk has under 128MiB free"))
}

impl Segment {
    /// The positions in it.
    pub fn range(&self) -> std::ops::Range<u64> {
        let start = u64::from(self.number) << 32;
        start..start + self.size as u64
    }

    /// Its bytes, or none if it has been dropped since.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size);
        match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            file => _ = file?.take(self.size as u64).read_to_end(&mut bytes)?,
        }
        Ok(bytes)
    }

    /// The blocks in its `bytes` that end after the position `from`, each with its position. A damaged one is `None`.
    pub fn blocks<'a>(
        &self,
        bytes: &'a [u8],
        from: u64,
    ) -> impl Iterator<Item = (u64, Option<&'a [u8]>)> + use<'a> {
        let (start, mut rest) =
            (self.range().start, bytes.strip_prefix(FORMAT).unwrap_or_default());
        let all = std::iter::from_fn(move || {
            let (length, after) = rest.split_first_chunk()?;
            let (hash, after) = after.split_first_chunk()?;
            let position = start + (bytes.len() - after.len()) as u64;
            let block;
            (block, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some((position, u64::from_le_bytes(*hash), block)).filter(|_| !block.is_empty())
        });
        let wanted = all.filter(move |(position, _, block)| position + block.len() as u64 > from);
        wanted.map(|(position, hash, block)| (position, (xxh3_64(block) == hash).then_some(block)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_bytes(ring: &Ring) -> Vec<Option<u8>> {
        let of = |segment: &Segment| {
            Vec::from_iter(
                segment.blocks(&segment.read().unwrap(), 0).map(|(_, block)| Some(block?[0])),
            )
        };
        ring.segments().iter().flat_map(of).collect()
    }

    #[test]
    fn it_keeps_the_latest_blocks_within_its_budget_across_restarts() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Ring::open(folder.path().into(), 1 << 20);
        let mut ring = open();
        for number in 0..=255 {
            ring = if number % 50 == 0 { open() } else { ring };
            ring.append(&[number; 10_000]).unwrap();
            let files = fs::read_dir(folder.path()).unwrap();
            assert!(files.map(|it| it.unwrap().metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
        }
        let kept = first_bytes(&open());
        assert!(
            kept.len() > 80 && kept.iter().copied().eq((0..=255).skip(256 - kept.len()).map(Some))
        );
    }

    #[test]
    fn damage_costs_only_its_block() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Ring::open(folder.path().into(), 1 << 20);
        let mut ring = open();
        (1..=3).for_each(|number| ring.append(&[number; 100]).unwrap());
        let path = folder.path().join("0000000001");
        let mut bytes = fs::read(&path).unwrap();
        bytes[FORMAT.len() + HEAD + 5] ^= 1;
        fs::write(path, &bytes[..bytes.len() - 1]).unwrap();
        let mut ring = open();
        ring.append(&[4]).unwrap();
        assert_eq!(first_bytes(&ring), [None, Some(2), Some(4)]);
    }
}
