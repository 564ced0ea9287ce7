//! Adds what a program reads or loads that no ELF header names: data, settings and plug-ins.
//!
//! The paths of those are among the constant strings of the program and its libraries. That holds for any
//! program on any distribution, so there is no table of programs here.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use dandelion_data::archive::Contents;
use memchr::memmem;

use super::elf::Elf;
use super::libraries::is_library_name;
use super::root::{is_within, split};
use super::{BundleError, Bundler, LeftOut, cache};

/// The most that one name may add, with the libraries of its plug-ins, and the most that all may add.
const MAX_EACH: usize = 96 << 20;
const MAX_ALL: usize = 256 << 20;

/// Constants of up to this size are searched sooner than the cache is.
const MAX_UNCACHED: u64 = 32 << 10;
const MAX_CONSTANTS: u64 = 1 << 30;

/// The folders whose subfolders belong to single packages.
const SHARED: [&str; 10] = [
    "/usr/local/share",
    "/usr/local/lib64",
    "/usr/local/lib",
    "/usr/share",
    "/usr/lib64",
    "/usr/lib",
    "/lib64",
    "/lib",
    "/etc",
    "/opt",
];

/// The subfolders of those that serve a desktop, a reader or the running system, or that the system layer has.
const OF_NO_USE: [&str; 20] = [
    "applications",
    "dbus-1",
    "debug",
    "doc",
    "dri",
    "firmware",
    "gconv",
    "icons",
    "info",
    "locale",
    "man",
    "modules",
    "pixmaps",
    "security",
    "sounds",
    "systemd",
    "themes",
    "udev",
    "vdpau",
    "zoneinfo",
];

impl Bundler<'_> {
    /// Adds the files and folders that the ELF files so far name, within limits. Those that the program
    /// names come first.
    pub fn add_named_data(&mut self) -> Result<(), BundleError> {
        let (end, mut seen) = (self.pending_size + MAX_ALL, HashSet::new());
        while let Some((contents, elf)) =
            self.linker.as_mut().and_then(|it| it.unsearched.pop_front())
        {
            for name in names_in(&contents, &elf).into_iter().filter(|it| seen.insert(it.clone())) {
                for path in self.meanings(name) {
                    self.try_to_add(&path, MAX_EACH.min(end.saturating_sub(self.pending_size)))?;
                }
            }
        }
        Ok(())
    }

    /// What a name stands for. A program may add an ending to the name of its data, as in `magic.mgc`.
    fn meanings(&self, name: String) -> Vec<String> {
        if !name.starts_with('/') {
            // A function looks up users and hosts only in its own files.
            return Vec::from_iter(Some(name).filter(|name| !name.starts_with("libnss_")));
        }
        let (folder, stem) = split(&name);
        let siblings = name.contains("/share/").then(|| self.root.list(folder).ok()).flatten();
        let has_ending =
            |it: &String| it.strip_prefix(stem).is_some_and(|end| end.starts_with('.'));
        let siblings =
            siblings.into_iter().flatten().filter(has_ending).map(|it| format!("{folder}/{it}"));
        let is_real = |path: &String| self.root.resolve(path).is_ok_and(|it| is_wanted(&it.path));
        siblings.chain([name.clone()]).filter(|path| is_wanted(path) && is_real(path)).collect()
    }

    /// Adds a path or a library, unless that would take over `limit` bytes.
    fn try_to_add(&mut self, name: &str, limit: usize) -> Result<(), BundleError> {
        let (count, end, linker) =
            (self.pending.len(), self.pending_size + limit, self.linker.clone());
        if name.starts_with('/') {
            self.add_public(name, &is_wanted, limit)?;
            if self.pending_size <= end {
                self.add_needs_since(count);
            }
        } else {
            self.add_library(name);
        }
        if self.pending_size > end {
            self.truncate(count);
            self.linker = linker;
            if !self.left_out.iter().any(|earlier| is_within(name, earlier.path())) {
                self.left_out.push(LeftOut::TooLarge { path: name.into(), limit });
            }
        }
        Ok(())
    }
}

/// Whether `path` is one package's own, and not a folder that many share.
fn is_specific(path: &str) -> bool {
    let Some(shared) = SHARED.iter().find(|folder| is_within(path, folder)) else { return false };
    let mut names = path[shared.len()..].split('/').filter(|name| !name.is_empty());
    let own = names.find(|name| !name.contains("-linux-"));
    own.is_some_and(|name| !OF_NO_USE.contains(&name)) && !path.split('/').any(|name| name == "..")
}

/// A function cannot compile, and has no reader for manuals. A hidden file, such as `.env`, may hold a secret.
fn is_wanted(path: &str) -> bool {
    is_specific(path)
        && !path.contains("/.")
        && ![".a", ".h", ".o", ".pod"].iter().any(|end| path.ends_with(end))
}

/// The paths, and then the names of libraries, among the constants of an ELF file.
pub(super) fn names_in(contents: &Contents, elf: &Elf) -> Vec<String> {
    let Contents::Disk(path, stamp) = contents else { return Vec::new() };
    let size = elf.constants.end - elf.constants.start;
    let search = || {
        let size = usize::try_from(size.min(MAX_CONSTANTS)).ok()?;
        let mut constants = vec![0; size.min(contents.size())];
        File::open(path).ok()?.read_exact_at(&mut constants, elf.constants.start).ok()?;
        Some(Vec::from_iter(names(&constants)).join("\n"))
    };
    let text = match size <= MAX_UNCACHED {
        true => search(),
        false => cache::text(&[b"names 1", &stamp.to_bytes()[..]].concat(), search),
    };
    text.unwrap_or_default().lines().map(String::from).collect()
}

fn names(constants: &[u8]) -> BTreeSet<&str> {
    let is_in_path = |byte: &&u8| byte.is_ascii_alphanumeric() || b"/._+-@".contains(byte);
    let word_at = |at: usize| {
        let start = at - constants[..at].iter().rev().take(255).take_while(is_in_path).count();
        let end = at + constants[at..].iter().take(1024).take_while(is_in_path).count();
        // Where a format goes on, as in `/usr/share/x/%s.dat`, only the folder is known.
        let word = str::from_utf8(&constants[start..end]).ok()?;
        Some(if constants.get(end) == Some(&b'%') {
            split(word).0
        } else {
            word.trim_end_matches(['/', '.'])
        })
    };
    let marks = ["/usr/", "/lib", "/etc/", "/opt/", ".so."];
    let words =
        marks.iter().flat_map(|mark| memmem::find_iter(constants, mark)).filter_map(word_at);
    let is_library =
        |word: &str| word.starts_with("lib") && !word.contains('/') && is_library_name(word);
    words.filter(|word| is_library(word) || SHARED.iter().any(|it| is_within(word, it))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_libraries_are_found_among_other_text() {
        let constants = b"\0/etc/a:/usr/share/b/\0<dir>/usr/share/c</dir>\0/usr/lib/d/e%s.so\0\
                          see /opt/f.\0../src/lib/g.c\0/home/x/lib/h\0libi.so.1\0j.so.2";
        let found = ["/etc/a", "/opt/f", "/usr/lib/d", "/usr/share/b", "/usr/share/c", "libi.so.1"];
        assert_eq!(Vec::from_iter(names(constants)), found);
    }

    #[test]
    fn a_folder_that_packages_share_is_not_taken() {
        for path in
            ["/usr", "/usr/lib/", "/usr/lib/x86_64-linux-gnu", "/usr/share/doc/x", "/etc/x/.."]
        {
            assert!(!is_specific(path), "{path}");
        }
        assert!(is_specific("/usr/lib/x86_64-linux-gnu/ossl-modules"));
    }
}
