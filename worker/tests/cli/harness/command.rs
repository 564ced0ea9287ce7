//! Runs a command to its end, and checks how it ended.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use super::{assert_has, with_timeout};

pub trait Run {
    fn run(&mut self) -> Finished;
    fn feed(&mut self, input: &[u8]) -> Finished;
}

impl Run for Command {
    fn run(&mut self) -> Finished {
        finish(self.spawn().unwrap())
    }

    fn feed(&mut self, input: &[u8]) -> Finished {
        let mut child = self.stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        finish(child)
    }
}

pub fn finish(child: Child) -> Finished {
    let id = Pid::from_child(&child);
    let Some(output) = with_timeout(|| child.wait_with_output().unwrap()) else {
        kill_process(id, Signal::KILL).unwrap();
        panic!("the command did not end");
    };
    let stderr = String::from_utf8_lossy(&output.stderr).into();
    Finished { code: output.status.code(), stdout: output.stdout, stderr }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Its standard output, given that it succeeded.
    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.success().stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Its standard error, given that it failed with `code` and said each of the `parts`.
    #[track_caller]
    pub fn failure(self, code: i32, parts: &[&str]) -> String {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert_has(&self.stderr, &["error: "]);
        assert_has(&self.stderr, parts);
        self.stderr
    }
}
