//! Writes `/etc/ld.so.cache`, by which glibc's dynamic linker finds a library in any folder.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::elf::Processor;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const LITTLE_ENDIAN: u32 = 2;
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// A piece of a name. The linker's binary search compares runs of digits as numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece {
    Byte(i8),
    Number(u64),
}

/// The cache that gives each name in `paths` its path.
pub(super) fn write(paths: &BTreeMap<String, String>, processor: Processor) -> Vec<u8> {
    let flags = match processor {
        Processor::X86_64 => 0x0303,
        Processor::Aarch64 => 0x0a03,
    };
    let word = |value: usize| u32::try_from(value).unwrap_or(u32::MAX);
    let mut sorted: Vec<_> = paths.iter().collect();
    sorted.sort_by_cached_key(|(name, _)| Reverse(pieces(name)));
    let (mut entries, mut strings) = (Vec::new(), Vec::new());
    for (name, path) in sorted {
        let [name, path] = [name, path].map(|text| {
            let offset = HEADER_SIZE + paths.len() * ENTRY_SIZE + strings.len();
            strings.extend(text.bytes().chain([0]));
            word(offset)
        });
        entries.extend([flags, name, path, 0, 0, 0]);
    }
    let header = [word(paths.len()), word(strings.len()), LITTLE_ENDIAN, 0, 0, 0, 0];
    let words = header.into_iter().chain(entries).flat_map(u32::to_le_bytes);
    MAGIC.iter().copied().chain(words).chain(strings).collect()
}

fn pieces(name: &str) -> Vec<Piece> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    let piece = |run: &[u8]| match run[0].is_ascii_digit() {
        true => Piece::Number(String::from_utf8_lossy(run).parse().unwrap_or(u64::MAX)),
        false => Piece::Byte(run[0].cast_signed()),
    };
    runs.map(piece).collect()
}
