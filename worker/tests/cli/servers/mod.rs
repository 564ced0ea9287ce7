//! Unmodified web apps behind a route, beside the same apps as processes.

use std::collections::BTreeSet;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use dandelion_test_support::{Requirement, has, has_program};

use crate::harness::{Run, Scratch, Upstream, Worker, assert_has, has_cheri, has_go, wait_until};

/// curl's arguments, with the path first.
const REQUESTS: [&str; 12] = [
    "/items/caf%C3%A9%20au%20lait?size=3 -H x-tag:a -H x-tag:b -b a=1;b=2",
    "/items/a --head",
    "/items/a -X DELETE",
    "/nowhere",
    "/items/%ff",
    "/login",
    "/empty",
    "/digest -X POST -d @empty",
    "/digest -H transfer-encoding:chunked --data-binary @small",
    "/digest -H content-type:multipart/form-data;boundary=b --data-binary @small",
    "/digest --data-binary @large",
    "/bytes/100",
];

/// The headers that are the connection's or the worker's.
const LEFT_OUT: [&str; 7] = [
    "connection",
    "content-length",
    "dandelion-trace",
    "date",
    "keep-alive",
    "transfer-encoding",
    "vary",
];

fn has_python() -> bool {
    has_program("curl") && has(Requirement::Python, dandelion_libc::python::status().is_ok())
}

/// Serves `app`, whose one function has these further `settings`.
fn serve(scratch: &Scratch, settings: &str, flags: &str) -> Worker {
    let route = "routes = [{ path = '/{*all}', to = 'f', public = true }]";
    scratch
        .write("app/dandelion.toml", format!("{route}\n[functions.f]\nserver = true\n{settings}"));
    scratch.build("app");
    let line = format!("serve app --listen 0 --web-listen 0 --data-dir data {flags}");
    Worker::start(&mut scratch.with_registries(scratch.command(&line)))
}

/// The status and the headers, sorted by name, and the body.
fn ask(scratch: &Scratch, base: &str, request: &str) -> (Vec<String>, Vec<u8>) {
    let mut curl = scratch.other("curl");
    curl.args(["-sS", "-H", "expect:", "-D", "head", "-o", "body"]);
    scratch.write("body", "");
    curl.args(format!("{base}{request}").split(' ')).run().success();
    let head = std::fs::read_to_string(scratch.path("head")).unwrap();
    let headers = head.lines().filter_map(|it| it.split_once(": "));
    let headers = headers.map(|(name, value)| (name.to_lowercase(), value));
    let mut headers = Vec::from_iter(headers.filter(|it| !LEFT_OUT.contains(&&*it.0)));
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    let lines = headers.iter().map(|(name, value)| format!("{name}: {value}"));
    let body = std::fs::read(scratch.path("body")).unwrap();
    let body = if request.contains("--head") { Vec::new() } else { body };
    ([head[9..12].to_owned()].into_iter().chain(lines).collect(), body)
}

fn text(scratch: &Scratch, worker: &Worker, path: &str) -> String {
    let (head, body) = ask(scratch, &worker.web, path);
    format!("{} {}", head[0], String::from_utf8_lossy(&body).trim_end())
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn behaves_as_natively(scratch: &Scratch, settings: &str, mut native: Command) {
    let settings = format!(
        "{settings}\nmemory = '1GiB'\ntimeout = '60s'\nwarmup = ['/items/a']\nwarmup_rounds = 2"
    );
    let worker = serve(scratch, &settings, "--engines 2");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    native
        .env("NODE_ENV", "production")
        .env("PORT", address.port().to_string())
        .env("PYTHONPATH", "app/.dandelion/site-packages");
    let _process = Process(native.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    wait_until("the process to listen", || TcpStream::connect(address).is_ok());

    let large = Vec::from_iter((0..=250).cycle().take(100_000_000));
    scratch.write("empty", "").write("small", &large[..70_000]).write("large", large);
    for request in REQUESTS {
        let [own, native] =
            [&worker.web, &format!("http://{address}")].map(|it| ask(scratch, it, request));
        // Flask lists the allowed methods in the order of a hash.
        let known = |head: &[String]| {
            Vec::from_iter(head.iter().filter(|it| !it.starts_with("allow")).cloned())
        };
        assert_eq!(known(&own.0), known(&native.0), "{request}: {}", worker.log());
        assert!(own.1 == native.1, "{request}: {:.300}", String::from_utf8_lossy(&own.1));
    }

    assert_has(&text(scratch, &worker, "/events"), &["501", "endless stream"]);
    let mut spinning = scratch.other("curl");
    let _spinning = Process(spinning.arg(format!("{}/spin", worker.web)).spawn().unwrap());
    assert_eq!([(); 3].map(|()| text(scratch, &worker, "/count")), ["200 1"; 3]);
    assert_eq!(BTreeSet::from([(); 3].map(|()| text(scratch, &worker, "/random"))).len(), 3);
}

fn python_app(script: &str, packages: &str) {
    if has_python() {
        let scratch = Scratch::new();
        scratch.write("app/f.py", script).write("app/requirements.txt", packages);
        let mut python = scratch.other(dandelion_libc::python::executable().unwrap());
        python.args(["-S", "app/f.py"]);
        behaves_as_natively(&scratch, "", python);
    }
}

#[test]
fn fastapi_behaves_as_natively() {
    python_app(include_str!("fastapi_app.py"), "fastapi==0.170.8\nuvicorn==0.58.0");
}

#[test]
fn flask_behaves_as_natively() {
    python_app(include_str!("flask_app.py"), "Flask==3.1.3");
}

#[test]
fn express_behaves_as_natively() {
    if has_program("curl") && has_program("node") && has_program("npm") {
        let scratch = Scratch::new();
        scratch.write("app/f.js", include_str!("express_app.js"));
        scratch.write("app/package.json", r#"{"dependencies": {"express": "5.3.0"}}"#);
        let mut node = scratch.other("node");
        node.arg("app/f.js").env("NODE_PATH", "app/.dandelion/npm/node_modules");
        behaves_as_natively(&scratch, "", node);
    }
}

#[test]
fn go_behaves_as_natively() {
    if has_program("curl") && has_go() {
        let scratch = Scratch::new();
        scratch
            .write("app/main.go", include_str!("app.go"))
            .write("app/go.mod", "module f\ngo 1.22\n");
        let native = scratch.other(scratch.path("app/.dandelion/go/x86-64/f"));
        behaves_as_natively(&scratch, "source = 'go.mod'", native);
    }
}

#[test]
fn go_serves_on_cheri() {
    if !(has_program("curl") && has_go() && has_cheri()) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("app/main.go", include_str!("app.go")).write("app/go.mod", "module f\ngo 1.22\n");
    let worker =
        serve(&scratch, "source = 'go.mod'\nbackend = 'cheri'\ntimeout = '60s'", "--engines 1");
    assert_eq!(
        text(&scratch, &worker, "/items/a?b=c -H x-tag:d"),
        "200 /items/a map[b:[c]] [d] []"
    );
    assert_eq!([(); 3].map(|()| text(&scratch, &worker, "/count")), ["200 1"; 3]);
    assert_eq!(BTreeSet::from([(); 3].map(|()| text(&scratch, &worker, "/random"))).len(), 3);
    assert_eq!(ask(&scratch, &worker.web, "/bytes/2").1.len(), 2_000_000);
    assert_has(&scratch.ask(&worker, "list").text(), &["cheri"]);
}

const STANDARD: &str = "import os, threading, urllib.request
from dandelion import Error, state
refusals = []
def app(environ, start_response):
    path = environ['PATH_INFO']
    if path == '/crash':
        os.abort()
    if path == '/later':
        threading.Thread(target=urllib.request.urlopen, args=(os.environ['URL'], b'later')).start()
    try:
        count = state.increment('visits')
    except Error as error:
        count = refusals.append(str(error))
    start_response('200 OK', [])
    return [f'{count} {refusals}'.encode()]";

#[test]
fn a_server_makes_calls_but_not_for_its_warm_up_and_a_crash_harms_no_other_request() {
    if !has_python() {
        return;
    }
    let (scratch, posts) = (Scratch::new(), Upstream::start());
    let settings = format!(
        "calls = ['system_JSONIncrement', 'system_HTTP']\nwarmup = ['/']\nenv.URL = 'http://{}/'",
        posts.address
    );
    let worker = serve(
        scratch.write("app/f.py", STANDARD),
        &settings,
        &format!("--allow-host {}", posts.address),
    );
    assert_eq!(text(&scratch, &worker, "/"), "200 1 ['no call is made for a warm-up request']");
    let crash = text(&scratch, &worker, "/crash");
    assert!(crash.starts_with("500") && !crash.contains("abort"), "{crash}");
    std::thread::scope(|scope| {
        let response = scope.spawn(|| text(&scratch, &worker, "/later"));
        posts.next().answer("");
        assert!(response.join().unwrap().starts_with("200 2 "));
    });
}

const TIMED: &str = "let requests = 0;
require('node:http').createServer((request, response) => {
  if (request.url === '/later') setTimeout(() => fetch(process.env.URL).catch(() => {}), 500);
  if (request.url === '/drop' && ++requests === 1) return request.socket.destroy();
  setTimeout(() => response.end('done'), request.url === '/slow' ? 700 : 0);
}).listen(80);";

#[test]
fn a_warm_up_leaves_no_call_for_later_and_no_request_runs_twice() {
    if !has_program("curl") || !has_program("node") {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (scratch, address) = (Scratch::new(), listener.local_addr().unwrap());
    let settings =
        format!("calls = ['system_HTTP']\nwarmup = ['/later']\nenv.URL = 'http://{address}/'");
    let worker =
        serve(scratch.write("app/f.js", TIMED), &settings, &format!("--allow-host {address}"));
    assert_eq!(text(&scratch, &worker, "/slow"), "200 done");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    assert!(text(&scratch, &worker, "/drop").starts_with("500"));
}

#[test]
fn what_is_no_server_is_told_why() {
    if !has_python() {
        return;
    }
    let scratch = Scratch::new();
    let listens = "import socket\nserver = socket.create_server(('', 0))\n";
    for (script, flags, code, reason) in [
        ("print(1)", "--listens", 2, "ended before it waited for a connection"),
        ("async def app(): pass", "--listens", 2, "add `uvicorn` to requirements.txt"),
        (listens, "--calls system_Time", 1, "`server = true`"),
        (
            &format!("{listens}server.accept()[0].send(b'220 hello\\n\\n')"),
            "--listens request=/",
            1,
            "not valid HTTP",
        ),
        (
            &format!("{listens}server.accept()[0].close()"),
            "--listens request=/",
            1,
            "closed the connection",
        ),
        (&format!("{listens}server.accept()"), "--listens request=nonsense", 1, "such as `GET /`"),
        (
            &format!("{listens}server.accept()"),
            "--listens --outputs a",
            2,
            "leave `inputs` and `outputs` out",
        ),
    ] {
        scratch.write("f.py", script).run(&format!("run f.py {flags}")).failure(code, &[reason]);
    }
}

#[test]
fn each_new_web_app_passes_its_test() {
    let can_run = [has_python(), has_program("node") && has_program("npm"), has_go()];
    for (language, _) in ["python", "js", "go"].into_iter().zip(can_run).filter(|it| it.1) {
        let scratch = Scratch::new();
        scratch.run(&format!("new --lang {language} --web shop")).success();
        scratch.build("shop");
        assert_has(
            &scratch.with_registries(scratch.command("test shop")).run().text(),
            &["2 passed"],
        );
    }
    Scratch::new().run("new --lang c --web shop").failure(2, &["python, js or go"]);
}
