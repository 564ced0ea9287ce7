//! Good and bad requests, waits, servers behind routes, slow and vanishing clients, redeploys and killed engines, all at once. No reply
//! may be wrong, and the worker may not grow. It lasts ten seconds for each unit of `DANDELION_EFFORT`.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use dandelion_test_support::{Requirement, has};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{ECHO, Scratch, Upstream, Worker, drain, function, request};

const PHASES: u32 = 10;
const SETS: &str = "content-type: application/vnd.dandelion.sets+json\r\n";

const FAULTY: &str = "char order = *(char *)dandelion_input_item(0).data;
    if (order == 't') __builtin_trap();
    if (order == 'm') dandelion_alloc((size_t)1 << 40);
    while (order == 'l') __asm__ volatile(\"\");
    return 3";

const PROGRAM: &str = "#include <stdio.h>
int main(void) { for (int c; (c = getchar()) >= 0;) putchar(c); }";

const WAITER: &str = r#"#include <dandelion.h>
#include <stdio.h>
int main(void) {
    char url[200];
    if (!fgets(url, sizeof url, stdin)) return 1;
    dandelion_result first = dandelion_check(dandelion_call_text("system_HTTPGet", url, NULL));
    dandelion_result second = dandelion_check(dandelion_call_text("echo", dandelion_result_text(first, 0), NULL));
    fputs(dandelion_result_text(second, 0), stdout);
}"#;

/// It has shared libraries and a thread, logs a line, and would show an earlier request.
const SERVER: &str = "import threading
bodies = []
def app(environ, start_response):
    read = lambda: bodies.append(environ['wsgi.input'].read(int(environ['CONTENT_LENGTH'])))
    thread = threading.Thread(target=read)
    thread.start()
    thread.join()
    print('a request')
    start_response('200 OK', [])
    return bodies";

const SITE: &str = "routes = [{ path = '/{*all}', to = 'server', public = true }]
functions.server = { server = true }";

struct Soak {
    worker: Worker,
    upstream: String,
    /// The functions and compositions that return their input.
    echoes: Vec<&'static str>,
    has_site: bool,
    /// A binary that outputs its version, once that is written over `VERSION?`.
    versioned: Vec<u8>,
    /// The last version whose deployment has begun, and has ended.
    versions: [AtomicU64; 2],
    increments: AtomicU64,
    /// How many actions were taken, and how many engines killed.
    counts: [AtomicU64; 2],
}

impl Soak {
    fn start(scratch: &Scratch) -> Self {
        let upstream = Upstream::answering(|line| line.split(' ').nth(1).unwrap_or("").into());
        let worker =
            scratch.serve(&format!("--allow-host {upstream} --run-retention 1s --web-listen 0"));
        let build = |source: &str, flags: &str| {
            scratch.write("f.c", source).run(&format!("cc {flags} f.c -o f")).success();
            fs::read(scratch.path("f")).unwrap()
        };
        let mut soak = Self {
            worker,
            upstream,
            echoes: vec!["echo", "cached", "program", "chain"],
            has_site: has(Requirement::Python, dandelion_libc::python::status().is_ok()),
            versioned: build(&function(r#"dandelion_output_text(0, "VERSION?")"#), "-O0"),
            versions: Default::default(),
            increments: 0.into(),
            counts: Default::default(),
        };
        let put = |path: &str, body: &[u8]| {
            assert_eq!(soak.ask(&format!("PUT /v1/{path}"), "", body).0, 201, "{path}");
        };
        put("functions/echo", &build(ECHO, ""));
        put("functions/cached?memoize=true", &build(ECHO, ""));
        put("functions/program", &build(PROGRAM, "-O2"));
        put("functions/unruly?timeout=50ms", &build(&function(FAULTY), ""));
        put("functions/waiter?calls=system_HTTPGet,echo", &build(WAITER, "-O2"));
        if soak.has_site {
            scratch.write("site/dandelion.toml", SITE).write("site/server.py", SERVER);
            scratch.ask(&soak.worker, "deploy site").success();
        }
        for (name, statement) in [
            ("chain", "y = echo(program(echo(x)))"),
            ("each", "y = for each i in x : unruly(i) or else echo(i)"),
            ("fetch", "y = echo(system_HTTPGet(x))"),
        ] {
            let text = format!("input set x\noutput set stdout\n{statement}\nstdout = y");
            put(&format!("compositions/{name}"), text.as_bytes());
        }
        #[cfg(all(feature = "wasm", target_os = "linux"))]
        if crate::wasm::has_compiler() {
            put("functions/wasm", &build(ECHO, "--target wasm"));
            soak.echoes.push("wasm");
        }
        soak.redeploy();
        soak
    }

    /// A connection on which the head of a request has been sent.
    fn begin(&self, line: &str, headers: &str, len: usize) -> TcpStream {
        let mut stream = TcpStream::connect(&self.worker.url["http://".len()..]).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        stream.set_nodelay(true).unwrap();
        let head =
            format!("{line} HTTP/1.0\r\nhost: localhost\r\n{headers}content-length: {len}\r\n\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        stream
    }

    fn ask(&self, line: &str, headers: &str, body: &[u8]) -> (u16, Vec<u8>) {
        let mut stream = self.begin(line, headers, body.len());
        stream.write_all(body).unwrap();
        reply(stream)
    }

    fn call(&self, name: &str, headers: &str, body: &[u8], expected: &[u8]) {
        expect(self.ask(&format!("POST /v1/invoke/{name}"), headers, body), expected);
    }

    fn send_valid_request(&self, random: &mut Rng) {
        let len = if random.u8(..100) == 0 { 1 << 20 } else { random.usize(1..2000) };
        let mut bytes = vec![0; len];
        random.fill(&mut bytes);
        let word = format!("/{}", random.u64(..));
        match random.u8(..20) {
            0 | 7 => self.call(
                if random.bool() { "fetch" } else { "waiter" },
                "",
                format!("http://{}{word}", self.upstream).as_bytes(),
                word.as_bytes(),
            ),
            1 => {
                let items: Vec<_> =
                    (0..random.usize(..30)).map(|it| format!("{it}{word}")).collect();
                self.call(
                    "each",
                    SETS,
                    json!({"x": items}).to_string().as_bytes(),
                    items.concat().as_bytes(),
                );
            }
            2 => {
                assert_eq!(self.ask("POST /v1/json/count/increment", "", b"").0, 200);
                self.increments.fetch_add(1, SeqCst);
            }
            3 if random.u8(..10) == 0 => self.run_durably(&word),
            8 if self.has_site => {
                // A public route does not tell that a call has lost its engines.
                let mut pages = (0..5).map(|_| self.worker.visit("POST /a", "", &bytes));
                let page = pages.find(|page| page.status != 500).unwrap();
                assert!(page.status == 200 && page.body == bytes, "{}", page.status);
            }
            4..7 => {
                let oldest = self.versions[1].load(SeqCst);
                let answer = self.ask("POST /v1/invoke/version", "", b"");
                let version = String::from_utf8_lossy(&answer.1).parse().unwrap_or(0);
                assert!(
                    is_engine_loss(&answer)
                        || (oldest..=self.versions[0].load(SeqCst)).contains(&version)
                );
            }
            _ => match *random.choice(&self.echoes).unwrap() {
                // Few enough that the cache does not grow for ever.
                "cached" => self.call("cached", "", &bytes[..1], &bytes[..1]),
                name => self.call(name, "", &bytes, &bytes),
            },
        }
    }

    fn run_durably(&self, word: &str) {
        let ask =
            |line: &str, headers, body| request(&self.worker.url, line, headers, body).unwrap();
        let (_, run) = ask("POST /v1/invoke/chain", "prefer: respond-async\r\n", word);
        let (status, run) =
            ask(&format!("GET /v1/runs/{}?wait=60s", run["id"].as_str().unwrap()), "", "");
        let is_right = run["outputs"]["stdout"][0]["text"] == word;
        // A run is kept for only a second, so it may be gone.
        assert!(is_right || status == 404 || run.to_string().contains("signal 9"), "{run}");
    }

    fn send_failing_request(&self, random: &mut Rng) {
        let (name, headers, body, status) = random
            .choice([
                ("unruly", "", "trap", 422),
                ("unruly", "", "memory", 422),
                ("unruly", "", "exit", 422),
                ("unruly", "", "loop", 504),
                ("echo", SETS, "{\"stdin\": [", 400),
                ("fetch", "", "not a URL", 400),
                ("missing", "", "", 404),
            ])
            .unwrap();
        let answer = self.ask(&format!("POST /v1/invoke/{name}"), headers, body.as_bytes());
        assert!(
            answer.0 == status || is_engine_loss(&answer),
            "{body}: {}",
            answer.1.escape_ascii()
        );
    }

    fn send_slowly(&self, random: &mut Rng) {
        let mut stream = self.begin("POST /v1/invoke/echo", "", 5);
        for byte in b"slow!" {
            thread::sleep(Duration::from_millis(random.u64(..30)));
            stream.write_all(&[*byte]).unwrap();
        }
        expect(reply(stream), b"slow!");
    }

    /// Disconnects in the middle of a large body, of a call, or of a large reply.
    fn disconnect_early(&self, random: &mut Rng) {
        let large = vec![7; 1 << 20];
        let ways = [("echo", &large[..], 1), ("unruly", b"loop", 0), ("echo", &large, 0)];
        let (name, body, missing) = random.choice(ways).unwrap();
        let mut stream = self.begin(&format!("POST /v1/invoke/{name}"), "", body.len() + missing);
        stream.write_all(body).unwrap();
        thread::sleep(Duration::from_millis(random.u64(..40)));
    }

    fn redeploy(&self) {
        let (version, mut binary) =
            (self.versions[0].fetch_add(1, SeqCst) + 1, self.versioned.clone());
        let at = binary.windows(8).position(|it| it == b"VERSION?").unwrap();
        binary[at..at + 8].copy_from_slice(format!("{version:08}").as_bytes());
        let app =
            json!({"functions": [{"name": "version", "base64": BASE64_STANDARD.encode(binary)}]});
        assert!(self.ask("PUT /v1/apps/app", "", app.to_string().as_bytes()).0 < 300);
        self.versions[1].store(version, SeqCst);
    }

    fn redeploy_or_kill_an_engine(&self, random: &mut Rng) {
        thread::sleep(Duration::from_millis(random.u64(..200)));
        if random.bool() {
            self.redeploy();
        } else if let Some(engine) = random.choice(self.engines()).and_then(Pid::from_raw) {
            self.counts[1].fetch_add(kill_process(engine, Signal::KILL).is_ok().into(), SeqCst);
        }
    }

    fn engines(&self) -> Vec<i32> {
        let parent = self.worker.child.id().to_string();
        let child = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let is_child = stat.rsplit_once(") ")?.1.split(' ').nth(1)? == parent;
            entry.file_name().to_str()?.parse().ok().filter(|_| is_child)
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
    }

    /// Resident MiB, descriptors, mappings, threads and processes.
    fn size(&self) -> [usize; 5] {
        let path = |name| format!("/proc/{}/{name}", self.worker.child.id());
        let status = fs::read_to_string(path("status")).unwrap();
        let field = |name| -> usize {
            status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        [
            (field("RssAnon:") + field("RssShmem:")) >> 10,
            fs::read_dir(path("fd")).unwrap().count(),
            fs::read_to_string(path("maps")).unwrap().lines().count(),
            field("Threads:"),
            self.engines().len(),
        ]
    }
}

fn reply(stream: TcpStream) -> (u16, Vec<u8>) {
    let bytes = drain(stream);
    let body = bytes.windows(4).position(|it| it == b"\r\n\r\n").expect("no reply") + 4;
    (String::from_utf8_lossy(&bytes[9..12]).parse().unwrap(), bytes[body..].into())
}

/// Whether a call failed because its engine was killed again and again, which the worker blames on
/// the call.
fn is_engine_loss((status, body): &(u16, Vec<u8>)) -> bool {
    [422, 500].contains(status) && String::from_utf8_lossy(body).contains("signal 9")
}

#[track_caller]
fn expect(answer: (u16, Vec<u8>), expected: &[u8]) {
    let is_right = answer.0 == 200 && answer.1 == expected;
    let start = answer.1[..answer.1.len().min(500)].escape_ascii();
    assert!(is_right || is_engine_loss(&answer), "{}: {start}", answer.0);
}

#[test]
fn no_reply_is_wrong_and_the_worker_does_not_grow() {
    let scratch = Scratch::new();
    let (soak, mut random) = (&Soak::start(&scratch), Rng::with_seed(11));
    let actors: [fn(&Soak, &mut Rng); 7] = [
        Soak::send_valid_request,
        Soak::send_valid_request,
        Soak::send_valid_request,
        Soak::send_failing_request,
        Soak::send_slowly,
        Soak::disconnect_early,
        Soak::redeploy_or_kill_an_engine,
    ];
    let phase = |_| {
        let end =
            Instant::now() + Duration::from_secs(10) * dandelion_test_support::effort() / PHASES;
        thread::scope(|scope| {
            for act in actors {
                let mut random = random.fork();
                scope.spawn(move || {
                    while Instant::now() < end {
                        act(soak, &mut random);
                        soak.counts[0].fetch_add(1, SeqCst);
                    }
                });
            }
        });
        // Waits for the calls of disconnected clients to end.
        thread::sleep(Duration::from_millis(300));
        let size = soak.size();
        println!(
            "{:?} actions and kills; MiB, descriptors, mappings, threads, processes: {size:?}",
            soak.counts
        );
        size
    };
    let sizes: Vec<_> = (0..PHASES).map(phase).collect();

    let count = soak.ask("POST /v1/json/count/increment", "", b"");
    assert_eq!(count, (200, (soak.increments.load(SeqCst) + 1).to_string().into()));
    assert!(!soak.worker.log().contains("panicked"), "{}", soak.worker.log());
    // Caches fill and pools come and go, but what leaks is above its earlier peak from then on.
    let (early, late) = (&sizes[..5], &sizes[sizes.len() - 3..]);
    for (index, slack) in [32, 64, 256, 16, 24].into_iter().enumerate() {
        let peak = early.iter().map(|it| it[index]).max().unwrap();
        assert!(late.iter().any(|it| it[index] <= peak + slack), "figure {index} has grown");
    }
}
