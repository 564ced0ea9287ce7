//! The example app.

use std::fs;

use crate::harness::{Finished, Run, Scratch, Upstream, Worker, saved_forms};

const APP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../compositions/count-events");

/// A copy of the app, so that nothing is built inside the checkout.
fn copy() -> Scratch {
    let scratch = Scratch::new();
    for entry in fs::read_dir(APP).unwrap().map(Result::unwrap).filter(|e| e.path().is_file()) {
        let name = format!("app/{}", entry.file_name().display());
        scratch.write(&name, fs::read(entry.path()).unwrap());
    }
    scratch
}

fn count(scratch: &Scratch, worker: &Worker, pattern: &[u8], list: &[u8]) -> Finished {
    scratch.write("pattern", pattern).write("list", list);
    scratch.ask(worker, "invoke count-events eventPattern=@pattern serverList=@list")
}

#[test]
fn its_cases_pass() {
    assert_eq!(copy().run("test app --json").json()["passed"], 5);
}

#[test]
fn its_sources_compile_without_warnings() {
    let scratch = copy();
    for name in ["makeGetRequests", "sumOccurance", "sumSet"] {
        scratch.run(&format!("cc -Wall -Wextra -Werror app/{name}.c -o {name}")).success();
    }
}

#[test]
fn a_server_list_gives_the_same_total_or_is_refused_however_it_is_saved() {
    let scratch = copy();
    let address = Upstream::answering(|request| match request.split(' ').nth(1) {
        Some("/") => "ERROR\nok\nERROR ERROR\n".into(),
        Some("/app.log") => "ERROR\n".repeat(10),
        _ => "ERROR".repeat(1000),
    });
    let worker = scratch.serve(&format!("app --allow-host {address}"));
    let total = |pattern: &[u8], list: &[u8]| count(&scratch, &worker, pattern, list).text();

    let list = format!("{address}\nhttp://{address}/app.log\n{address}/app.log\n");
    let commented = format!("# servers\n\n  {}", list.replace('\n', " # up\n\n"));
    for text in [&list, &commented] {
        let [plain @ .., utf16, marked] = saved_forms(text);
        for saved in plain.into_iter().chain([text.replace('\n', "\r\n").into()]) {
            assert_eq!(total(b"ERROR", &saved), "23", "{}", saved.escape_ascii());
        }
        for saved in [utf16, marked] {
            count(&scratch, &worker, b"ERROR", &saved).failure(1, &["without a byte-order mark"]);
        }
    }
    assert_eq!(total(b"ERROR\n", list.as_bytes()), "23");
    assert_eq!(total(b"ERROR\r\n", list.as_bytes()), "23");
    count(&scratch, &worker, "\u{feff}ERROR".as_bytes(), list.as_bytes())
        .failure(1, &["without a byte-order mark"]);
    assert_eq!(total(b"ERROR", b""), "0");
    assert_eq!(total(b"ERROR", b"# none\n\n"), "0");

    let two = format!("{address} {address}");
    count(&scratch, &worker, b"x", two.as_bytes()).failure(1, &["makeGetRequests", "one server"]);
    count(&scratch, &worker, b"\n", list.as_bytes()).failure(1, &["the pattern is empty"]);
    let unlisted = Upstream::start().address;
    count(&scratch, &worker, b"x", unlisted.as_bytes()).failure(1, &["--allow-host"]);
}

#[test]
fn occurrences_are_counted_as_the_standard_library_counts_them() {
    let scratch = copy();
    let flow = "input set logs, patterns\noutput set counts
        counts = for each log in logs, pattern in patterns : sumOccurance(log, pattern)";
    scratch.write("app/pairs.flow", flow);
    let mut random = fastrand::Rng::with_seed(1);
    let mut words = |count, lengths: std::ops::Range<usize>| -> Vec<String> {
        let word = |_| (0..random.usize(lengths.clone())).map(|_| random.char('a'..='b')).collect();
        (0..count).map(word).collect()
    };
    let (logs, patterns) = (words(20, 0..200), words(20, 1..8));

    let mut command = scratch.command("run app/pairs.flow --join lines");
    command.args(logs.iter().map(|log| format!("logs={log}")));
    command.args(patterns.iter().map(|pattern| format!("patterns={pattern}")));
    let counts = logs.iter().flat_map(|log| patterns.iter().map(|p| log.matches(p).count()));
    assert_eq!(command.run().text(), counts.map(|count| format!("{count}\n")).collect::<String>());
}
