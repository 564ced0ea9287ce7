//! Finds and signals a worker's processes.

use std::fs;

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub fn children_of(id: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).unwrap().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<Vec<_>>().join(" ").split_whitespace().map(|id| id.parse().unwrap()).collect()
}

pub fn state_of(id: u32) -> Option<char> {
    fs::read_to_string(format!("/proc/{id}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// Signals those of the processes that are still there.
pub fn signal(ids: &[u32], signal: Signal) {
    for id in ids.iter().filter_map(|&id| Pid::from_raw(id.cast_signed())) {
        let _ = pidfd_open(id, PidfdFlags::empty()).and_then(|it| pidfd_send_signal(it, signal));
    }
}
