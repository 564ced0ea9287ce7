//! The CPU time and memory of a server and its child processes, from `/proc`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// The seconds that all their threads have spent on a core.
pub fn cpu_seconds(id: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for process in process_and_children(id)? {
        for thread in fs::read_dir(process.join("task"))? {
            let statistics =
                fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanoseconds += first_number(&statistics).unwrap_or_default();
        }
    }
    Ok(nanoseconds / 1e9)
}

/// The sum of their resident sets, in MiB. A shared page counts for each process that has it.
pub fn resident_mib(id: u32) -> Result<f64> {
    Ok(process_and_children(id)?
        .iter()
        .filter_map(|process| status(process, "VmRSS:"))
        .sum::<f64>()
        / 1024.0)
}

/// The sum of their proportional sets and their page tables. A page that several have mapped counts once.
pub fn proportional_bytes(id: u32) -> Result<f64> {
    let mut kib = 0.0;
    for process in process_and_children(id)? {
        let rollup = match fs::read_to_string(process.join("smaps_rollup")) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                anyhow::bail!("only root can read an engine's use of memory")
            }
            // It may have ended meanwhile.
            rollup => rollup.unwrap_or_default(),
        };
        let set = rollup.lines().find_map(|line| first_number(line.strip_prefix("Pss:")?));
        kib += set.into_iter().chain(status(&process, "VmPTE:")).sum::<f64>();
    }
    Ok(1024.0 * kib)
}

/// The bytes that one process has written to its own memory.
pub fn written_bytes(id: u32) -> Result<f64> {
    Ok(1024.0
        * status(format!("/proc/{id}").as_ref(), "RssAnon:").context("the process is gone")?)
}

/// The memory that all processes have written, and the page cache, which includes the files that lie in memory.
pub fn machine_bytes() -> Result<f64> {
    let all = fs::read_to_string("/proc/meminfo")?;
    let field = |name| all.lines().find_map(|line| first_number(line.strip_prefix(name)?));
    Ok(1024.0 * ["AnonPages:", "Cached:"].into_iter().filter_map(field).sum::<f64>())
}

fn process_and_children(id: u32) -> Result<Vec<PathBuf>> {
    let mut all = vec![PathBuf::from(format!("/proc/{id}"))];
    let processes = fs::read_dir("/proc")?.filter_map(|entry| Some(entry.ok()?.path()));
    all.extend(processes.filter(|process| status(process, "PPid:") == Some(id.into())));
    Ok(all)
}

fn status(process: &std::path::Path, field: &str) -> Option<f64> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    status.lines().find_map(|line| first_number(line.strip_prefix(field)?))
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}
