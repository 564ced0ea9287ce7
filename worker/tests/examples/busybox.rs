//! `busybox-pipeline`.

use std::fs;

use dandelion_test_support::{Requirement, skip};

use crate::app::{App, assert_same, process};
use crate::harness::Run;

const BUSYBOX: &str = "/bin/busybox";

#[test]
fn pipeline() {
    // A dynamically linked one names its loader in its first page.
    let is_static = |bytes: Vec<u8>| !String::from_utf8_lossy(&bytes[..4096]).contains("/ld-");
    if !fs::read(BUSYBOX).is_ok_and(is_static) {
        return skip(Requirement::Busybox, "install busybox-static");
    }
    let app = App::example("busybox-pipeline");
    let line = |page, status| {
        format!("::1 - - [01/Jan/2000:00:00:00 +0000] \"GET /{page} HTTP/1.1\" {status} 9\n")
    };
    let mut all = String::new();
    for (name, status) in [("logs/a", 404), ("logs/b", 200), ("logs/c", 500)] {
        let log: String = (1..=12).map(|page| line(page, status).repeat(page)).collect();
        app.0.write(name, &log);
        all += &log;
    }
    let worst: String = (3..=12).rev().map(|page| format!("{:7} /{page}\n", 2 * page)).collect();

    let tools: [&[&str]; 5] = [
        &["awk", "$9 >= 400 { print $7 }"],
        &["sort"],
        &["uniq", "-c"],
        &["sort", "-rn"],
        &["head", "-n", "10"],
    ];
    let first = process(BUSYBOX).args(tools[0]).feed(all.as_bytes());
    let pipe =
        tools[1..].iter().fold(first, |last, &tool| process(BUSYBOX).args(tool).feed(&last.stdout));
    // Most builds of busybox have a fixed address, which only `mmu` can hold.
    for backend in ["auto", "mmu"] {
        let ended = app.run(backend, "logs=@logs");
        assert_same(&ended, &pipe);
        assert_eq!(ended.text(), worst);
    }
}
