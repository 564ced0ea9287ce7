//! `--json`, exit codes, completions and progress.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use dandelion_test_support::has_program;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use serde_json::{Value, json};

use crate::harness::{Run, Scratch, Upstream, assert_has, finish, function, wait_until};

/// Every command, as its words, with its help.
fn commands(scratch: &Scratch, line: &str) -> Vec<(String, String)> {
    let help = scratch.run(&format!("help {line}")).text();
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help");
    let mut all: Vec<_> =
        names.flat_map(|name| commands(scratch, format!("{line} {name}").trim())).collect();
    all.extend((!line.is_empty()).then(|| (line.into(), help.clone())));
    all
}

#[test]
fn every_command_takes_json_unless_it_would_mean_nothing() {
    let all = commands(&Scratch::new(), "");
    assert!(all.iter().any(|(line, _)| line == "objects gc"));
    let without = all.iter().filter(|(_, help)| !help.contains("  --json"));
    assert_eq!(without.map(|it| &it.0).collect::<Vec<_>>(), ["serve", "cc", "completions"]);
}

#[test]
fn with_json_each_command_prints_one_document() {
    let scratch = Scratch::new();
    let local = |line: &str| scratch.run(&format!("{line} --json")).json();
    assert_eq!(local("new --lang c hi")["name"], "hi");
    assert_eq!(local("check hi")["functions"], json!(["hi"]));
    assert_eq!(local("build hi")[0]["state"], "built");
    assert_eq!(local("demo")["runs"][1]["steps"][0]["function"], "makeGetRequests");

    let worker = scratch.serve("");
    let ask = |line: &str| scratch.ask(&worker, &format!("{line} --json")).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    assert_eq!([0, 1].map(|_| ask("deploy hi")["replaced"].clone()), [false, true]);
    let run = text(&ask("invoke hi name=Ada --async")["id"]);
    assert_eq!(ask(&format!("runs wait {run}"))["stdout"][0]["text"], "Hello, Ada!\n");
    assert_eq!(ask(&format!("runs show {run}"))["state"], "succeeded");
    assert_eq!(ask(&format!("runs export {run} -o run"))["file"], "run");
    assert_eq!(ask("replay run")["stdout"][0]["text"], "Hello, Ada!\n");
    scratch.write("nap.flow", "output item t\nt = system_Sleep(\"1h\")");
    ask("deploy nap.flow");
    let nap = text(&ask("invoke nap --async")["id"]);
    assert_eq!(ask(&format!("runs cancel {nap}"))[0]["state"], "cancelled");
    assert_eq!(ask("delete hi"), json!({"deleted": "hi", "kind": "app"}));

    let id = text(&ask("objects put nap.flow run")[0]["id"]);
    assert_eq!(ask(&format!("objects get {id} -o copy"))["file"], "copy");
    assert_eq!(ask(&format!("objects verify {id}")), json!({"checked": 1, "damaged": []}));
    assert_eq!(ask("objects gc --dry-run")["removed"], 0);
    for (verb, done) in [("pin", "pinned"), ("unpin", "unpinned"), ("delete", "deleted")] {
        assert_eq!(ask(&format!("objects {verb} {id}")), json!([{"id": id, done: true}]));
    }
    assert_eq!(ask("json set a \"\u{7f}\"")["set"], "a");
    assert_eq!(ask("json get a"), "\u{7f}");
    assert_eq!(ask("json delete a")["deleted"], "a");
    let position = ask("books append b text")["position"].clone();
    assert_eq!(ask(&format!("books cache b {position} text"))["position"], position);
    ask("queues push q text");
    let receipt = text(&ask("queues pop q")[0]["receipt"]);
    assert_eq!(ask(&format!("queues ack q {receipt}"))["acknowledged"][0], receipt);
}

#[test]
fn an_error_is_json_too_and_its_exit_code_says_whose_it_is() {
    let scratch = Scratch::new();
    scratch.write("bad.c", function("dandelion_log(\"why\"); return 7"));
    scratch
        .write("bad.flow", "output item a\na = nothing()")
        .write("app/dandelion.toml", "a = 1\nb = 2");
    let error = |line: &str, status| {
        let ended = scratch.run(&format!("{line} --json"));
        let json: Value = serde_json::from_slice(&ended.stdout).unwrap();
        ended.failure(status, &[json["error"]["detail"].as_str().unwrap()]);
        json
    };
    let exit = &error("run bad.c", 1)["error"];
    assert_eq!(
        json!([exit["code"], exit["exit_code"], exit["stderr"]]),
        json!(["function_exit", 7, "why"])
    );
    let flow = &error("check bad.flow", 2)["error"];
    assert_eq!(
        json!([flow["code"], flow["file"], flow["line"], flow["column"]]),
        json!(["invalid_composition", "bad.flow", 2, 5])
    );
    assert_eq!(error("build app", 2)["further_errors"][0]["line"], 2);
    assert_eq!(error("list --no-such-flag", 2)["error"]["code"], "invalid");

    let worker = scratch.serve("");
    let server = format!("--server {}", worker.url);
    for line in ["invoke nothing", "delete nothing", "json get nothing"] {
        assert_eq!(error(&format!("{line} {server}"), 1)["error"]["code"], "not_found");
    }
    drop(worker);
    assert_eq!(error(&format!("runs {server}"), 3)["error"]["code"], "unreachable");
}

#[test]
fn bash_completes_commands_and_flags() {
    let scratch = Scratch::new();
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert_has(&scratch.run(&format!("completions {shell}")).text(), &["watch", "json"]);
    }
    if has_program("bash") {
        let script = scratch.run("completions bash").text()
            + r#"
            try() { COMP_WORDS=(dandelion "$@"); COMP_CWORD=$#; _dandelion dandelion "${@: -1}" "${COMP_WORDS[$#-1]}"; echo "${COMPREPLY[@]}"; }
            try gr; try objects gc --j; try graph --format d"#;
        let mut bash = Command::new("bash");
        assert_eq!(
            bash.stdout(Stdio::piped()).feed(script.as_bytes()).text(),
            "graph\n--json\ndot\n"
        );
    }
}

#[test]
fn long_work_shows_progress_only_on_a_terminal() {
    let (scratch, upstream) = (Scratch::new(), Upstream::start());
    let address = &upstream.address;
    let flow = format!("input set big\noutput item b\nb = system_HTTPGet(\"http://{address}/\")");
    scratch.write("slow.flow", flow).write("big", vec![0; 1 << 20]);
    let worker = scratch.serve(&format!("slow.flow --allow-host {address}"));
    let run = format!("run slow.flow --allow-host {address}");
    let invoke = format!("invoke slow big=@big --server {}", worker.url);
    for (line, message) in [(&run, "running `slow`"), (&invoke, "waiting for the worker")] {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = openpt(flags).unwrap();
        unlockpt(&screen).unwrap();
        let side = ioctl_tiocgptpeer(&screen, flags).unwrap();
        let child = scratch.command(line).env("TERM", "xterm").stderr(side).spawn().unwrap();
        let (mut screen, shown) = (File::from(screen), Arc::new(Mutex::new(String::new())));
        let (seen, mut buffer) = (shown.clone(), [0; 4096]);
        let reader = thread::spawn(move || {
            while let Ok(size @ 1..) = screen.read(&mut buffer) {
                *seen.lock().unwrap() += &String::from_utf8_lossy(&buffer[..size]);
            }
        });
        let request = upstream.next();
        wait_until(message, || shown.lock().unwrap().contains(message));
        request.answer("done");
        assert_eq!(finish(child).text(), "done");
        reader.join().unwrap();
        assert!(shown.lock().unwrap().ends_with("\x1b[2K"), "the line is cleared");
    }
    let child = scratch.command(&run).env("TERM", "xterm").spawn().unwrap();
    let request = upstream.next();
    thread::sleep(Duration::from_millis(800));
    request.answer("done");
    assert_eq!(finish(child).success().stderr, "");
}
