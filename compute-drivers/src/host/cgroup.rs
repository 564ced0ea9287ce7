//! Reads the controllers of memory and processes in Linux's cgroups, version 1 or 2.

use std::fs;
use std::path::{Path, PathBuf};

/// A cgroup that the worker is in, directly or not.
pub(super) struct Cgroup {
    folder: PathBuf,
    is_v1: bool,
}

/// The number after `name` at the start of a line.
pub(super) fn field(text: &str, name: &str) -> Option<usize> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}

impl Cgroup {
    /// The worker's own and each ancestor that it can see, in the file system whose top is `root`.
    pub fn with(root: &Path, controller: &str) -> Vec<Self> {
        let read = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
        let (groups, mounts) = (read("proc/self/cgroup"), read("proc/self/mountinfo"));
        // A controller that version 1 has is absent from version 2.
        let find = |is_v1| {
            let v1 = Some(controller).filter(|_| is_v1);
            let own = own_path(&groups, v1)?;
            // Of two mounts at one place, the later hides the earlier.
            let (top, below) = mounts.lines().rev().find_map(|line| locate(line, own, v1))?;
            let top = root.join(top.trim_start_matches('/'));
            Some(below.ancestors().map(|path| Self { folder: top.join(path), is_v1 }).collect())
        };
        find(true).or_else(|| find(false)).unwrap_or_default()
    }

    /// Beyond this its processes are killed, or slowed to a crawl.
    pub fn limit(&self) -> Option<usize> {
        if self.is_v1 {
            // This one also covers the ancestors that a container cannot see.
            let inherited = field(&self.read("memory.stat"), "hierarchical_memory_limit");
            inherited.into_iter().chain(self.number("memory.limit_in_bytes")).min()
        } else {
            ["memory.max", "memory.high"].into_iter().filter_map(|name| self.number(name)).min()
        }
    }

    /// What it uses, less the caches that the kernel would drop to make room.
    pub fn used(&self) -> usize {
        let (usage, caches): (_, &[_]) = if self.is_v1 {
            ("memory.usage_in_bytes", &["total_active_file", "total_inactive_file"])
        } else {
            ("memory.current", &["active_file", "inactive_file", "slab_reclaimable"])
        };
        let statistics = self.read("memory.stat");
        let cached = caches.iter().filter_map(|name| field(&statistics, name)).sum();
        self.number(usage).unwrap_or(0).saturating_sub(cached)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_default()
    }

    /// `None` for `max`, too.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.read(name).trim().parse().ok()
    }
}

fn has(list: &str, controller: &str) -> bool {
    list.split(',').any(|name| name == controller)
}

/// Each line of `/proc/self/cgroup` is `ID:CONTROLLERS:PATH`, and that of version 2 names no controller.
fn own_path<'a>(groups: &'a str, v1: Option<&str>) -> Option<&'a Path> {
    groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        v1.map_or(controllers.is_empty(), |it| has(controllers, it)).then(|| path.as_ref())
    })
}

/// If this line of `mountinfo` shows the cgroup `own`: its mount point, and the way down from there.
fn locate<'a>(line: &'a str, own: &'a Path, v1: Option<&str>) -> Option<(&'a str, &'a Path)> {
    let (mount, system) = line.split_once(" - ")?;
    let (mut mount, mut system) = (mount.split(' ').skip(3), system.split(' '));
    // A container is often shown only its own part of the tree.
    let (part, top) = (mount.next()?, mount.next()?);
    let (kind, options) = (system.next()?, system.nth(1)?);
    let fits = v1.map_or(kind == "cgroup2", |it| kind == "cgroup" && has(options, it));
    // systemd's names have backslashes, which this file escapes.
    let below = own.strip_prefix(part.replace("\\134", "\\").replace("\\040", " ")).ok()?;
    fits.then_some((top, below))
}
