//! Collects a function's read-only files, and writes them in the [archive format](dandelion_abi::archive).

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use dandelion_abi::PAGE;
use dandelion_abi::archive::{
    ALIGNMENT, DEFAULT_TIME, Entry, FILE, Header, MAGIC, PAGE_ALIGNED_FROM,
};

/// The most files in one archive.
const MAX_FILES: usize = 100_000;

/// Files by their paths, relative to one folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files(BTreeMap<String, Bytes>);

/// A path that a file cannot have.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the file `{}` {problem}", .path.escape_debug())]
pub struct BadPath {
    path: String,
    problem: &'static str,
}

impl Files {
    /// Adds a file, or replaces the one with the same path.
    pub fn add(&mut self, path: &str, bytes: impl Into<Bytes>) -> Result<(), BadPath> {
        let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
        let folder = format!("{path}/");
        let mut after =
            self.0.range::<str, _>((Bound::Included(folder.as_str()), Bound::Unbounded));
        let problem = if !path.split('/').all(is_name) || path.len() > 2048 {
            "needs a relative path of at most 2048 bytes, without `.` or `..`, such as `templates/page.html`"
        } else if path.split('/').any(|name| name.len() > 255) {
            "has a name of over 255 bytes in its path; shorten that"
        } else if after.next().is_some_and(|(other, _)| other.starts_with(&folder))
            || path.match_indices('/').any(|(end, _)| self.0.contains_key(&path[..end]))
        {
            "has a path that is both a file and a folder; rename one"
        } else if self.0.len() == MAX_FILES && !self.0.contains_key(path) {
            "is over the limit of 100,000 files; pack some of them into one"
        } else {
            self.0.insert(path.into(), bytes.into());
            return Ok(());
        };
        Err(BadPath { path: path.into(), problem })
    }

    /// Whether there are no files.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each path and its bytes, sorted by path.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.0.iter().map(|(path, bytes)| (path.as_str(), bytes))
    }

    /// Writes an archive that puts the files in `folder`, such as `app` for `/app`.
    pub fn archive(&self, folder: &str) -> Vec<u8> {
        let count = self.0.len();
        let mut archive = vec![0; Header::SIZE + count * Entry::SIZE];
        Header { magic: MAGIC, count }.write(&mut archive);
        // The paths come first, since start-up reads all of them and perhaps none of the contents.
        let paths: Vec<_> = (self.0.keys())
            .map(|path| append(&mut archive, format!("{folder}/{path}").as_bytes(), 1))
            .collect();
        for (index, ((path, path_len), bytes)) in paths.into_iter().zip(self.0.values()).enumerate()
        {
            let is_mapped = bytes.len() >= PAGE_ALIGNED_FROM || bytes.starts_with(b"\x7fELF");
            let alignment = if is_mapped { PAGE } else { ALIGNMENT };
            let (data, data_len) = append(&mut archive, bytes, alignment);
            let entry =
                Entry { path, path_len, data, data_len, mode: FILE | 0o444, time: DEFAULT_TIME };
            entry.write(&mut archive[Header::SIZE + index * Entry::SIZE..]);
        }
        archive
    }
}

/// Appends `bytes`, padded to `alignment` on both sides, and returns their offset and length.
fn append(archive: &mut Vec<u8>, bytes: &[u8], alignment: usize) -> (usize, usize) {
    let start = archive.len().next_multiple_of(alignment);
    archive.resize(start, 0);
    archive.extend(bytes);
    archive.resize(archive.len().next_multiple_of(alignment), 0);
    (start, bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_must_make_a_tree() {
        let mut files = Files::default();
        for path in ["a/b", "a/b", "a.txt", "a/c/d"] {
            files.add(path, "").unwrap();
        }
        for path in ["", "/etc/x", "a//e", "../x", "a/", "a", "a/c", "a/b/c", "nul\0"] {
            assert!(files.add(path, "").is_err(), "{path}");
        }
    }

    #[test]
    fn each_limit_may_be_reached_and_not_passed() {
        let problem =
            |files: &mut Files, path: &str| files.add(path, "").err().map(|it| it.problem);
        let mut files = Files::default();
        for (longest, words) in [("n".repeat(255), "255 bytes"), ("a/".repeat(1023) + "bc", "2048")]
        {
            assert_eq!(problem(&mut files, &longest), None);
            assert!(problem(&mut files, &(longest + "x")).unwrap().contains(words));
        }
        files.0.extend((3..MAX_FILES).map(|it| (it.to_string(), Bytes::new())));
        assert_eq!(problem(&mut files, "last"), None);
        assert!(problem(&mut files, "more").unwrap().contains("100,000 files"));
    }

    #[test]
    fn the_format_is_fixed() {
        let mut files = Files::default();
        files.add("x", "hi").unwrap();
        let words =
            [1usize, 64, 5, 80, 2, 0o100_444, DEFAULT_TIME].map(usize::to_le_bytes).concat();
        assert_eq!(
            files.archive("app"),
            [&b"dlfiles2"[..], &words, b"app/x", &[0; 11], b"hi", &[0; 14]].concat()
        );
    }
}
