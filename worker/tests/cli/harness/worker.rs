//! A worker in a process of its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::{wait_until, with_timeout};

/// A running `dandelion serve`, killed when dropped.
pub struct Worker {
    pub url: String,
    pub child: Child,
    log: tempfile::NamedTempFile,
}

impl Worker {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut worker = Self { url: String::new(), child, log };
        let stdout = BufReader::new(worker.child.stdout.take().unwrap());
        let line = with_timeout(|| stdout.lines().next()?.ok()).flatten().unwrap_or_default();
        let url = line.strip_prefix("listening on ");
        worker.url = url.unwrap_or_else(|| panic!("no worker: {}", worker.log())).into();
        worker
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn wait_for_log(&self, part: &str) {
        wait_until(part, || self.log().contains(part));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Stops it until `Signal::CONT`. Its threads run on for a moment after the signal, so that is waited out.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let changed = waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
        assert!(changed.is_some_and(|(_, status)| status.stopped()));
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the worker ends", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
