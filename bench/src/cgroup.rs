//! A limit on a server's memory, which counts the page cache and the kernel's own too.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// A new cgroup within this process's own. Drop it after its processes have ended.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn with_memory(bytes: usize) -> Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let versions = [("memory", "memory.limit_in_bytes"), ("", "memory.max")];
        let made = versions.into_iter().find_map(|(controller, limit)| {
            let own = groups.lines().find_map(|it| it.split_once(&format!(":{controller}:")))?.1;
            let name = format!("/sys/fs/cgroup/{controller}{own}/dandelion-{}", std::process::id());
            let group = fs::create_dir(&name).ok().map(|()| Self(name.into()))?;
            fs::write(group.0.join(limit), bytes.to_string()).ok().map(|()| group)
        });
        made.context("it needs the right to make a cgroup with a limit on memory")
    }

    /// Moves a process into it. Those that it starts later are there too.
    pub fn add(&self, id: u32) -> Result<()> {
        Ok(fs::write(self.0.join("cgroup.procs"), id.to_string())?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // Engines die a moment after their worker.
        let is_removed = |_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            fs::remove_dir(&self.0).is_ok()
        };
        let _ = (0..100).any(is_removed);
    }
}
