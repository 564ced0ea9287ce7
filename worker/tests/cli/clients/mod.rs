//! Unmodified HTTP and HTTPS clients, in functions with `calls`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use dandelion_test_support::{Requirement, has, has_program};
use rcgen::KeyPair;

use crate::harness::{Run, Scratch, Worker, assert_has, drain, has_cheri, has_go, wait_until};
use crate::tls::{authority, params};

const KEY: &str = "key-of-the-model";
const CALLS: &str = "calls = [\"system_HTTP\"]";

/// `site.py`, and a folder for a worker that may reach it.
struct Site {
    scratch: Scratch,
    server: Child,
    bases: [String; 2],
}

impl Site {
    fn start() -> Option<Self> {
        has(Requirement::Python, dandelion_libc::python::status().is_ok()).then_some(())?;
        let (scratch, root, key) =
            (Scratch::new(), authority("root"), KeyPair::generate().unwrap());
        let certificate = params("localhost", false).signed_by(&key, &root).unwrap();
        scratch
            .write("cert", certificate.pem())
            .write("key", key.serialize_pem())
            .write("root", root.pem());
        scratch.write("model.key", KEY);
        scratch.write("secrets.toml", "[secrets.model]\nfile = 'model.key'\nhosts = ['localhost']");
        let mut command = scratch.other("python3");
        command.args(["-c", include_str!("site.py")]).stdin(Stdio::piped()).stderr(Stdio::null());
        let (mut server, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(server.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let (plain, secure) = line.trim().split_once(' ').unwrap();
        let bases = [format!("http://localhost:{plain}"), format!("https://localhost:{secure}")];
        Some(Self { scratch, server, bases })
    }

    fn serve(&self) -> Worker {
        let mut command =
            self.scratch.command("serve --listen 0 --data-dir data --secrets secrets.toml");
        for base in &self.bases {
            command.args(["--allow-host", base.split_once("//").unwrap().1]);
        }
        Worker::start(command.env("SSL_CERT_FILE", "root"))
    }

    /// Deploys the function `f` of the folder `app`.
    fn deploy(&self, settings: &str) -> Worker {
        let worker = self.serve();
        self.scratch
            .write("app/dandelion.toml", format!("[functions.f]\ntimeout = '60s'\n{settings}"));
        self.scratch.build("app");
        let mut deploy = self.scratch.with_registries(self.scratch.command("deploy app --server"));
        deploy.arg(&worker.url).run().success();
        worker
    }

    fn passes(&self, worker: &Worker) {
        for base in &self.bases {
            assert_eq!(self.scratch.ask(worker, &format!("invoke f base={base}")).text(), "passed");
        }
    }

    /// What has been posted to `/posts`.
    fn posts(&self) -> String {
        let mut stream = std::net::TcpStream::connect(&self.bases[0]["http://".len()..]).unwrap();
        std::io::Write::write_all(&mut stream, b"GET /posts HTTP/1.0\r\n\r\n").unwrap();
        String::from_utf8(drain(stream)).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

#[test]
fn pythons_standard_clients_work() {
    let Some(site) = Site::start() else { return };
    site.scratch.write("app/f.py", include_str!("standard.py"));
    site.passes(&site.deploy(CALLS));
}

#[test]
fn requests_httpx_boto3_and_openai_work_and_a_stand_in_is_a_key() {
    let Some(site) = Site::start() else { return };
    let packages = "requests==2.34.2\nhttpx==0.29.0\nboto3==1.45.11\nopenai==3.77.0";
    site.scratch
        .write("app/f.py", include_str!("libraries.py"))
        .write("app/requirements.txt", packages);
    let worker = site.deploy(&format!(
        "{CALLS}\nmemory = '512MiB'\n[functions.f.env]\nOPENAI_API_KEY = '{{{{secret:model}}}}'\n\
         AWS_ACCESS_KEY_ID = 'a'\nAWS_SECRET_ACCESS_KEY = 'b'\nAWS_EC2_METADATA_DISABLED = 'true'"
    ));
    site.passes(&worker);

    let ask = |line: &str| site.scratch.ask(&worker, line);
    let id = ask(&format!("invoke f base={} --async", site.bases[1])).text();
    assert_eq!(ask(&format!("runs wait {id}")).text(), "passed");
    ask(&format!("runs export {id} -o recording")).success();
    let recording = std::fs::read(site.scratch.path("recording")).unwrap();
    let shown = ask("list --json").text() + &worker.log();
    assert!(!String::from_utf8_lossy(&recording).contains(KEY) && !shown.contains(KEY));
}

#[test]
fn gos_client_works() {
    check_gos_client("auto");
}

#[test]
fn gos_client_works_on_cheri() {
    if has_cheri() {
        check_gos_client("cheri");
    }
}

fn check_gos_client(backend: &str) {
    let Some(site) = has_go().then(Site::start).flatten() else { return };
    site.scratch
        .write("app/main.go", include_str!("get.go"))
        .write("app/go.mod", "module f\ngo 1.21\n");
    let worker = site.deploy(&format!("{CALLS}\nsource = 'go.mod'\nbackend = '{backend}'"));
    for base in &site.bases {
        let printed = site.scratch.ask(&worker, &format!("invoke f stdin={base}")).text();
        let failures = ["connection refused", "Client.Timeout exceeded"];
        assert_has(
            &printed,
            &["session=7", "\nunzipped\nin chunks\nmet 8\n", failures[0], failures[1]],
        );
    }
}

#[test]
fn curl_works_and_says_why_it_does_not() {
    let Some(site) = has_program("curl").then(Site::start).flatten() else { return };
    let worker =
        site.deploy(&format!("{CALLS}\nbinary = '/usr/bin/curl'\nargs = ['-sS', '--config', '-']"));
    let curl = |config: String| {
        site.scratch
            .write("config", config.replace(", ", "\n"))
            .ask(&worker, "invoke f stdin=@config")
    };
    for base in &site.bases {
        assert_has(
            &curl(format!("url {base}/login, location, cookie \"\"")).text(),
            &["session=7"],
        );
        assert_eq!(
            curl(format!("url {base}/mirror, data sent, url {base}/mirror")).text(),
            "sentsent"
        );
    }
    curl("url https://other.invalid".into()).failure(1, &["--allow-host other.invalid:443"]);
    curl("url ftp://other.invalid".into()).failure(1, &["other.invalid:21", "only HTTP and HTTPS"]);
    curl("url https://other.invalid, tls-max 1.2".into()).failure(1, &["must allow TLS 1.3"]);
}

#[test]
fn without_the_setting_the_error_names_it() {
    let Some(site) = Site::start() else { return };
    site.scratch.write(
        "app/f.py",
        "import urllib.request\ndef handler(url: str): urllib.request.urlopen(url)",
    );
    let worker = site.deploy("");
    for url in [&site.bases[0], "https://other.invalid"] {
        site.scratch.ask(&worker, &format!("invoke f url={url}")).failure(1, &[CALLS]);
    }
}

#[test]
fn plain_code_outlasts_a_kill_and_repeats_no_post() {
    let Some(site) = Site::start() else { return };
    let script = "import time, uuid, requests
def handler(url: str):
    token = str(uuid.uuid4())
    charge = requests.post(url, data='charge ' + token).json()
    time.sleep(5)
    return requests.post(url, data=f'ship {charge[\"id\"]} ' + token).json()";
    site.scratch.write("app/f.py", script).write("app/requirements.txt", "requests==2.34.2");
    let worker = site.deploy(CALLS);
    let id =
        site.scratch.ask(&worker, &format!("invoke f url={}/posts --async", site.bases[1])).text();
    wait_until("the sleep", || {
        site.scratch.ask(&worker, &format!("runs show {id}")).json()["steps"].as_u64() >= Some(3)
    });
    drop(worker);

    let worker = site.serve();
    let result = site.scratch.ask(&worker, &format!("runs wait {id}")).json();
    let token = &result["posts"][0].as_str().unwrap()["charge ".len()..];
    assert_has(&site.posts(), &[&format!("[\"charge {token}\", \"ship 1 {token}\"]")]);
    let replay = site.scratch.ask(&worker, &format!("replay {id}")).success();
    assert_eq!(replay.stderr.matches("POST https://localhost").count(), 2, "{}", replay.stderr);
}
