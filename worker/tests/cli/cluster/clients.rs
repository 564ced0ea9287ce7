//! Clients that use registers, counters and books over HTTP, and record what they saw.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use dandelion_test_support::Rng;
use serde_json::{Value as Json, json};

use super::checker::{Action, Operation, Value};
use crate::harness::drain;

/// An append as a durable run, which goes on elsewhere if its worker is lost.
pub const FLOW: &str =
    "input item book, record\noutput set position\nposition = system_LogAppend(book, record, \"\")";

/// New keys are taken after so many changes, which keeps each history short.
const CHANGES_PER_KEY: u64 = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Register,
    Counter,
    Book,
}

pub type Key = (Kind, u64);

#[derive(Default)]
pub struct Clients {
    /// Each worker's URL, or `None` while it is down.
    pub urls: Mutex<[Option<String>; 3]>,
    /// How many changes each has answered.
    pub answered: [AtomicU64; 3],
    pub histories: Mutex<BTreeMap<Key, Vec<Operation>>>,
    pub is_over: AtomicBool,
    clock: AtomicU64,
    /// Counts the changes, which also makes every written value unique.
    changes: AtomicU64,
}

struct Reply {
    status: u16,
    version: Option<String>,
    body: Json,
}

impl Clients {
    /// Uses one worker until the test is over. A client that only reads is never held up by a
    /// change.
    pub fn run(&self, worker: usize, only_reads: bool, mut random: Rng) {
        while !self.is_over.load(SeqCst) {
            thread::sleep(Duration::from_millis(random.u64(..40)));
            let Some(url) = self.urls.lock().unwrap()[worker].clone() else { continue };
            let kind = random.choice([Kind::Register, Kind::Counter, Kind::Book]).unwrap();
            let key = (kind, self.changes.load(SeqCst) / CHANGES_PER_KEY);
            if only_reads {
                self.read(&url, key);
            } else if self.change(&url, key, &mut random).is_some() {
                self.answered[worker].fetch_add(1, SeqCst);
            }
        }
    }

    /// The value, and a register's version.
    pub fn read(&self, url: &str, key: Key) -> Option<(Value, Option<String>)> {
        let mut version = None;
        let value = self.record(key, Action::Read, || {
            let reply = send(url, &format!("GET {}", path(key, "?limit=1000")), "", "")?;
            version = reply.version;
            Some(match (reply.status, reply.body["records"].as_array()) {
                (404, _) => vec![],
                (_, Some(records)) => records.iter().map(|it| number(&it["text"])).collect(),
                (_, None) => vec![number(&reply.body)],
            })
        });
        Some((value?, version))
    }

    fn change(&self, url: &str, key: Key, random: &mut Rng) -> Option<Value> {
        let new = self.changes.fetch_add(1, SeqCst);
        let write = |method, query: &str, headers: &str| {
            send(url, &format!("{method} {}", path(key, query)), headers, &new.to_string())
        };
        let position = |reply: Reply| vec![reply.body["position"].as_u64().unwrap_or(0)];
        match (key.0, random.u8(..3)) {
            (Kind::Register, 0) => {
                self.record(key, Action::Write(new), || write("PUT", "", "").map(|_| vec![]))
            }
            (Kind::Register, _) => {
                let (old, version) = self.read(url, key)?;
                let condition = version.map_or("if-none-match: *\r\n".into(), |it| format!("if-match: {it}\r\n"));
                self.record(key, Action::CompareAndSet(old.first().copied(), new), || {
                    Some(vec![(write("PUT", "", &condition)?.status == 204).into()])
                })
            }
            (Kind::Counter, _) => self.record(key, Action::Add(new), || {
                let line = format!("POST {}/increment?by={new}", path(key, ""));
                Some(vec![number(&send(url, &line, "", "")?.body)])
            }),
            (Kind::Book, 0) => {
                self.record(key, Action::Append(new, None), || write("POST", "", "").map(position))
            }
            (Kind::Book, 1) => {
                let tail = self.read(url, key)?.0.len() as u64;
                self.record(key, Action::Append(new, Some(tail)), || {
                    write("POST", &format!("?if_last={tail}"), "").map(position)
                })
            }
            (Kind::Book, _) => self.record(key, Action::Append(new, None), || {
                let headers = "content-type: application/vnd.dandelion.sets+json\r\nprefer: respond-async\r\n";
                let inputs = json!({"book": format!("b{}", key.1), "record": new.to_string()});
                let run = send(url, "POST /v1/invoke/append", headers, &inputs.to_string())?.body;
                let run = send(url, &format!("GET /v1/runs/{}?wait=60s", run["id"].as_str()?), "", "")?;
                Some(vec![number(run.body.pointer("/outputs/position/0/text")?)])
            }),
        }
    }

    fn record(
        &self,
        key: Key,
        action: Action,
        make: impl FnOnce() -> Option<Value>,
    ) -> Option<Value> {
        let called = self.clock.fetch_add(1, SeqCst);
        let result = make();
        let returned = result.clone().map(|value| (self.clock.fetch_add(1, SeqCst), value));
        // A read that fails tells nothing, and changes nothing.
        if result.is_some() || !matches!(action, Action::Read) {
            let operation = Operation { action, called, returned };
            self.histories.lock().unwrap().entry(key).or_default().push(operation);
        }
        result
    }
}

/// The path of a key. `query` is added only for a book.
fn path((kind, index): Key, query: &str) -> String {
    match kind {
        Kind::Register => format!("/v1/json/r{index}"),
        Kind::Counter => format!("/v1/json/c{index}"),
        Kind::Book => format!("/v1/books/b{index}/records{query}"),
    }
}

fn number(json: &Json) -> u64 {
    json.as_u64().or_else(|| json.as_str()?.parse().ok()).unwrap_or_else(|| panic!("{json}"))
}

/// `None` if the outcome is not known.
fn send(url: &str, line: &str, headers: &str, body: &str) -> Option<Reply> {
    let host = url.strip_prefix("http://").unwrap();
    let mut stream = TcpStream::connect(host).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    let head =
        format!("{line} HTTP/1.0\r\nhost: {host}\r\n{headers}content-length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()?;
    let reply = String::from_utf8(drain(stream)).ok()?;
    let (head, body) = reply.split_once("\r\n\r\n")?;
    let status = head.get(9..12)?.parse().ok().filter(|&status| status < 500)?;
    assert!(matches!(status, 200..=204 | 404 | 409 | 412), "{line}: {reply}");
    let version = head.lines().find_map(|line| line.strip_prefix("etag: ")).map(String::from);
    let body = if status == 204 { Json::Null } else { serde_json::from_str(body).ok()? };
    Some(Reply { status, version, body })
}
