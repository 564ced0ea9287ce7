//! A worker in a process of its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::{wait_until, with_timeout};

/// A running `dandelion serve`, killed when dropped.
pub struct Worker {
    pub url: String,
    /// The URL of its routes, if it has `--web-listen`.
    pub web: String,
    pub child: Child,
    log: tempfile::NamedTempFile,
}

impl Worker {
    pub fn start(command: &mut Command) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        let child = command.stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut worker = Self { url: String::new(), web: String::new(), child, log };
        let stdout = BufReader::new(worker.child.stdout.take().unwrap());
        let has = |word: &str| command.get_args().any(|it| it == word);
        let count = 1 + usize::from(has("serve") && has("--web-listen"));
        let lines = with_timeout(move || Vec::from_iter(stdout.lines().take(count).flatten()));
        let after = |start| lines.iter().flatten().find_map(|line| line.strip_prefix(start));
        worker.web = after("routes on ").unwrap_or_default().into();
        let url = after("listening on ");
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
